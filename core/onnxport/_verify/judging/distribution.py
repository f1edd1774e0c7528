"""Compares random outputs by many runs: each position by itself, pairs of positions, and all of them together."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from onnxport._model.arrays import Array, is_float
from onnxport._model.findings import Finding
from onnxport._model.recording import Outputs
from onnxport._verify.judging.scales import magnitudes, typical_size
from onnxport._verify.judging.tolerance import FLOORS, Standard

_POSITIONS, _PAIRED = 192, 12
_FALSE_ALARMS = 1e-9
# Rounding may move a value that is not random past its twin; this many floors of slack let it.
_SLACK = 16
WEAK = "is random, so it was compared by its distribution"


@dataclass(frozen=True)
class _Feature:
    """One number for each run of both sides, the original's first."""

    output: str
    what: str
    values: Array
    slack: float


def compare_distributions(
    names: Mapping[int, str],
    draw_actual: Callable[[], Outputs],
    draw_expected: Callable[[], Outputs],
    runs: int,
    standard: Standard,
) -> list[Finding]:
    """Findings for the outputs at the positions that `names` has."""
    first, second = draw_actual(), draw_expected()
    for index, name in names.items():
        if (first[index].dtype, first[index].ndim) != (second[index].dtype, second[index].ndim):
            kinds = [f"{each[index].dtype}{list(each[index].shape)}" for each in (first, second)]
            return [Finding(name, "differs", f"it is {kinds[0]}, expected {kinds[1]}")]
    places = {index: _places(second[index].shape) for index in names}
    samples: dict[int, list[tuple[tuple[int, ...], Array]]] = {index: [] for index in names}
    for draw in (draw_expected, draw_actual):
        for outputs in (draw() for _ in range(runs)):
            for index, array in ((index, np.asarray(outputs[index])) for index in names):
                picked = array.reshape(-1).take(places[index], mode="clip") if array.size else places[index] * 0
                samples[index].append((array.shape, picked.astype(np.float64)))

    features, scores = [], []
    for index, name in names.items():
        expected = second[index]
        floor = FLOORS[standard.precision_of(expected.dtype)] * _SLACK if is_float(expected.dtype) else 0
        shapes = np.array([shape for shape, _ in samples[index]], np.float64)
        features += [_Feature(name, f"the size of axis {axis}", sizes, 0) for axis, sizes in enumerate(shapes.T)]
        table = np.array([values for _, values in samples[index]]).T
        for place, values in zip(places[index], table, strict=True):
            if np.isnan(values[:runs]).any():
                continue
            where = [int(each) for each in np.unravel_index(place, expected.shape)]
            slack = floor * (float(magnitudes(values[:runs]).mean()) + typical_size(magnitudes(values[:runs])))
            slack += floor * min(typical_size(magnitudes(expected)), 1e3 * float(magnitudes(values[:runs]).mean()))
            features.append(_Feature(name, f"the value at {where}", np.nan_to_num(values, nan=np.inf), slack))
            if np.isfinite(values).all() and (spread := values.std()) > 8 * slack:
                scores.append(_Feature(name, str(where), (values - values.mean()) / spread, slack / spread + 1e-9))
    features += _joint(scores)

    # Kolmogorov and Smirnov's critical distance, with the chance of a false alarm shared among all the features.
    critical = math.sqrt(-math.log(_FALSE_ALARMS / 2 / max(len(features), 1)) / runs)
    findings = []
    for index, name in names.items():
        own = [(_distance(each, runs), each.what) for each in features if each.output == name]
        worst, what = max(own, default=(0, ""))
        if worst > critical:
            reason = f"its distribution differs, in {what} (Kolmogorov-Smirnov distance {worst:.2g} over {runs} runs)"
            findings.append(Finding(name, "differs", reason, tolerance_used=worst / critical))
        else:
            findings.append(Finding(name, "agrees", None, len(places[index]), None, worst / critical, weak=WEAK))
    return findings


def _places(shape: tuple[int, ...]) -> Array:
    """The first position and its neighbours along each axis, then others."""
    size = math.prod(shape)
    strides = [
        math.prod(shape[axis + 1 :]) * step for step in (1, 2) for axis in range(len(shape)) if shape[axis] > step
    ]
    others = np.random.default_rng(0).choice(size, min(size, _POSITIONS), replace=False)
    return np.array(list(dict.fromkeys([0, *strides, *others]))[: min(size, _POSITIONS)], np.int64)


def _joint(scores: Sequence[_Feature]) -> Iterator[_Feature]:
    """These show draws that are wrongly shared or separate, and a scale that is a little off."""
    by_output = {name: list(group) for name, group in itertools.groupby(scores, lambda each: each.output)}
    paired = [each for group in list(by_output.values())[:_PAIRED] for each in group[:_PAIRED]]
    for one, other in itertools.combinations(paired, 2):
        what = f"how {other.what} goes with {one.what}" + f" of '{one.output}'" * (one.output != other.output)
        for sign in (1, -1):
            yield _Feature(other.output, what, one.values + sign * other.values, one.slack + other.slack)
    for name, group in by_output.items():
        table, slack = np.array([each.values for each in group]), max(each.slack for each in group)
        yield _Feature(name, "its mean", table.mean(0), slack)
        yield _Feature(name, "its spread", np.abs(table).mean(0), slack)


def _distance(feature: _Feature, runs: int) -> float:
    expected, actual = np.sort(feature.values[:runs]), np.sort(feature.values[runs:])
    below = np.searchsorted(actual, expected - feature.slack, "left") - np.searchsorted(expected, expected, "left")
    above = np.searchsorted(expected, expected, "right") - np.searchsorted(actual, expected + feature.slack, "right")
    return float(max(below.max(), above.max(), 0) / runs)
