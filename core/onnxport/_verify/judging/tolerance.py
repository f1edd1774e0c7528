"""How far each value may be off."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from onnxport._model.arrays import Array
from onnxport._verify.judging.scales import (
    Usual,
    common_size,
    localised,
    magnitudes,
    neighbours,
    subsample,
    typical_size,
    widened,
)
from onnxport._verify.sides import approximation
from onnxport._verify.sides.nudging import epsilon

# What kernels differ by even on a well-conditioned op, relative to the values. ONNX stores attributes such as an
# epsilon in float32, which bounds float64 too.
FLOORS = {"float64": 2.0**-23, "float32": 2.0**-17, "float16": 2.0**-8, "bfloat16": 2.0**-5}
# An error may be this many times the measured noise. Narrow floats leave less room before faults would hide.
MARGINS = {"float64": 10, "float32": 10, "float16": 4, "bfloat16": 4}
# A relative move this large, after a nudge by an ulp, is a decision that flipped and not rounding.
_JUMPS = {"float64": 1e-4, "float32": 1e-2, "float16": 0.25, "bfloat16": 0.5}
# The most, relative to the values, that the candidate's own unsteadiness may add to its tolerance.
_OWN_NOISE_CAP = 2.0**-12
_APPROXIMATION_MARGIN = 4
APPROXIMATION_SLACK = _APPROXIMATION_MARGIN * approximation.ERROR
_HALF_A_STEP = 0.5
# Floats are taken for indices if the odds against their all being whole by chance are at least 2 to this power.
_EVIDENCE_BITS = 12


@dataclass(frozen=True)
class Standard:
    """How closely outputs must agree."""

    rtol: float | None = None
    atol: float | None = None
    precision: str | None = None
    """The float type that the model computes in on purpose, if narrower than the reference's."""
    decides: bool = False
    """Whether the model has thresholds or rankings, whose results can jump."""
    extreme: bool = False
    """Whether the inputs are far from those that the user chose a tolerance for."""
    slack: float = 0
    """An absolute error that is known to be right, as that of a runtime's sigmoid is."""
    floor_factor: float = 1
    cancels: bool = False
    """Whether the outputs are gradients: sums whose terms cancel, so that small ones carry the errors of large ones."""

    @property
    def is_fixed(self) -> bool:
        return (self.rtol is not None or self.atol is not None) and not self.extreme

    def precision_of(self, dtype: np.dtype[np.generic]) -> str:
        own = dtype.name if dtype.name in FLOORS else "bfloat16"
        return max(own, self.precision or own, key=FLOORS.__getitem__)


@dataclass(frozen=True)
class Noise:
    """The same output, computed again with nothing changed but rounding."""

    reference: Sequence[Array] = ()
    own: Sequence[Array] = ()
    """From the candidate."""
    approximate: Sequence[Array] = ()
    """From the candidate, with its approximated functions a little worse."""
    trusted: bool = False
    """Whether the candidate's own noise counts in full, as if it were the model's."""


NO_NOISE = Noise()


@dataclass(frozen=True)
class Tolerance:
    allowed: Array
    jump: Array
    """How far each value must move for that to be more than rounding."""
    noise: float | None = None
    """The largest move of the reference."""


def distance(first: Array, second: Array) -> Array:
    """Zero where both hold the same infinity or NaN, and infinite where only one does."""
    first, second = widened(first), widened(second)
    with np.errstate(all="ignore"):
        result: Array = first - second
    np.abs(result, out=result)
    if not np.isfinite(result.max(initial=0)):
        odd = ~np.isfinite(result)
        same = (first[odd] == second[odd]) | (np.isnan(first[odd]) & np.isnan(second[odd]))
        result[odd] = np.where(same, 0, np.inf)
    return result


@np.errstate(over="ignore", invalid="ignore")
def tolerance_for(actual: Array, expected: Array, standard: Standard, noise: Noise, usual: Usual | None) -> Tolerance:
    magnitude = magnitudes(expected)
    typical, largest = typical_size(magnitude), np.finfo(magnitude.dtype).max
    if standard.cancels:
        local = np.asarray(typical + np.linalg.norm(magnitude.astype(np.float64)) / np.sqrt(magnitude.size))
    else:
        local = localised(magnitude, typical, usual.peers if usual else None)
    if standard.extreme and usual and not magnitude.all():
        # Where nearly all cancels, what is left gives a zero no scale.
        local = np.where(magnitude == 0, np.maximum(local, usual.typical), local).astype(magnitude.dtype)
    size, precision = np.minimum(magnitude + local, largest), standard.precision_of(expected.dtype)
    jump = _JUMPS[precision] * size
    rtol = standard.rtol or 0
    if standard.is_fixed:
        given = rtol * size if standard.atol is None else rtol * magnitude + standard.atol
        return Tolerance(np.minimum(given, largest), jump)

    tiniest = 4 * float(ml_dtypes.finfo(np.dtype(precision)).smallest_subnormal)
    if standard.extreme and usual:  # A value that underflowed on the way is scaled up as all others are.
        tiniest *= max(4 * usual.typical, 1)
    tiniest += float(np.finfo(magnitude.dtype).tiny)  # Denormals get flushed.
    allowed = max(FLOORS[precision] * standard.floor_factor, rtol) * size + (tiniest + standard.slack)
    if standard.atol:
        allowed += standard.atol * max(typical / usual.typical if usual and usual.typical else 1, 1)

    def spread(samples: Sequence[Array], centre: Array, slack: float = 0) -> Array | None:
        moves = [distance(sample, centre) for sample in samples if sample.shape == expected.shape]
        if standard.decides and not standard.extreme:
            moves = _without_flips(moves, magnitude, typical, _JUMPS[precision], slack)
        return _pooled(moves, magnitude, size, jump + slack if standard.extreme else None) if moves else None

    measured = spread(noise.reference, expected)
    if measured is not None:
        # Noise grows with the epsilon. A narrower model still accumulates in float32, hence no margin on top.
        coarser = epsilon(precision) / epsilon(Standard().precision_of(expected.dtype))
        allowed += measured * MARGINS[precision] if coarser == 1 else np.minimum(measured * coarser, jump)
    cap = np.inf if noise.trusted else _OWN_NOISE_CAP * size
    if (own := spread(noise.own, actual)) is not None:
        allowed += np.minimum(own * MARGINS[precision], cap)
    if (approximate := spread(noise.approximate, actual, APPROXIMATION_SLACK)) is not None:
        allowed += np.minimum(approximate * _APPROXIMATION_MARGIN, cap + APPROXIMATION_SLACK)

    np.minimum(allowed, largest, out=allowed)  # An infinite tolerance would excuse a NaN.
    if allowed.max() > _HALF_A_STEP and not standard.extreme:
        counts = _holds_counts(widened(expected), expected.dtype)
        allowed, jump = (np.where(counts, np.minimum(each, _HALF_A_STEP), each) for each in (allowed, jump))
    return Tolerance(allowed, jump, None if measured is None else float(measured.max()))


def _without_flips(moves: list[Array], magnitude: Array, typical: float, share: float, slack: float) -> list[Array]:
    """A value that is small beside most others, or beside its neighbours, may move by much through rounding alone."""

    def steady(scale: Array | float) -> list[Array]:
        flipped = share * (magnitude + scale) + slack
        return [move for move in moves if not (move > flipped).any()]

    kept = steady(typical)
    if len(kept) == len(moves):
        return kept
    return steady(np.maximum(max(typical, common_size(magnitude)), neighbours(magnitude)))


def _pooled(moves: Sequence[Array], magnitude: Array, size: Array, limit: Array | None) -> Array:
    """A few runs say little about one value, so each gets at least the relative noise that its neighbours show."""
    largest: Array = np.maximum.reduce(moves)
    largest[~np.isfinite(largest)] = 0
    if limit is not None:
        largest = np.minimum(largest, limit)
    relative = np.divide(largest, size, out=np.zeros_like(largest), where=size > 0)
    moved = subsample(relative)
    moved = moved[moved > 0] if np.count_nonzero(moved) * 4 > moved.size else moved
    shared = localised(relative, min(float(np.quantile(moved, 0.9)), 1), runs=len(moves))
    pooled: Array = np.maximum(largest, shared * size)
    # Where most zeros move, they are terms that cancelled, and those that stayed were lucky.
    if (zeros := magnitude == 0).any():
        pooled[zeros] = np.maximum(pooled[zeros], np.median(subsample(relative[zeros])) * size[zeros])
    return pooled


def _holds_counts(values: Array, dtype: np.dtype[np.generic]) -> Array:
    """Which elements are indices or counts held as floats, by themselves or as a column beside scores."""
    bits, table = ml_dtypes.finfo(dtype).nmant + 1, values.reshape(-1, values.shape[-1])
    whole_columns = (table == np.rint(table)).all(axis=0)

    def evidence(values: Array) -> int:
        """The number of bits after the point, all zero, in the distinct values."""
        distinct = np.unique(np.abs(subsample(values)))
        return int(np.maximum(bits - np.frexp(distinct[np.isfinite(distinct) & (distinct > 1)])[1], 0).sum())

    if whole_columns.all():
        columns = whole_columns & (evidence(table) >= _EVIDENCE_BITS)
    else:
        columns, needed = np.zeros_like(whole_columns), _EVIDENCE_BITS + 2 * np.log2(table.shape[1])
        for column in np.flatnonzero(whole_columns & table.any(axis=0)):
            columns[column] = evidence(table[:, column]) >= needed
    counts: Array = columns & (np.abs(values) < 2.0**bits)
    return counts
