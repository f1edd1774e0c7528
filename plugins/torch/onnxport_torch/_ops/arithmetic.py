"""Elementwise arithmetic on two or three operands."""

from __future__ import annotations

import math
from collections.abc import Callable

import ml_dtypes
from onnx_ir import DataType

from onnxport import Builder, Value, functions, translates
from onnxport_torch._ops.promotion import Scalar, full_precision, promote, result_dtype, to_result, widen
from onnxport_torch._ops.tables import rows
from onnxport_torch._ops.unary import times_power_of_two


def _scaled_operands(op: Builder, x: Scalar, y: Scalar, alpha: Scalar) -> list[Value]:
    return promote(op, x, y) if alpha == 1 else [widen(op, x), widen(op, y) * widen(op, alpha)]


@translates("aten::add.Tensor", "aten::add.Scalar")
def add(op: Builder, x: Scalar, y: Scalar, alpha: Scalar = 1) -> Value:
    first, second = _scaled_operands(op, x, y, alpha)
    return first | second if first.dtype == DataType.BOOL else to_result(op, first + second)


@translates("aten::sub.Tensor", "aten::sub.Scalar", "aten::subtract")
def subtract(op: Builder, x: Scalar, y: Scalar, alpha: Scalar = 1) -> Value:
    return to_result(op, op.Sub(*_scaled_operands(op, x, y, alpha)))


@translates("aten::rsub")
def subtract_from(op: Builder, x: Scalar, y: Scalar, alpha: Scalar = 1) -> Value:
    return subtract(op, y, x, alpha)


@translates("aten::mul.Tensor", "aten::mul.Scalar", "aten::multiply")
def multiply(op: Builder, x: Scalar, y: Scalar) -> Value:
    first, second = promote(op, x, y)
    return first & second if first.dtype == DataType.BOOL else to_result(op, first * second)


@translates("aten::div", "aten::divide", "aten::true_divide")
def divide(op: Builder, x: Scalar, y: Scalar, *, rounding_mode: str | None = None) -> Value:
    if rounding_mode == "floor":
        return floor_divide(op, x, y)
    quotient = to_result(op, op.Div(*promote(op, x, y)))
    return quotient if rounding_mode is None else functions.trunc(op, quotient)


@translates("aten::floor_divide")
def floor_divide(op: Builder, x: Scalar, y: Scalar) -> Value:
    return to_result(op, functions.floor_divide(op, widen(op, x), widen(op, y)))


@translates("aten::pow.Tensor_Tensor", "aten::pow.Tensor_Scalar", "aten::pow.Scalar", "aten::float_power")
def power(op: Builder, base: Scalar, exponent: Scalar) -> Value:
    if not result_dtype(op).is_floating_point():
        whole = int(exponent) if isinstance(exponent, int) else to_result(op, exponent)
        return functions.integer_power(op, to_result(op, base), whole)
    if exponent == 0.5:
        return op.Sqrt(to_result(op, base))
    if exponent == -0.5:
        return to_result(op, op.Reciprocal(op.Sqrt(widen(op, base))))
    return to_result(op, op.Pow(*promote(op, base, exponent)))


def _times_logarithm(op: Builder, x: Value, logarithm: Value, argument: Value) -> Value:
    return op.Where(op.Equal(x, 0) & ~op.IsNaN(argument), 0, x * logarithm)


def _ignoring_nan(op: Builder, op_type: str, x: Value, y: Value) -> Value:
    if x.dtype.is_floating_point():
        x, y = op.Where(op.IsNaN(x), y, x), op.Where(op.IsNaN(y), x, y)
    return op.emit(op_type, x, y)[0]


def _next_after(op: Builder, x: Value, towards: Value) -> Value:
    limits = ml_dtypes.finfo(x.dtype.numpy())
    start, goal = op.cast(x, DataType.DOUBLE), op.cast(towards, DataType.DOUBLE)
    # Five eighths of the spacing rounds to the neighbour on either side, even at a power of two.
    step = op.Max(op.Abs(start) * (0.625 * float(limits.eps)), float(limits.smallest_subnormal))
    moved = op.Where(op.IsInf(start), op.Sign(start) * float(limits.max), start + step * op.Sign(goal - start))
    return op.Where(op.Equal(x, towards) | op.IsNaN(towards), towards, op.cast(moved, x.dtype))


def _binary(formula: Callable[[Builder, Value, Value], Value], op: Builder, x: Scalar, y: Scalar) -> Value:
    return formula(op, to_result(op, x), to_result(op, y))


def _binary_formula(formula: Callable[[Builder, Value, Value], Value], op: Builder, x: Scalar, y: Scalar) -> Value:
    return to_result(op, formula(op, widen(op, x), widen(op, y)))


BINARY = rows(
    _binary,
    {
        "maximum max.other": lambda op, x, y: op.Max(x, y),
        "minimum min.other": lambda op, x, y: op.Min(x, y),
        "fmax": lambda op, x, y: _ignoring_nan(op, "Max", x, y),
        "fmin": lambda op, x, y: _ignoring_nan(op, "Min", x, y),
        "atan2 arctan2": functions.atan2,
        "copysign": functions.copysign,
        "fmod": functions.fmod,
        "gcd": functions.gcd,
        "heaviside": lambda op, x, y: op.Where(op.Equal(x, 0), y, op.cast(x > 0, x.dtype)),
        "hypot": functions.hypot,
        "lcm": functions.lcm,
        "logaddexp": functions.logaddexp,
        "nextafter": _next_after,
        "remainder": functions.remainder,
    },
)
BINARY_FORMULAS = rows(
    _binary_formula,
    {
        "logaddexp2": lambda op, x, y: functions.logaddexp(op, x * math.log(2), y * math.log(2)) / math.log(2),
        "xlogy special_xlogy": lambda op, x, y: _times_logarithm(op, x, op.Log(y), y),
        "special_xlog1py": lambda op, x, y: _times_logarithm(op, x, functions.log1p(op, y), y),
    },
)


@translates("aten::ldexp.Tensor")
def ldexp(op: Builder, x: Value, exponent: Value) -> Value:
    wide, power = widen(op, x), widen(op, exponent)
    if exponent.dtype.is_floating_point() or not x.dtype.is_floating_point():
        return to_result(op, wide * op.Pow(op.tensor(2, wide.dtype), power))
    return to_result(op, times_power_of_two(op, wide, power))


@translates("aten::addcmul")
@full_precision
def addcmul(op: Builder, x: Value, first: Value, second: Value, *, value: Scalar = 1) -> Value:
    return x + (first if value == 1 else first * widen(op, value)) * second


@translates("aten::addcdiv")
@full_precision
def addcdiv(op: Builder, x: Value, first: Value, second: Value, *, value: Scalar = 1) -> Value:
    return x + (first if value == 1 else first * widen(op, value)) / second


def interpolate(op: Builder, start: Value, end: Value, weight: Value) -> Value:
    """Measured from the nearer end, so that weights of 0 and 1 are exact."""
    distance = end - start
    return op.Where(op.Abs(weight) < 0.5, start + weight * distance, end - distance * (1 - weight))


@translates("aten::lerp")
@full_precision
def lerp(op: Builder, start: Value, end: Value, weight: Scalar) -> Value:
    return interpolate(op, start, end, widen(op, weight))


@translates("aten::clamp", "aten::clip", "aten::clamp_min", "aten::hardtanh")
def clamp(op: Builder, x: Value, low: Scalar | None = None, high: Scalar | None = None) -> Value:
    x = to_result(op, x)
    bounds = [None if bound is None else to_result(op, bound) for bound in (low, high)]
    if not any(isinstance(bound, Value) or (isinstance(bound, float) and math.isnan(bound)) for bound in (low, high)):
        if x.dtype.is_floating_point():  # Clip's own defaults are finite.
            bounds = [bounds[0] or op.tensor(-math.inf, x.dtype), bounds[1] or op.tensor(math.inf, x.dtype)]
        return op.Clip(x, *bounds)
    for op_type, bound in zip(("Max", "Min"), bounds, strict=True):
        if bound is not None:
            (x,) = op.emit(op_type, x, bound)
    return x


@translates("aten::clamp_max")
def clamp_max(op: Builder, x: Value, high: Scalar) -> Value:
    return clamp(op, x, None, high)
