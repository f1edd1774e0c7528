"""What calibration keeps of the values that pass through a model."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from onnxport._model.arrays import Array

_MOST_ROWS, _MOST_PATCHES = 4096, 768
# A row counts as at most this many times as long as the median. A few tokens are thousands of times as long.
_LONGEST_ROW = 3
# A histogram has a bin for each value of a float32's first bits: the sign, the exponent and four of the mantissa.
_DROPPED_BITS = 19
# Values that calibration did not see go further out, so clipping is charged above what it was seen to cost.
_CLIPPING_PENALTY = 4


class Moments:
    """The second moments of a layer's input rows, in squares of at most `side` columns along the diagonal."""

    def __init__(self, width: int, side: int) -> None:
        count = math.ceil(width / side)
        self.parts = [slice(*ends) for ends in itertools.pairwise(width * at // count for at in range(count + 1))]
        self.squares = [np.zeros((part.stop - part.start,) * 2, np.float32) for part in self.parts]
        self.rows = 0
        self.lows: list[Array] = []
        self.highs: list[Array] = []
        """The ends of each column in each batch."""

    def add(self, rows: Array) -> None:
        rows = rows[np.isfinite(rows).all(1)]
        if not len(rows):
            return
        self.lows.append(rows.min(0))
        self.highs.append(rows.max(0))
        rows = rows[:: math.ceil(len(rows) / _MOST_ROWS)]
        lengths = np.linalg.norm(rows, axis=1, keepdims=True)
        if not lengths.any():
            return
        longest = _LONGEST_ROW * np.median(lengths[lengths > 0])
        rows = rows * (longest / np.maximum(lengths, longest))
        for part, square in zip(self.parts, self.squares, strict=True):
            columns = np.ascontiguousarray(rows[:, part])
            square += columns.T @ columns
        self.rows += len(rows)

    @property
    def are_usable(self) -> bool:
        powers = self.powers()
        return bool(np.isfinite(powers).all() and powers.any())

    def powers(self) -> Array:
        """The mean square of each column."""
        sums: Array = np.concatenate([np.diag(square) for square in self.squares])
        return sums / max(self.rows, 1)

    def damped(self, factors: Array | None, *, are_real: bool) -> list[Array]:
        """For inputs that are divided by `factors`. The fewer the rows, the less their correlations are believed."""
        powers = self.powers() / (1 if factors is None else factors**2)
        floor = 0.01 * np.median(powers[powers > 0])
        squares = []
        for part, sums in zip(self.parts, self.squares, strict=True):
            square: Array = sums / self.rows
            if factors is not None:
                square /= np.outer(factors[part], factors[part])
            doubt = min(0.02 + 0.5 * len(square) / self.rows, 2) + (0 if are_real else 0.5)
            square[np.diag_indices(len(square))] += doubt * powers[part] + floor
            squares.append(square)
        return squares

    def power_of(self, matrix: Array) -> float:
        """The mean square length of the rows' products with `matrix`."""
        pairs = zip(self.parts, self.squares, strict=True)
        return sum(float(np.vdot(matrix[:, part] @ square, matrix[:, part])) for part, square in pairs) / self.rows


def patches(images: Array, convolution: ir.Node, kernel: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Some of the windows that a convolution sees, each as a row in the order of its weights."""
    rank = len(kernel)
    dilations = convolution.attributes.get_ints("dilations", [1] * rank)
    pads = convolution.attributes.get_ints("pads", [0] * 2 * rank)
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    after = [max(pad, span - size) for pad, span, size in zip(pads[rank:], spans, images.shape[2:], strict=True)]
    padded = np.pad(images, [(0, 0), (0, 0), *zip(pads[:rank], after, strict=True)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, spans, tuple(range(2, 2 + rank)))
    taps = [slice(None, None, each) for each in (*[1] * (2 + rank), *dilations)]
    windows = np.moveaxis(windows[tuple(taps)], 1, 1 + rank)
    places = windows.shape[: 1 + rank]
    chosen = rng.choice(math.prod(places), min(math.prod(places), _MOST_PATCHES), replace=False)
    rows: Array = windows[np.unravel_index(chosen, places)].reshape(len(chosen), -1)
    return rows


class Histogram:
    """Its bins grow with the values, so one pass over the data is enough."""

    def __init__(self) -> None:
        self.counts = np.zeros(1 << (32 - _DROPPED_BITS), np.int64)
        self.low = self.high = 0.0

    def add(self, values: Array) -> None:
        bits = np.ascontiguousarray(values, np.float32).reshape(-1).view(np.uint32)
        self.counts += np.bincount(bits >> _DROPPED_BITS, minlength=len(self.counts))
        finite = values if np.isfinite(values.sum()) else values[np.isfinite(values)]
        self.low, self.high = float(finite.min(initial=self.low)), float(finite.max(initial=self.high))

    def best_range(self, *, symmetric: bool) -> tuple[float, float]:
        """The range, around zero, in which 256 levels give the least squared error."""
        bins = np.flatnonzero(self.counts).astype(np.uint32)
        centres = ((bins << _DROPPED_BITS) | (1 << (_DROPPED_BITS - 1))).astype(np.uint32).view(np.float32)
        counted = np.isfinite(centres) & (np.abs(centres) > 1e-30)  # Zero is one of the levels.
        values, counts = np.clip(centres[counted], self.low, self.high).astype(np.float64), self.counts[bins][counted]

        def error(ends: tuple[float, float]) -> float:
            rounding = np.minimum(((ends[1] - ends[0]) / 255) ** 2 / 12, values**2)
            return float(counts @ (rounding + _CLIPPING_PENALTY * (values - np.clip(values, *ends)) ** 2))

        return min(self._ranges(symmetric), key=error)

    def _ranges(self, symmetric: bool) -> Iterator[tuple[float, float]]:
        shares = [0.92**power for power in range(24)]
        if symmetric:
            peak = max(self.high, -self.low)
            return ((-peak * share, peak * share) for share in shares)
        lows, highs = (dict.fromkeys(end * share for share in shares) for end in (self.low, self.high))
        return itertools.product(lows, highs)
