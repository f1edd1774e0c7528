"""Judges a lossy model by what it costs in a task's own measure."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from onnxport._model.arrays import Array, is_float
from onnxport._model.errors import InputError, UnsupportedError
from onnxport._model.findings import HIGHER_IS_BETTER, Finding, Findings, Measured, Trial
from onnxport._model.options import several
from onnxport._model.recording import Observation
from onnxport._report.errors import NotVerifiedError
from onnxport._verify.judging.comparison import compare
from onnxport._verify.judging.measures import MEASURES, Tally
from onnxport._verify.judging.tolerance import Standard
from onnxport._verify.sides.candidate import Candidate, one_line

Budget = Mapping[str, float]

DRAWN = "drawn inputs, not real ones"
_QUANTISED = re.compile("[Qq]uantize|QLinear|Integer|NBits")
_ALL_PROBES = Observation("all probes together", {}, {}, [])


def parse_budget(given: Budget | str | Iterable[str]) -> dict[str, float]:
    if isinstance(given, Mapping):
        given = [f"{name}={limit}" for name, limit in given.items()]
    texts = several(given) if isinstance(given, Iterable) else [given]
    budget = {}
    for text in (part for each in texts for part in str(each).split(",")):
        name, _, number = (word.strip().lower() for word in text.partition("="))
        limit = math.nan
        with contextlib.suppress(ValueError):
            limit = float(number)
        if name not in MEASURES or not 0 <= limit <= (1 if name in HIGHER_IS_BETTER else 1e6):
            raise InputError(
                f"'{text}' is not a budget; write one such as cosine=0.99, top1=0.98, kl=0.1 or error=0.05"
            )
        budget[name] = limit
    return budget


@dataclass(frozen=True)
class Limits:
    """With neither kind of limit, the outputs need only have their shapes and stay finite."""

    budget: Budget
    guards: Budget = field(default_factory=dict)
    """For the outputs that no measure of the budget applies to. Of these, `top1` is for whole numbers only, and
    `kl` for an output that is called logits."""
    is_default: bool = False

    def of_output(self, index: int, output: str, expected: Array) -> Mapping[str, float | None]:
        """A measure without a limit is only reported."""

        def applying(limits: Budget) -> dict[str, float | None]:
            return {name: limit for name, limit in limits.items() if MEASURES[name].applies_to(index, expected)}

        if chosen := applying(self.budget):
            return chosen
        guards = applying(self.guards)
        are_logits = "logit" in output.lower()
        if not are_logits:
            guards.pop("kl", None)
        if "top1" in guards and is_float(expected.dtype):
            del guards["top1"]
            guards |= {"top1": None} if are_logits or expected.ndim == 2 else {}
        return guards


class Meter:
    """Adds up the cost over the probes."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self._tallies: dict[tuple[str, str], tuple[Tally, float | None]] = {}

    def add(self, names: Sequence[str], actual: Sequence[Array], expected: Sequence[Array]) -> list[Finding]:
        outputs = enumerate(zip(names, actual, expected, strict=True))
        return [finding for index, each in outputs for finding in self._add_output(index, *each)]

    def _add_output(self, index: int, output: str, actual: Array, expected: Array) -> list[Finding]:
        if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
            comparison = compare(output, actual, expected, Standard())
            if comparison.misfit:
                return comparison.findings()
        limits = self.limits.of_output(index, output, expected) if expected.size else {}
        width = expected.shape[-1] if expected.ndim and expected.size and is_float(expected.dtype) else 1
        # A large output is summed in pairs, which float32 is precise enough for.
        dtype = np.float32 if expected.dtype == np.float32 and expected.size > 2**20 else np.float64
        ours, theirs = (np.asarray(each, dtype).reshape(-1, width) for each in (actual, expected))
        if not (defined := np.isfinite(theirs).all(1)).all():
            ours, theirs = ours[defined], theirs[defined]
        if not limits and not np.isfinite(ours).all():
            return [Finding(output, "differs", "it is NaN or infinite where the original is finite")]
        if not expected.size or not (self.limits.budget or self.limits.guards):
            return []
        if not limits or not theirs.size:
            return [Finding(output, "not judged", "no measure of the budget applies to them", expected.size)]
        with np.errstate(all="ignore"):
            for name, limit in limits.items():
                tally, _ = self._tallies.setdefault((output, name), (MEASURES[name].tally(), limit))
                tally.add(ours, theirs)
            return [Finding(output, "agrees", None, theirs.size, float(np.abs(np.subtract(ours, theirs)).max()))]

    def measured(self, data: str = "") -> list[Measured]:
        return [
            Measured(
                output,
                name,
                tally.value,
                limit,
                tally.rows,
                data,
                self.limits.is_default or name not in self.limits.budget,
            )
            for (output, name), (tally, limit) in self._tallies.items()
        ]

    def findings(self, trials: Sequence[Trial], data: str) -> Findings:
        """`trials` hold what `add` found, and `data` says what the probes were."""
        if any(trial.differs for trial in trials):
            return Findings(trials=trials)
        measured = self.measured(data)
        missed = [Finding(each.output, "differs", each.cost) for each in measured if not each.holds]
        if missed:
            trials = [*trials, Trial(_ALL_PROBES, trials[-1].runtime, missed)]
        asked = {} if self.limits.is_default else self.limits.budget
        unmeasured = sorted(asked.keys() - {each.name for each in measured})
        gaps = [
            Finding(None, "not judged", f"no output has rows of floats to measure {name} on") for name in unmeasured
        ]
        notes = [str(each) for each in measured if each.holds]
        return Findings(trials=trials, general=gaps, notes=notes, measures=measured)


def loss(measured: Measured) -> float:
    """Zero for an exact model. The losses of small, independent errors about add up."""
    value = MEASURES[measured.name].loss(measured.value)
    return math.inf if math.isnan(value) else value


def excess(measured: Measured) -> float:
    """The loss as a share of what its limit allows."""
    if measured.limit is None:
        return 0
    lost, allowed = loss(measured), MEASURES[measured.name].loss(measured.limit)
    return lost / allowed if allowed else math.inf if lost else 0


def judge_by_budget(
    candidate: Candidate, observations: Sequence[Observation], names: Sequence[str], budget: Budget
) -> Findings:
    meter, trials = Meter(Limits(budget)), []
    for observation in observations:
        try:
            outputs = candidate.run(observation.inputs)
        except (UnsupportedError, NotVerifiedError, MemoryError):
            raise
        except Exception as error:
            findings = [Finding(None, "differs", f"it does not run: {one_line(error)}")]
        else:
            findings = meter.add(names, outputs, observation.outputs)
        trials.append(Trial(observation, candidate.description, findings))
        if trials[-1].differs:
            break
    return meter.findings(trials, "your data" if all(each.kind == "given" for each in observations) else DRAWN)


def advice_on(file: ir.Model, findings: Findings, budget: Budget | None) -> Findings:
    """For a file from elsewhere, which may have been made lossy on purpose."""
    is_quantised = any(_QUANTISED.search(node.op_type) for node in file.graph.all_nodes())
    if budget is not None or not findings.failure or not is_quantised:
        return Findings()
    return Findings(
        notes=["the file is quantised; to judge it by what that costs, add --budget cosine=0.99 or the like"]
    )


def exceeds_budget(findings: Findings) -> bool:
    """Such a failure is one of all the probes together, so there is no single probe to look into."""
    return findings.failure is not None and findings.failure.observation is _ALL_PROBES
