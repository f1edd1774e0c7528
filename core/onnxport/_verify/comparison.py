"""Decides whether two arrays differ by more than rounding explains."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from onnxport._model.arrays import Array
from onnxport._report.report import OutputResult
from onnxport._verify.draws import is_float

# What kernels differ by even on a well-conditioned op, relative to the values. ONNX stores attributes such as an
# epsilon in float32, which bounds float64 too.
_FLOORS = {"float64": 2.0**-23, "float32": 2.0**-17, "float16": 2.0**-8, "bfloat16": 2.0**-5}
# An error may be this many times the measured noise. Narrow floats leave less room before faults would hide.
_MARGINS = {"float64": 10, "float32": 10, "float16": 4, "bfloat16": 4}
# A relative move this large, after a nudge by an ulp, is a decision that flipped and not rounding.
_JUMPS = {"float64": 1e-4, "float32": 1e-2, "float16": 0.25, "bfloat16": 0.5}
# The most, relative to the values, that the ONNX model's own unsteadiness may add to its tolerance.
_OWN_NOISE_CAP = 2.0**-12
_SAMPLE = 1 << 16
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
    saturates: bool = False
    """Whether the model has sigmoids or the like, which runtimes get right only to an absolute epsilon."""
    decides: bool = False
    """Whether the model has thresholds or rankings, whose results can jump."""
    floor_factor: float = 1
    cancels: bool = False
    """Whether the outputs are gradients: sums whose terms cancel, so that small ones carry the errors of large ones."""

    @property
    def is_fixed(self) -> bool:
        return self.rtol is not None or self.atol is not None


@dataclass(frozen=True)
class Noise:
    """The same output, computed again with nothing changed but rounding."""

    reference: Sequence[Array] = ()
    own: Sequence[Array] = ()
    """From the ONNX model."""
    shaken: Sequence[Array] = ()
    """From the reference after larger nudges; they only show which decisions are close."""


def _subsample(values: Array) -> Array:
    return values if values.size <= _SAMPLE else values[np.random.default_rng(0).integers(0, values.size, _SAMPLE)]


def _telling(values: Array) -> Array:
    kept: Array = values[np.isfinite(values) & (values != 0)]
    return kept


def typical_size(values: Array) -> float:
    """The median of the distinct magnitudes, so that a fill value such as -1e9 counts once."""
    sample = _telling(_subsample(values))
    if sample.size < _SAMPLE // 2 < values.size:  # Mostly zeros, so a sample may miss the rest.
        sample = _subsample(_telling(values))
    magnitudes = np.unique(np.abs(sample))
    if magnitudes.size == 1 and sample.size > 1 and not values.all():
        return min(float(magnitudes[0]), 1)  # A mask: its fill value says nothing of how exact its zeros are.
    return float(magnitudes[(len(magnitudes) - 1) // 2]) if magnitudes.size else 0.0


def _flat(array: Array) -> Array:
    return array.astype(np.float64).ravel()


def _distance(first: Array, second: Array) -> Array:
    """Zero where both hold the same infinity or NaN, and infinite where only one does."""
    with np.errstate(all="ignore"):
        distance: Array = first - second
    np.abs(distance, out=distance)
    odd = ~np.isfinite(distance)
    if odd.any():
        same = (first[odd] == second[odd]) | (np.isnan(first[odd]) & np.isnan(second[odd]))
        distance[odd] = np.where(same, 0, np.inf)
    return distance


def relative_error(actual: Array, expected: Array) -> float | None:
    """The largest error relative to the values, or None if shapes, NaNs or infinities differ."""
    if actual.shape != expected.shape:
        return None
    want = _flat(expected)
    size = np.where(np.isfinite(want), np.abs(want), 0) + (typical_size(want) or 1)
    error = float(np.max(_distance(_flat(actual), want) / size, initial=0))
    return error if np.isfinite(error) else None


def compare(name: str, actual: Array, expected: Array, standard: Standard, noise: Noise = Noise()) -> OutputResult:
    if actual.dtype != expected.dtype:
        return OutputResult(name, f"its dtype is {actual.dtype}, expected {expected.dtype}")
    if actual.shape != expected.shape:
        return OutputResult(name, f"its shape is {actual.shape}, expected {expected.shape}")
    if expected.size == 0:
        return OutputResult(name, weak="is empty")
    got, want = _flat(actual), _flat(expected)
    if is_float(expected.dtype):
        error = _distance(got, want)
        with np.errstate(over="ignore"):
            tolerance, measured, jump = _tolerance(got, want, expected, standard, noise)
        np.minimum(tolerance, np.finfo(np.float64).max, out=tolerance)  # An infinite one would excuse a NaN.
        if not standard.is_fixed and tolerance.max() > _HALF_A_STEP:
            counts = _holds_counts(want.reshape(-1, expected.shape[-1] if expected.ndim else 1), expected.dtype).ravel()
            tolerance, jump = (np.where(counts, np.minimum(each, _HALF_A_STEP), each) for each in (tolerance, jump))
    else:
        # float64 cannot tell large integers apart.
        error = np.where((actual != expected).ravel(), np.maximum(np.abs(got - want), 1), 0)
        tolerance, measured, jump = np.zeros_like(want), None, np.full_like(want, 0.5)
    wrong = error > tolerance
    # One value can show that a check is not weak, so a sample usually settles it.
    floating = is_float(expected.dtype)
    weak = _weakness(_subsample(want), _subsample(tolerance), floating) and _weakness(want, tolerance, floating)
    result = OutputResult(name, noise=measured, weak=weak)

    if wrong.any() and standard.decides and not standard.is_fixed:
        tied = np.zeros_like(wrong)
        for other in (_flat(each) for each in (*noise.reference, *noise.shaken) if each.shape == expected.shape):
            tied |= wrong & (_distance(other, want) > jump) & (_distance(got, other) <= np.minimum(tolerance * 8, jump))
        if tied.any() and np.array_equal(tied, wrong):
            ties = f"{tied.sum()} of {tied.size} values are ones that the reference also gives after a tiny nudge"
            result, error, wrong = dataclasses.replace(result, ties=ties), np.where(tied, 0, error), wrong & ~tied

    with np.errstate(all="ignore"):
        used = np.divide(error, tolerance, out=np.zeros_like(error), where=error > 0)
    worst = int(np.argmax(used))
    result = dataclasses.replace(result, max_error=float(error.max()), tolerance_used=float(used[worst]))
    if not wrong.any():
        return result
    where = [int(index) for index in np.unravel_index(worst, expected.shape)]
    values = f"{actual.flat[worst]!s}, expected {expected.flat[worst]!s}"
    allowed = f" +/- {tolerance[worst]:.2g}" if tolerance[worst] and np.isfinite(error[worst]) else ""
    problem = f"{wrong.sum()} of {wrong.size} values differ; the worst, at {where}, is {values}{allowed}"
    return dataclasses.replace(result, problem=problem)


def _tolerance(
    got: Array, want: Array, expected: Array, standard: Standard, noise: Noise
) -> tuple[Array, float | None, Array]:
    """Each element's tolerance, the measured noise, and how far each element must move to count as a jump."""
    magnitude, typical = np.abs(want), typical_size(want)
    magnitude[~np.isfinite(want)] = 0
    size = magnitude + typical
    if standard.cancels:
        size += np.linalg.norm(magnitude) / np.sqrt(magnitude.size)
    own_type = expected.dtype.name if expected.dtype.name in _FLOORS else "bfloat16"
    precision = max(own_type, standard.precision or own_type, key=_FLOORS.__getitem__)
    jump = _JUMPS[precision] * size
    if standard.is_fixed:
        rtol = standard.rtol or 0
        return rtol * magnitude + (rtol * typical if standard.atol is None else standard.atol), None, jump

    limits = ml_dtypes.finfo(np.dtype(precision))
    tolerance = _FLOORS[precision] * standard.floor_factor * size + 4 * float(limits.smallest_subnormal)
    tolerance += float(np.finfo(np.float64 if precision == "float64" else np.float32).tiny)  # Denormals get flushed.
    if standard.saturates and precision != "float64":
        tolerance += 4 * float(np.finfo(np.float32).eps)

    def spread(samples: Sequence[Array], centre: Array) -> Array | None:
        largest = None
        for move in (_distance(_flat(sample), centre) for sample in samples if sample.shape == expected.shape):
            if not (standard.decides and (move > jump).any()):
                move[~np.isfinite(move)] = 0
                largest = move if largest is None else np.maximum(largest, move, out=largest)
        return None if largest is None else _pooled(largest, magnitude)

    measured, most = spread(noise.reference, want), None
    if measured is not None:
        # Noise grows with the epsilon. A narrower model still accumulates in float32, hence no margin on top.
        coarser = float(limits.eps) / float(ml_dtypes.finfo(np.dtype(own_type)).eps)
        most, measured = float(measured.max()), measured * max(_MARGINS[precision], coarser)
        tolerance += measured if coarser == 1 else np.minimum(measured, jump)
    del measured  # An output may be large.
    if (own := spread(noise.own, got)) is not None:
        tolerance += np.minimum(own * _MARGINS[precision], _OWN_NOISE_CAP * size)
    return tolerance, most, jump


def _holds_counts(table: Array, dtype: np.dtype[np.generic]) -> Array:
    """Which elements are indices or counts held as floats, by themselves or as a column beside scores."""
    bits = ml_dtypes.finfo(dtype).nmant + 1
    whole_columns = (table == np.rint(table)).all(axis=0)

    def evidence(values: Array) -> int:
        """The number of bits after the point, all zero, in the distinct values."""
        distinct = np.unique(np.abs(_subsample(values.ravel())))
        return int(np.maximum(bits - np.frexp(distinct[np.isfinite(distinct) & (distinct > 1)])[1], 0).sum())

    if whole_columns.all():
        columns = whole_columns & (evidence(table) >= _EVIDENCE_BITS)
    else:
        columns, needed = np.zeros_like(whole_columns), _EVIDENCE_BITS + 2 * np.log2(table.shape[1])
        for column in np.flatnonzero(whole_columns & table.any(axis=0)):
            columns[column] = evidence(table[:, column]) >= needed
    counts: Array = columns & (np.abs(table) < 2.0**bits)
    return counts


def _pooled(moves: Array, magnitude: Array) -> Array:
    """A few runs say little about one element, so each gets at least what its peers show: a constant part, taken
    from the smaller half of the values, and a proportional part, taken from the larger half."""
    chosen = _subsample(np.flatnonzero(magnitude))
    if chosen.size < 2:
        return moves
    small, large = np.array_split(chosen[np.argsort(magnitude[chosen])], 2)
    with np.errstate(over="ignore"):
        absolute = np.quantile(moves[small], 0.9)
        relative = np.quantile(np.minimum(moves[large] / magnitude[large], 1), 0.9)
    np.maximum(moves, absolute, out=moves)
    pooled: Array = np.maximum(moves, relative * magnitude, out=moves)
    return pooled


def _weakness(want: Array, tolerance: Array, floating: bool) -> str | None:
    finite = np.isfinite(want)
    if not finite.any():
        return "is all NaN or infinite"
    values, tolerance = want[finite], tolerance[finite]
    if want.size > 1 and finite.all() and values.min() == values.max():
        return f"is {values[0]:g} everywhere"
    if not floating:
        return None
    if np.all(np.minimum(np.abs(values), np.abs(np.abs(values) - 1)) <= tolerance):
        return "is saturated at 0 or 1"
    if np.all(tolerance >= np.abs(values) / 4):
        return "is drowned in its own rounding noise"
    return None
