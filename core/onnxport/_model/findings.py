"""What verification found, as plain data, and the verdict that follows from it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from onnxport._model.recording import Observation

Outcome = Literal["agrees", "differs", "not judged"]
Status = Literal["verified", "mismatch", "not verified", "skipped"]
HIGHER_IS_BETTER = ("cosine", "top1")


@dataclass(frozen=True)
class Finding:
    """What became of some values of one output, or of the whole model if `output` is None."""

    output: str | None
    outcome: Outcome
    reason: str | None = None
    """How they differ, why they were not judged, or what explains a difference between values that agree."""
    values: int = 0
    """How many values it covers."""
    error: float | None = None
    """The largest absolute error, before any excuse."""
    tolerance_used: float | None = None
    noise: float | None = None
    weak: str | None = None
    """Why agreement here proves little."""

    def __str__(self) -> str:
        return f"output '{self.output}': {self.reason}" if self.output else str(self.reason)


@dataclass(frozen=True)
class Measured:
    """What a lossy model costs on one output, in one measure of a budget."""

    output: str
    name: str
    value: float
    limit: float | None
    """None if it is only reported."""
    rows: int
    data: str
    """What it was measured on, in words."""
    is_default: bool = False
    """Whether onnxport chose the limit."""

    @property
    def higher_is_better(self) -> bool:
        return self.name in HIGHER_IS_BETTER

    @property
    def holds(self) -> bool:
        return self.limit is None or (self.value >= self.limit if self.higher_is_better else self.value <= self.limit)

    @property
    def cost(self) -> str:
        limit = "" if self.limit is None else f"; the {'default ' * self.is_default}budget is {self.limit:.12g}"
        return f"{self.name} is {self.value:.6g} over {self.rows:,} row{'s' * (self.rows != 1)} of {self.data}{limit}"

    def __str__(self) -> str:
        return f"output '{self.output}': {self.cost}"


@dataclass(frozen=True)
class Trial:
    """One probe on one runtime."""

    observation: Observation
    runtime: str
    findings: Sequence[Finding]

    @property
    def differs(self) -> bool:
        return any(finding.outcome == "differs" for finding in self.findings)


@dataclass(frozen=True)
class Findings:
    reference: str | None = None
    trials: Sequence[Trial] = ()
    general: Sequence[Finding] = ()
    """What no single probe showed: a failed check, a file that does not load, an op that a runtime lacks."""
    unseen: Sequence[str] = ()
    """What the probes did not reach."""
    notes: Sequence[str] = ()
    devices: Mapping[str, dict[str, list[str]]] = field(default_factory=dict)
    measures: Sequence[Measured] = ()

    def __iter__(self) -> Iterator[Finding]:
        yield from (finding for trial in self.trials for finding in trial.findings)
        yield from self.general

    def __add__(self, other: Findings) -> Findings:
        return Findings(
            other.reference or self.reference,
            [*self.trials, *other.trials],
            [*self.general, *other.general],
            list(dict.fromkeys([*self.unseen, *other.unseen])),
            list(dict.fromkeys([*self.notes, *other.notes])),
            {**self.devices, **other.devices},
            [*self.measures, *other.measures],
        )

    def within(self, part: str) -> Findings:
        """As findings on one part of a bundle, which the names and texts then begin with."""

        def named(finding: Finding) -> Finding:
            if finding.output is None:
                return replace(finding, reason=f"{part}: {finding.reason}")
            return replace(finding, output=f"{part}: {finding.output}")

        return replace(
            self,
            trials=[replace(trial, findings=list(map(named, trial.findings))) for trial in self.trials],
            general=list(map(named, self.general)),
            unseen=[f"{part}: {text}" for text in self.unseen],
            notes=[f"{part}: {text}" for text in self.notes],
            measures=[replace(each, output=f"{part}: {each.output}") for each in self.measures],
        )

    @property
    def failure(self) -> Trial | None:
        return next((trial for trial in self.trials if trial.differs), None)

    @property
    def differ(self) -> bool:
        return any(finding.outcome == "differs" for finding in self)

    @property
    def weak_outputs(self) -> list[str]:
        """The outputs that never agreed in a way that proves much."""
        strong = {finding.output for finding in self if finding.outcome == "agrees" and not finding.weak}
        return list(dict.fromkeys(each.output for each in self if each.output and each.output not in strong))


def verdict(findings: Findings, *, strict: bool) -> tuple[Status, str | None]:
    """The status, and the reason for one that is not `verified`."""
    if difference := next((each for each in findings if each.outcome == "differs"), None):
        return "mismatch", str(difference)
    if gap := next((each for each in findings if each.outcome == "not judged" and each.output is None), None):
        return "not verified", gap.reason
    if not findings.trials:
        return "not verified", "no probe could be run"
    if strict and (weak := findings.weak_outputs):
        return "not verified", f"the check of the output '{weak[0]}' is weak, which --strict does not accept"
    return "verified", None
