"""The size that a value's error is measured against: that of its own column, row or channel."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from onnxport._model.arrays import Array

SAMPLE = 1 << 16
# A slice of this many values speaks for itself.
_ENOUGH = 16


def subsample(values: Array) -> Array:
    values = values.reshape(-1)
    return values if values.size <= SAMPLE else values[_positions(values.size)]


@functools.lru_cache(maxsize=8)
def _positions(size: int) -> Array:
    return np.sort(np.random.default_rng(0).integers(0, size, SAMPLE))


def widened(array: Array) -> Array:
    """As floats that hold it, for arithmetic."""
    is_narrow = array.dtype.kind not in "iu" and array.dtype.itemsize <= 4
    return np.atleast_1d(array.astype(np.float32 if is_narrow else np.float64, copy=False))


def magnitudes(array: Array) -> Array:
    """With 0 for NaN and infinity."""
    magnitude: Array = np.abs(widened(array))
    if not np.isfinite(magnitude.max(initial=0)):
        magnitude[~np.isfinite(magnitude)] = 0
    return magnitude


def typical_size(magnitude: Array) -> float:
    """The median of the distinct magnitudes, so that a fill value such as -1e9 counts once."""
    sample = subsample(magnitude)
    sample = sample[sample != 0]
    if sample.size < SAMPLE // 2 < magnitude.size:  # Mostly zeros, so a sample may miss the rest.
        sample = subsample(magnitude[magnitude != 0])
    distinct = np.unique(sample)
    if distinct.size == 1 and sample.size > 1 and not magnitude.all():
        return min(float(distinct[0]), 1)  # A mask: its fill value says nothing of how exact its zeros are.
    return float(distinct[(len(distinct) - 1) // 2]) if distinct.size else 0.0


def common_size(magnitude: Array) -> float:
    """The median, with a fill value no more often than others. In a narrow float, all values repeat."""
    distinct, counts = np.unique(subsample(magnitude), return_counts=True)
    below = np.minimum(counts, np.quantile(counts, 0.75, method="lower")).cumsum()
    return float(distinct[np.searchsorted(below, below[-1] / 2)])


def _slice_means(values: Array, axis: int) -> Array:
    others = tuple(each for each in range(values.ndim) if each != axis)
    with np.errstate(over="ignore"):
        means: Array = values.mean(others, keepdims=True)
    return means


def neighbours(magnitude: Array) -> Array:
    """For each element, the smaller of the medians of its row and its column. A short one does not count."""
    unfilled = np.where(magnitude == magnitude.max(), 0, magnitude)  # The largest may be a fill value, such as -1e9.
    axes = [axis for axis in range(magnitude.ndim)[-2:] if magnitude.shape[axis] >= _ENOUGH]
    medians = [np.median(unfilled, axis, keepdims=True) for axis in axes]
    return functools.reduce(np.minimum, medians) if medians else np.zeros((), magnitude.dtype)


def _benefit_of_doubt(samples: int) -> float:
    """A few values may all be small by chance, so the fewer a slice has, the less its own size counts."""
    return float(2 * 1000 ** (1 / samples))


Peers = Callable[[int, int], tuple[Array, int] | None]
"""For an axis and its length: each slice's size on other probes, over the typical size, and the values behind it."""


def localised(values: Array, overall: float, peers: Peers | None = None, runs: int = 1) -> Array:
    """For each element `overall`, or less where one of the slices through it has far smaller `values`."""
    local = np.full((1,) * values.ndim, overall, values.dtype)
    for axis, length in enumerate(values.shape):
        if length < 2:
            continue
        means, samples = _slice_means(values, axis), runs * values.size // length
        if samples < _ENOUGH and peers and (known := peers(axis, length)):
            means, samples = np.maximum(means, known[0].reshape(means.shape) * overall), max(samples, known[1])
        with np.errstate(over="ignore"):
            bounds = means * _benefit_of_doubt(samples)
        if np.any(smaller := (bounds < overall) & (means > 0)):  # Zeros have no size of their own.
            local = np.minimum(local, np.where(smaller, bounds, overall).astype(values.dtype))
    return local


class Usual:
    """What one output is like on the ordinary probes."""

    def __init__(self, arrays: Sequence[Array]) -> None:
        self._arrays = [array for array in arrays if array.size]
        self._peers: dict[tuple[int, int], tuple[Array, int] | None] = {}

    @functools.cached_property
    def typical(self) -> float:
        return max((typical_size(magnitudes(subsample(array))) for array in self._arrays), default=0)

    def peers(self, axis: int, length: int) -> tuple[Array, int] | None:
        if (axis, length) not in self._peers:
            self._peers[axis, length] = self._measure(axis, length)
        return self._peers[axis, length]

    def _measure(self, axis: int, length: int) -> tuple[Array, int] | None:
        if any(array.shape[axis : axis + 1] != (length,) for array in self._arrays):
            return None  # Along a dynamic axis, a position means nothing.
        shares, samples = np.zeros(length, np.float32), 0
        for magnitude in map(magnitudes, sorted(self._arrays, key=np.size)):
            if samples < _ENOUGH and (typical := typical_size(magnitude)):
                with np.errstate(over="ignore"):
                    shares = np.maximum(shares, _slice_means(magnitude, axis).reshape(-1) / typical)
                samples += magnitude.size // length
        return (shares, samples) if samples else None
