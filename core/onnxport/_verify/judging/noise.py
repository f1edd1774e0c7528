"""Explains a difference that is no larger than what rounding alone is seen to do."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onnxport._model.arrays import Array, is_float
from onnxport._verify.judging.case import Case, Open
from onnxport._verify.judging.comparison import Comparison
from onnxport._verify.judging.tolerance import APPROXIMATION_SLACK, MARGINS, Noise, distance

# How many runs of the original each round looks at. Most differences are settled by the first.
_ROUNDS = (1, 2, 3, 6, 12, 32)
_ALL_EVIDENCE_FROM, _OWN_RUNS = 6, 3
# More runs will not explain an error of this many tolerances.
_HOPELESS = 30
_UNSTABLE = "rounding alone changes them by much on an extreme probe"


def rounding(case: Case, differing: Open) -> Open:
    results = dict(differing)
    pending = [index for index, each in differing.items() if _has_noise(each, case)]
    noises: dict[int, Noise] = {}
    file = case.candidate.file
    rounds = (0, *_ROUNDS) if file and file.approximations.are_at_hand else _ROUNDS
    for count in rounds if pending else ():
        for index in pending:
            noises[index] = _noise(case, results[index], index, count)
            results[index] = _with_noise(case, results[index], index, noises[index])
        pending = [index for index in pending if results[index].differs]
        if not pending or (
            count >= _ALL_EVIDENCE_FROM and all(_is_hopeless(results[index], case) for index in pending)
        ):
            break
    # Extreme inputs saturate scores into ties. Where no layers can show that, the candidate's own jumps must.
    if pending and case.observation.kind == "extreme" and case.standard.decides and case.layers is None:
        for index in pending:
            results[index] = _with_noise(case, results[index], index, replace(noises[index], trusted=True))
    return results


def _has_noise(comparison: Comparison, case: Case) -> bool:
    return case.observation.kind == "extreme" or (is_float(comparison.expected.dtype) and not comparison.misfit)


def _noise(case: Case, comparison: Comparison, index: int, count: int) -> Noise:
    """The candidate's own noise costs a second session, so it comes late, unless it is the likely cause."""
    is_late = count >= _ALL_EVIDENCE_FROM
    is_cheap = case.candidate.file is not None and case.candidate.file.approximations.are_at_hand
    is_tiny = count > 1 and comparison.error[comparison.wrong].max() <= 2 * APPROXIMATION_SLACK
    return Noise(
        [run[index] for run in case.reruns.noisy(count)],
        [run[index] for run in case.own(_OWN_RUNS)] if is_late else (),
        [run[index] for run in case.approximate] if is_late or is_tiny or is_cheap else (),
    )


def _with_noise(case: Case, comparison: Comparison, index: int, noise: Noise) -> Comparison:
    if case.observation.kind == "exact":
        comparison = comparison.leaving_out(_UNSTABLE, _left_of_cancelling(comparison, noise.reference))
        noise = replace(noise, reference=_without_jumps(comparison, noise.reference, comparison.expected), own=())
    comparison = comparison.measured_with(case.standard, noise, case.usual[index])
    if case.observation.kind != "extreme":
        return comparison
    unstable = _jumps(comparison, noise.reference, comparison.expected)
    if noise.trusted:
        unstable = unstable | _jumps(comparison, [*noise.own, *noise.approximate], comparison.actual)
    return comparison.leaving_out(_UNSTABLE, unstable & comparison.wrong)


def _left_of_cancelling(comparison: Comparison, runs: Sequence[Array]) -> Array:
    """The wrong values that rounding moves by much of their own size, though by little beside the others."""
    if comparison.misfit or not is_float(comparison.expected.dtype):
        return np.zeros((), bool)
    is_little = comparison.error < np.median(comparison.tolerance.jump)
    fitting = [run for run in runs if run.shape == comparison.expected.shape]
    left: Array = comparison.wrong & is_little & _jumps(comparison, fitting, comparison.expected)
    return left


def _without_jumps(comparison: Comparison, runs: Sequence[Array], centre: Array) -> list[Array]:
    """A nudge takes an exact probe's values off their thresholds, and what follows from that is no noise."""
    fitting = (run for run in runs if run.shape == centre.shape)
    return [np.where(_jumps(comparison, [run], centre).reshape(centre.shape), centre, run) for run in fitting]


def _jumps(comparison: Comparison, runs: Sequence[Array], centre: Array) -> Array:
    """The values that some run moves by more than rounding. All are, if a run has another shape."""
    jumped = np.zeros(comparison.error.shape, bool)
    for run in runs:
        if run.shape != centre.shape:
            return ~np.zeros_like(jumped)
        if not comparison.misfit:
            jumped |= distance(run, centre) > comparison.tolerance.jump
    return jumped


def _is_hopeless(comparison: Comparison, case: Case) -> bool:
    """A value may show its noise only now and then, so there is hope while others have moved as far."""
    if case.standard.decides and (comparison.error > comparison.tolerance.jump)[comparison.wrong].any():
        return True  # That is for the excuses that look at decisions.
    shown_elsewhere = max(MARGINS.values()) * (comparison.tolerance.noise or 0)
    return comparison.severity >= _HOPELESS and bool(comparison.error[comparison.wrong].max() > shown_elsewhere)
