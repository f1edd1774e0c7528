"""Elementwise functions of floats that ONNX has no operator for. Two operands have one dtype, and broadcast."""

from __future__ import annotations

import math

from onnx_ir import DataType

from onnxport._translate.building.builder import Builder
from onnxport._translate.building.value import Value
from onnxport.functions._precision import at_least


def broadcast(op: Builder, first: Value, second: Value) -> list[Value]:
    """Both in their common shape, which a loop's state must have from the start."""
    dims = op.Equal(first, second).dims
    return [op.declare(op.Expand(each, dims), dims) for each in (first, second)]


def is_finite(op: Builder, x: Value) -> Value:
    return op.Abs(x) < math.inf if x.dtype.is_floating_point() else op.full(x.dims, True, DataType.BOOL)


def trunc(op: Builder, x: Value) -> Value:
    """Rounds towards zero."""
    return op.Floor(op.Abs(x)) * op.Sign(x) if x.dtype.is_floating_point() else x


def round_half_away(op: Builder, x: Value) -> Value:
    """Rounds as C's `round` does: ties go away from zero, where ONNX's go to the even neighbour."""
    if not x.dtype.is_floating_point():
        return x
    magnitude = op.Abs(x)
    whole = op.Floor(magnitude)
    return (whole + op.cast(magnitude - whole >= 0.5, x.dtype)) * op.Sign(x)


@at_least(DataType.FLOAT)
def expm1(op: Builder, x: Value) -> Value:
    """exp(x) - 1, by an identity that subtracts nothing and so stays accurate near zero."""
    return op.Tanh(x * 0.5) * (op.Exp(x) + 1)


@at_least(DataType.FLOAT)
def log1p(op: Builder, x: Value) -> Value:
    """log(1 + x), corrected for what the sum rounds off."""
    total = x + 1
    kept, logarithm = total - 1, op.Log(total)
    return op.Where(op.Equal(kept, x), logarithm, op.Where(op.Equal(kept, 0), x, logarithm * (x / kept)))


@at_least(DataType.DOUBLE)
def log_base(op: Builder, x: Value, base: float) -> Value:
    """The logarithm to `base`. Rounding from float64 makes it exact at powers of the base, where `floor` would tell."""
    return op.Log(x) / math.log(base)


@at_least(DataType.FLOAT)
def logaddexp(op: Builder, x: Value, y: Value) -> Value:
    """log(exp(x) + exp(y)) without overflow."""
    distance = op.Where(op.Equal(x, y), 0, op.Abs(x - y))
    return op.Max(x, y) + log1p(op, op.Exp(-distance))


@at_least(DataType.DOUBLE)
def cbrt(op: Builder, x: Value) -> Value:
    return op.Pow(op.Abs(x), op.tensor(1 / 3, x.dtype)) * op.Sign(x)


def signbit(op: Builder, x: Value) -> Value:
    """Whether `x` is negative or -0. The sign of a NaN reads as positive."""
    return x + op.Reciprocal(x) < 0 if x.dtype.is_floating_point() else x < 0


def copysign(op: Builder, x: Value, y: Value) -> Value:
    """The magnitude of `x` with the sign of `y`."""
    return op.Abs(x) * (1 - op.cast(signbit(op, y), x.dtype) * 2)


@at_least(DataType.FLOAT)
def hypot(op: Builder, x: Value, y: Value) -> Value:
    """sqrt(x² + y²) without overflow."""
    x, y = op.Abs(x), op.Abs(y)
    larger = op.Max(x, y)
    ratio = op.Where(op.Equal(x, y), 1, op.Min(x, y) / larger)
    return op.Where(op.IsInf(x) | op.IsInf(y), math.inf, larger * op.Sqrt(ratio * ratio + 1))


@at_least(DataType.FLOAT)
def atan2(op: Builder, y: Value, x: Value) -> Value:
    """The angle of the point (x, y), with C's results for zeros and infinities."""
    height, width = op.Abs(y), op.Abs(x)
    slope = op.Where(op.Equal(height, width), op.Sign(height), height / width)
    angle = op.Atan(slope)
    return copysign(op, op.Where(signbit(op, x), math.pi - angle, angle), y)
