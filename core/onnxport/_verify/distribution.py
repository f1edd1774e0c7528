"""Compares outputs that depend on random draws, which no two frameworks make alike."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from onnxport._model.arrays import Array
from onnxport._report.report import OutputResult

_VALUES_WANTED, _MOST_RUNS = 20_000, 200
# Kolmogorov and Smirnov's critical value for one false alarm in a billion.
_CRITICAL = math.sqrt(-math.log(1e-9 / 2) / 2)


def runs_needed(output: Array) -> int:
    return min(max(_VALUES_WANTED // max(output.size, 1), 2), _MOST_RUNS)


def compare_distributions(
    name: str, draw_actual: Callable[[], Array], draw_expected: Callable[[], Array]
) -> OutputResult:
    first, second = draw_actual(), draw_expected()
    if (first.dtype, first.shape) != (second.dtype, second.shape):
        return OutputResult(
            name, f"it is {first.dtype}{list(first.shape)}, expected {second.dtype}{list(second.shape)}"
        )
    weak = "is random, so only its dtype, shape and distribution were compared"
    if first.size == 0:
        return OutputResult(name, weak=weak)
    runs = runs_needed(first)
    actual, expected = (
        np.sort(np.concatenate([draw().astype(np.float64).ravel() for _ in range(runs)]))
        for draw in (draw_actual, draw_expected)
    )
    # Rounding may move a value that is not random past its twin; the slack lets it.
    slack = 1e-3 * np.abs(np.nan_to_num(expected, posinf=0, neginf=0))
    below = np.searchsorted(actual, expected - slack, "left") - np.searchsorted(expected, expected, "left")
    above = np.searchsorted(expected, expected, "right") - np.searchsorted(actual, expected + slack, "right")
    distance = max(below.max(), above.max(), 0) / expected.size
    used = float(distance / (_CRITICAL * math.sqrt(2 / expected.size)))
    problem = f"its distribution differs (Kolmogorov-Smirnov distance {distance:.2g})" if used > 1 else None
    return OutputResult(name, problem, tolerance_used=used, weak=weak)
