"""The measures that a budget can be written in. Each takes outputs as rows, which for floats are the last axis."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from onnxport._model.arrays import Array, is_float


class Tally(Protocol):
    rows: int

    def add(self, actual: Array, expected: Array) -> None: ...

    @property
    def value(self) -> float: ...


class _Mean:
    def __init__(self, of_rows: Callable[[Array, Array], Array]) -> None:
        self._of_rows, self._sum, self.rows = of_rows, 0.0, 0

    def add(self, actual: Array, expected: Array) -> None:
        self._sum += float(self._of_rows(actual, expected).sum(dtype=np.float64))
        self.rows += len(expected)

    @property
    def value(self) -> float:
        return self._sum / self.rows


class _RelativeError:
    """The root mean square error over the standard deviation of all values, so a common offset hides nothing."""

    def __init__(self) -> None:
        self.rows = self._count = 0
        self._error = self._mean = self._spread = 0.0

    def add(self, actual: Array, expected: Array) -> None:
        self._error += float(np.square(actual - expected).sum(dtype=np.float64))
        shift, count = float(expected.mean(dtype=np.float64)) - self._mean, self._count + expected.size
        self._spread += float(expected.var(dtype=np.float64)) * expected.size
        self._spread += shift**2 * self._count * expected.size / count
        self._mean += shift * expected.size / count
        self.rows, self._count = self.rows + len(expected), count

    @property
    def value(self) -> float:
        size = self._spread or self._mean**2 * self._count  # An output that never varies has only its level.
        return math.sqrt(self._error / size) if size else math.inf if self._error else 0


def _cosine(actual: Array, expected: Array) -> Array:
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    norms = np.linalg.norm(actual, axis=1) * np.linalg.norm(expected, axis=1)
    cosine = np.where(norms != 0, np.minimum((actual * expected).sum(1) / norms, 1), 0)
    return np.where((actual == expected).all(1), 1, cosine)


def _top1(actual: Array, expected: Array) -> Array:
    """Rows of one value are labels already."""
    if expected.shape[1] == 1:
        return np.equal(actual, expected)[:, 0]
    return np.where(np.isnan(actual).any(1), 0.0, actual.argmax(1) == expected.argmax(1))


def _kl(actual: Array, expected: Array) -> Array:
    """Rows that the original gives as probabilities are taken as such, and all others as logits."""
    if expected.min() >= 0 and np.allclose(expected.sum(1), 1, atol=1e-2):
        actual, expected = (np.log(np.maximum(each, 1e-30)) for each in (actual, expected))
    ours, theirs = _log_softmax(actual), _log_softmax(expected)
    divergence: Array = np.maximum((np.exp(theirs) * (theirs - ours)).sum(1), 0)
    return divergence


def _log_softmax(logits: Array) -> Array:
    shifted: Array = logits - logits.max(1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(1, keepdims=True))
    return shifted


def _has_rows(output: Array) -> bool:
    return is_float(output.dtype) and output.ndim > 0 and output.shape[-1] > 1


@dataclass(frozen=True)
class Measure:
    tally: Callable[[], Tally]
    applies_to: Callable[[int, Array], bool]
    """Given an output's place and its values."""
    loss: Callable[[float], float]


MEASURES = {
    "cosine": Measure(lambda: _Mean(_cosine), lambda _, output: _has_rows(output), lambda value: 1 - value),
    "top1": Measure(
        lambda: _Mean(_top1),
        lambda index, output: output.dtype.kind in "iub" or (not index and _has_rows(output)),
        lambda value: 1 - value,
    ),
    "kl": Measure(lambda: _Mean(_kl), lambda index, output: not index and _has_rows(output), lambda value: value),
    "error": Measure(_RelativeError, lambda _, output: is_float(output.dtype), lambda value: value * value),
}
