"""The one judge. It compares the outputs of a probe, and hears each excuse for the values that differ."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from onnxport._model.arrays import Array
from onnxport._model.errors import PluginError, RejectedInputError, UnsupportedError
from onnxport._model.findings import Finding, Trial
from onnxport._model.recording import Observation, Outputs
from onnxport._report.errors import NotVerifiedError
from onnxport._verify.judging.amplification import amplified_rounding
from onnxport._verify.judging.case import Case, Excuse
from onnxport._verify.judging.comparison import Comparison, differ_by_chance, relative_error
from onnxport._verify.judging.distribution import compare_distributions
from onnxport._verify.judging.neighbours import neighbours
from onnxport._verify.judging.noise import rounding
from onnxport._verify.judging.reruns import Reruns
from onnxport._verify.judging.same_draws import SameDraws, constant_draws, random_draws
from onnxport._verify.judging.scales import Usual
from onnxport._verify.judging.ties import flipped_decisions
from onnxport._verify.judging.tolerance import Standard
from onnxport._verify.judging.undefined import (
    narrow_range,
    undefined_outputs,
    undefined_steps,
    without_undefined_outputs,
)
from onnxport._verify.sides.candidate import Candidate, one_line
from onnxport._verify.sides.original import Original

EXCUSES: Sequence[Excuse] = (rounding, flipped_decisions, undefined_steps, narrow_range, neighbours, amplified_rounding)
# A given tolerance takes the place of measured noise. It says nothing of ties, or of results that are open.
WITH_GIVEN_TOLERANCE: Sequence[Excuse] = (flipped_decisions, undefined_steps)
OwnJudge = Callable[[Mapping[str, Array], Mapping[str, Array], Mapping[str, Array]], Iterable[Finding]]
"""A plugin's: findings from the inputs, the expected outputs and the actual ones."""

# Runs of each side for a distribution: on the first probes, on later ones, and to see whether a side is random at all.
_MANY_RUNS, _FEW_RUNS, _RERUNS = 400, 48, 16
_THOROUGH_PROBES = 3
_ONLY_ONE_VARIES = "it is the same on every run, but the original's is not"


@dataclass
class Judge:
    candidate: Candidate
    original: Original | None
    names: Sequence[str]
    standard: Standard
    usual: Sequence[Usual]
    own_judge: OwnJudge = lambda *_: ()
    affordable_runs: int = _MANY_RUNS
    """How often the model may run to show a distribution."""
    heard_plugins: set[str] = field(default_factory=set)
    """The outputs that a plugin has judged."""
    _random: set[int] = field(default_factory=set)
    _sampled: int = 0

    def __call__(self, observation: Observation) -> Trial:
        findings = self._findings(self.case(observation))
        order = {name: index for index, name in enumerate(self.names)}
        findings.sort(key=lambda finding: order.get(finding.output or "", -1))
        return Trial(observation, self.candidate.description, findings)

    def case(self, observation: Observation) -> Case:
        standard = replace(self.standard, decides=self.candidate.may_decide, extreme=observation.is_extreme)
        reruns = Reruns(observation, self.original, standard.precision)
        return Case(self.candidate, observation, self.original, standard, self.usual, reruns)

    def _findings(self, case: Case) -> list[Finding]:
        observation = case.observation
        try:
            actual = self.candidate.run(observation.inputs)
        except (UnsupportedError, NotVerifiedError, MemoryError):
            raise
        except Exception as error:
            if reason := next(iter(undefined_outputs(case).values()), None):
                return self._unjudged(observation, range(len(self.names)), reason)
            return [Finding(None, "differs", f"it does not run: {one_line(error)}")]
        if len(actual) != len(observation.outputs):
            return [Finding(None, "differs", f"it has {len(actual)} outputs, expected {len(observation.outputs)}")]
        for name, output in zip(self.names, actual, strict=True):
            if not isinstance(output, np.ndarray | np.generic):
                return [Finding(None, "differs", f"its output '{name}' is not a tensor")]

        findings = self._of_plugins(observation, actual)
        pending = [index for index, name in enumerate(self.names) if all(each.output != name for each in findings)]
        if random := self._random_outputs(case, pending):
            findings += self._by_chance(case, actual, random)
        return findings + self._by_value(case, actual, [index for index in pending if index not in random])

    def _of_plugins(self, observation: Observation, actual: Outputs) -> list[Finding]:
        expected, got = (dict(zip(self.names, each, strict=True)) for each in (observation.outputs, actual))
        findings = list(self.own_judge(observation.inputs, expected, got))
        for each in findings:
            if not isinstance(each, Finding) or each.outcome not in ("agrees", "differs", "not judged"):
                raise PluginError(f"a plugin's judge gave {each!r}; it must give Findings")
            if each.output is not None and each.output not in expected:
                raise PluginError(f"a plugin's judge names '{each.output}'; the outputs are: {', '.join(expected)}")
        self.heard_plugins.update(each.output for each in findings if each.output)
        return findings

    def _by_value(self, case: Case, actual: Outputs, positions: Sequence[int]) -> list[Finding]:
        findings: list[Finding] = []
        differing: dict[int, Comparison] = {}
        for index in positions:
            comparison = without_undefined_outputs(case, case.compare(index, self.names[index], actual[index]))
            if comparison.differs:
                differing[index] = comparison
            else:
                findings += comparison.findings()
        for excuse in WITH_GIVEN_TOLERANCE if case.standard.is_fixed else EXCUSES:
            if pending := {index: each for index, each in differing.items() if each.differs}:
                differing |= excuse(case, pending)
        # Chance in the original must not pass for rounding noise, which would then excuse anything.
        unrepeatable = [index for index, each in differing.items() if self._is_unrepeatable(case, index, each)]
        findings += [
            finding for index, each in differing.items() if index not in unrepeatable for finding in each.findings()
        ]
        for index in unrepeatable:
            if _varies(functools.partial(case.attempt, case.observation.inputs), index, actual[index]):
                self._random.add(index)
                findings += self._by_distribution(case, actual, [index])
            else:
                findings.append(Finding(self.names[index], "differs", _ONLY_ONE_VARIES))
        return findings

    def _is_unrepeatable(self, case: Case, index: int, comparison: Comparison) -> bool:
        moved = any(differ_by_chance(run[index], comparison.expected) for run in case.reruns.so_far)
        return (moved or comparison.differs) and index in case.reruns.unrepeatable

    def _random_outputs(self, case: Case, positions: Collection[int]) -> list[int]:
        """The file's word is not enough, or any draw that a fault brought in would excuse all its values."""
        observation, original = case.observation, self.original
        for index in set(self.candidate.file.random_outputs if self.candidate.file else ()) - self._random:
            expected = observation.outputs[index]
            if original is None:
                is_random = any(differ_by_chance(run[index], expected) for run in observation.noisy)
            else:
                is_random = _varies(functools.partial(original.run, observation.inputs), index, expected, tries=200)
            self._random |= {index} if is_random else set()
        return [index for index in positions if index in self._random]

    @functools.cached_property
    def _same_draws(self) -> SameDraws | None:
        return SameDraws(self.candidate.file, self.original) if self.candidate.file and self.original else None

    def _by_chance(self, case: Case, actual: Outputs, positions: Sequence[int]) -> list[Finding]:
        exact = None
        with contextlib.suppress(RejectedInputError):
            exact = self._with_same_draws(case.observation, positions)
        if exact is None:
            return self._by_distribution(case, actual, positions)
        if self._sampled or _differ(exact) or case.observation.is_extreme:
            return exact
        # The draws that were replaced must be right too.
        sampled = self._by_distribution(case, actual, positions)
        return sampled if _differ(sampled) else exact

    def _with_same_draws(self, observation: Observation, positions: Sequence[int]) -> list[Finding] | None:
        """None if the two sides use their draws differently, as a right file may."""
        same = self._same_draws
        if same is None or (drawn := same.observe(observation, random_draws(0))) is None:
            return None
        judge = replace(self, candidate=same.candidate, original=same.original, _random=set())

        def judged(theirs: Observation | None, ours: Observation | None) -> list[Finding] | None:
            if theirs is None or ours is None or (actual := judge.case(ours).attempt(ours.inputs)) is None:
                return None
            return judge._by_value(judge.case(theirs), actual, positions)

        if (findings := judged(drawn, drawn)) is None or not _differ(findings):
            return findings
        plain, mirrored = (same.observe(observation, constant_draws(mirrored=each)) for each in (False, True))
        if all(_differ(judged(theirs, plain) or ()) for theirs in (plain, mirrored)):
            return [replace(each, reason=f"with the same random draws, {each.reason}") for each in findings]
        return None

    def _by_distribution(self, case: Case, actual: Outputs, positions: Sequence[int]) -> list[Finding]:
        observation, original = case.observation, self.original
        if original is None or observation.is_extreme:
            misfits = [case.compare(index, self.names[index], actual[index]) for index in positions]
            if misfits := [each for each in misfits if each.misfit and original is None]:
                return [finding for each in misfits for finding in each.findings()]
            return self._unjudged(observation, positions, "they are random, and the draws cannot be repeated")
        self._sampled += 1
        runs = max(min(_MANY_RUNS, self.affordable_runs), _FEW_RUNS) if self._sampled <= _THOROUGH_PROBES else _FEW_RUNS
        sides = (functools.partial(side.run, observation.inputs) for side in (self.candidate, original))
        names = {index: self.names[index] for index in positions}
        return compare_distributions(names, next(sides), next(sides), runs, case.standard)

    def _unjudged(self, observation: Observation, positions: Iterable[int], reason: str) -> list[Finding]:
        return [
            Finding(self.names[index], "not judged", reason, observation.outputs[index].size) for index in positions
        ]


def _differ(findings: Iterable[Finding]) -> bool:
    return any(finding.outcome == "differs" for finding in findings)


def _varies(run: Callable[[], Outputs | None], index: int, first: Array, tries: int = _RERUNS) -> bool:
    """A few values may well repeat by chance, so they get more tries."""
    reruns = (run() for _ in range(min(max(20_000 // max(first.size, 1), 2), tries)))
    return any(outputs is not None and relative_error(outputs[index], first) != 0 for outputs in reruns)
