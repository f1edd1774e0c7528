"""Rounds a matrix of weights to whole numbers, so that the layer's outputs change as little as they can.

A matrix has a row for each output channel. Given the second moments of the layer's inputs, the columns are rounded one
after another, and those that follow make up for the error so far. That is the method of GPTQ, in its LDL form.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnxport._model.arrays import Array

# Rows and columns that are worked on together, so that they stay in the CPU's cache.
_SEARCHED_TOGETHER, _ROUNDED_TOGETHER, _PANEL = 2**16, 4096, 64


@dataclass(frozen=True)
class Grid:
    """The whole numbers that a weight may take, and how many weights of a row share a scale."""

    lowest: int
    highest: int
    block: int | None = None
    """None for one scale in each row."""

    @property
    def is_4_bit(self) -> bool:
        return self.highest < 8


@dataclass(frozen=True)
class Rounded:
    codes: Array
    """int8, in the shape of the matrix."""
    scales: Array
    """float32, by row and block."""
    grid: Grid

    def restored(self, rows: slice = slice(None)) -> Array:
        width = self.codes.shape[1]
        steps = np.repeat(self.scales[rows], self.grid.block or width, 1)[:, :width]
        weights: Array = self.codes[rows] * steps
        return weights


def round_matrix(matrix: Array, grid: Grid, moments: Sequence[Array] = ()) -> Rounded:
    """`moments` are the squares on the diagonal of the inputs' moment matrix, already made positive definite."""
    rows, width = matrix.shape
    block = grid.block or width
    importance = np.concatenate([np.diag(each) for each in moments]) if moments else np.ones(width)
    importance = (importance / importance.max()).astype(np.float32)
    feedbacks = [_Feedback.of(each) for each in moments]
    codes, scales = np.empty((rows, width), np.int8), np.empty((rows, -(-width // block)), np.float32)
    for start in range(0, rows, _ROUNDED_TOGETHER):
        part = slice(start, start + _ROUNDED_TOGETHER)
        weights = np.ascontiguousarray(matrix[part], np.float32)
        scales[part] = _best_scales(weights, grid, importance)
        steps = np.repeat(scales[part], block, 1)[:, :width]
        if not feedbacks:
            codes[part] = np.clip(np.rint(weights / steps), grid.lowest, grid.highest)
        first = 0
        for feedback in feedbacks:
            columns = first + feedback.order
            codes[part, columns] = feedback.round(weights.T[columns], steps.T[columns], grid).T
            first += len(columns)
    return Rounded(codes, scales, grid)


def _best_scales(weights: Array, grid: Grid, importance: Array) -> Array:
    block = grid.block or weights.shape[1]
    padding = -weights.shape[1] % block
    blocks = np.pad(weights, ((0, 0), (0, padding))).reshape(len(weights), -1, block)
    importance = np.pad(importance, (0, padding)).reshape(-1, block)
    step = max(1, _SEARCHED_TOGETHER // weights.shape[1])
    return np.concatenate([_search(blocks[at : at + step], grid, importance) for at in range(0, len(blocks), step)])


def _search(blocks: Array, grid: Grid, importance: Array) -> Array:
    """Tries steps near the one that just reaches the largest weight. With 4 bits, some clipping usually pays."""
    high, low = blocks.max(2), blocks.min(2)
    # A grid that reaches further below zero gets the largest weight on that side, by the sign of its scale.
    is_lopsided = grid.lowest < -grid.highest
    peak = np.where(is_lopsided & (high > -low), -high, np.maximum(high, -low))
    plain = np.where(np.abs(peak) > 1e-30, peak / -grid.lowest, np.float32(1))
    if not grid.is_4_bit:
        return plain
    best, least = plain, np.full(plain.shape, np.inf, np.float32)
    in_steps = blocks / plain[..., None]
    for stretch in np.linspace(0.9, 1.2, 11, dtype=np.float32):
        error = in_steps * stretch
        error -= np.clip(np.rint(error), grid.lowest, grid.highest)
        loss = np.einsum("rbk,rbk,bk->rb", error, error, importance) / stretch**2
        best, least = np.where(loss < least, plain / stretch, best), np.minimum(loss, least)
    return best


@dataclass(frozen=True)
class _Feedback:
    order: Array
    """The columns by falling weight, so that the lightest are left with the error that nothing can make up for."""
    shares: Array
    """How much of each earlier column's error each column takes on."""

    @classmethod
    def of(cls, moments: Array) -> _Feedback:
        rising = np.argsort(np.diag(moments), kind="stable")
        factor = np.linalg.cholesky(moments[np.ix_(rising, rising)].astype(np.float64))
        return cls(rising[::-1], np.ascontiguousarray((factor / np.diag(factor))[::-1, ::-1].T, np.float32))

    def round(self, columns: Array, steps: Array, grid: Grid) -> Array:
        codes, errors = np.empty_like(columns), np.empty_like(columns)
        for start in range(0, len(columns), _PANEL):
            end = min(start + _PANEL, len(columns))
            wanted = columns[start:end] + self.shares[start:end, :start] @ errors[:start]
            for at in range(start, end):
                value = wanted[at - start] + self.shares[at, start:at] @ errors[start:at]
                codes[at] = np.minimum(np.maximum(np.rint(value / steps[at]), grid.lowest), grid.highest)
                errors[at] = columns[at] - codes[at] * steps[at]
        return codes
