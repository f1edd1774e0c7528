"""Explains a flipped decision from the outputs alone: a hair's breadth away, the two sides give each other's values."""

from __future__ import annotations

import numpy as np

from onnxport._model.arrays import Array
from onnxport._verify.judging.case import Case, Open
from onnxport._verify.judging.comparison import Comparison
from onnxport._verify.judging.tolerance import distance

_TIE = "a near-tie went the other way; after a tiny nudge of the inputs, both sides give the same values"
_UNSTEADY = "a tiny nudge of the drawn inputs changes them by much"
_MOST_SHAKES, _PATIENCE = 24, 6
# A value from a neighbouring input is also off by what the nudge did to it.
_LOOSER = 8


def neighbours(case: Case, differing: Open) -> Open:
    kind = case.observation.kind
    if not case.standard.decides or kind == "exact" or (case.has_no_tie and kind == "given"):
        return {}
    results = _by_neighbours(case, differing)
    if not case.has_no_tie:
        return results
    return {index: each.leaving_out(_UNSTEADY, each.wrong & ~results[index].wrong) for index, each in differing.items()}


def _by_neighbours(case: Case, differing: Open) -> Open:
    results, jumped = dict(differing), False
    for run in case.reruns.noisy(_PATIENCE):
        for index, each in results.items():
            results[index] = each.explaining(_TIE, _reaches(each, run[index], each.expected, each.actual))
            jumped = jumped or bool(_jumped(each, run[index], each.expected).any())
    last_gain = 0
    for seed in range(_MOST_SHAKES):
        pending = {index: each for index, each in results.items() if each.differs}
        if not pending or seed - last_gain >= _PATIENCE or not (shaken := case.reruns.shaken(seed)):
            break
        inputs, theirs = shaken
        ours = case.attempt(inputs) if len(theirs) == len(case.observation.outputs) else None
        for index, each in pending.items() if ours else ():
            assert ours is not None
            moves = _jumped(each, theirs[index], each.expected) | _jumped(each, ours[index], each.actual)
            jumped = jumped or bool(moves.any())
            same = _reaches(each, theirs[index], each.expected, each.actual)
            same = same | _reaches(each, ours[index], each.actual, each.expected)
            # Without a jump somewhere, a small fault would get one more chance with each neighbour.
            there = case.compare(index, each.name, ours[index], theirs[index])
            if jumped and not there.misfit:
                same = same | (~there.wrong if there.error.shape == each.error.shape else not there.differs)
            if (same & each.wrong).any():
                results[index], last_gain = each.explaining(_TIE, same), seed
    return results


def _jumped(comparison: Comparison, moved: Array, start: Array) -> Array:
    if moved.shape != start.shape or comparison.misfit:
        return np.asarray(moved.shape != start.shape)
    return distance(moved, start) > comparison.tolerance.jump


def _reaches(comparison: Comparison, moved: Array, start: Array, goal: Array) -> Array:
    """The values that jumped from `start` to `goal`."""
    if comparison.misfit or moved.shape != goal.shape:
        return np.zeros((), bool)
    near = distance(moved, goal) <= np.minimum(comparison.tolerance.allowed * _LOOSER, comparison.tolerance.jump)
    reached: Array = near & _jumped(comparison, moved, start)
    return reached
