"""Ways to draw an input of two values. Which of them means padding is not known, so both get each role."""

from __future__ import annotations

import math

import numpy as np

from onnxport._model.arrays import Array, is_float
from onnxport._verify.probes.styles import Draw, Style

_ADDITIVE_FROM = -1e4


def levels_of(example: Array | None) -> tuple[float, float] | None:
    """The two values of what looks like a mask: 0 and 1, or 0 and a score that attention ignores."""
    if example is None or not example.size:
        return 0, 1
    low, high = float(example.min()), float(example.max())
    if not np.all((example == example.min()) | (example == example.max())):
        return None
    if high == 0 and low <= _ADDITIVE_FROM and is_float(example.dtype):
        return low, high
    return (0, 1) if {low, high} <= {0, 1} else None


def _with_levels(draw: Draw, high: Array) -> Array:
    low_level, high_level = levels_of(draw.example) or (0, 1)
    return np.where(high, high_level, low_level)


def padded(draw: Draw) -> Array:
    """Each row has one run of each value. The side and the length change from row to row, and from probe to probe."""
    length = draw.shape[-1] if draw.shape else 1
    if length < 2:
        is_flag = draw.example is None or draw.example.size == math.prod(draw.shape)
        if not is_flag and draw.usual is not None:
            return draw.usual  # A row of one token has no room for padding.
        return _with_levels(draw, (np.arange(math.prod(draw.shape)).reshape(draw.shape) + draw.turn) % 2 == 0)
    rows = (*draw.shape[:-1], 1)
    high = np.arange(length) < draw.rng.integers(1, length, rows)
    on_the_left = (np.arange(math.prod(rows)).reshape(rows) + draw.turn) % 2 == 0
    return _with_levels(draw, np.where(on_the_left, high[..., ::-1], high))


def _with_holes(draw: Draw) -> Array:
    high = np.asarray(draw.rng.random(draw.shape) < 0.5)
    if draw.shape and draw.shape[-1] > 1:
        high[..., 0], high[..., -1] = True, False
    return _with_levels(draw, high)


def _uniform_row(level: bool) -> Style:
    def style(draw: Draw) -> Array:
        values = np.array(padded(draw), np.float64)
        values[(0,) * (values.ndim - 1) + (...,)] = _with_levels(draw, np.asarray(level))
        return values

    return style


EXTREME: dict[str, Style] = {
    "a mask with holes": _with_holes,
    "a row of ones in a mask": _uniform_row(True),
    "a row of zeros in a mask": _uniform_row(False),
    "a mask of ones": lambda draw: _with_levels(draw, np.ones(draw.shape, bool)),
    "a mask of zeros": lambda draw: _with_levels(draw, np.zeros(draw.shape, bool)),
}
