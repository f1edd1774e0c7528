"""Elementwise functions of one tensor."""

from __future__ import annotations

import math
from collections.abc import Callable

import ml_dtypes
import torch
from onnx_ir import DataType

from onnxport import Builder, Value, functions, translates
from onnxport_torch._ops.promotion import Scalar, full_precision, to_result, widen
from onnxport_torch._ops.tables import rows

Formula = Callable[[Builder, Value], Value]


def _angle(op: Builder, x: Value) -> Value:
    """torch's releases differ on whether a negative zero is negative."""
    is_negative = functions.signbit(op, x) if torch.tensor(-0.0).angle() else x < 0
    return op.Where(op.IsNaN(x), x, op.cast(is_negative, x.dtype) * math.pi)


def one_node(op_type: str, op: Builder, x: Scalar) -> Value:
    return op.emit(op_type, to_result(op, x))[0]


def _formula(formula: Formula, op: Builder, x: Scalar) -> Value:
    return to_result(op, formula(op, widen(op, x)))


def _rounding(formula: Formula, op: Builder, x: Value) -> Value:
    return formula(op, x) if x.dtype.is_floating_point() else x


def _float_test(formula: Formula, op: Builder, x: Value) -> Value:
    return formula(op, x) if x.dtype.is_floating_point() else op.full(x.dims, False, DataType.BOOL)


ONE_NODE = rows(
    one_node,
    {
        "acos arccos": "Acos",
        "acosh arccosh": "Acosh",
        "asin arcsin": "Asin",
        "asinh arcsinh": "Asinh",
        "atan arctan": "Atan",
        "atanh arctanh": "Atanh",
        "cos": "Cos",
        "cosh": "Cosh",
        "erf special_erf": "Erf",
        "exp": "Exp",
        "log": "Log",
        "reciprocal": "Reciprocal",
        "sigmoid special_expit": "Sigmoid",
        "sin": "Sin",
        "sinh": "Sinh",
        "sqrt": "Sqrt",
        "tan": "Tan",
        "tanh": "Tanh",
    },
)
FORMULAS = rows(
    _formula,
    {
        "deg2rad": lambda op, x: x * (math.pi / 180),
        "rad2deg": lambda op, x: x * (180 / math.pi),
        "digamma special_digamma special_psi": functions.digamma,
        "erfinv special_erfinv": functions.erfinv,
        "exp2 special_exp2": lambda op, x: op.Pow(op.tensor(2, x.dtype), x),
        "expm1 special_expm1": functions.expm1,
        "frac": lambda op, x: x - functions.trunc(op, x),
        "lgamma special_gammaln": functions.lgamma,
        "log10": lambda op, x: functions.log_base(op, x, 10),
        "log1p special_log1p": functions.log1p,
        "log2": lambda op, x: functions.log_base(op, x, 2),
        "rsqrt": lambda op, x: op.Reciprocal(op.Sqrt(x)),
        "sinc special_sinc": lambda op, x: op.Where(op.Equal(x, 0), 1, op.Sin(x * math.pi) / (x * math.pi)),
        "square": lambda op, x: x * x,
        "angle": _angle,
    },
)
ROUNDINGS = rows(
    _rounding,
    {"ceil": lambda op, x: op.Ceil(x), "floor": lambda op, x: op.Floor(x), "trunc fix": functions.trunc},
)
FLOAT_TESTS = rows(
    _float_test,
    {
        "isnan": lambda op, x: op.IsNaN(x),
        "isinf": lambda op, x: op.IsInf(x),
        "isposinf": lambda op, x: op.IsInf(x, detect_negative=0),
        "isneginf": lambda op, x: op.IsInf(x, detect_positive=0),
    },
)


@translates("aten::isfinite")
def isfinite(op: Builder, x: Value) -> Value:
    return functions.is_finite(op, x)


@translates("aten::signbit")
def signbit(op: Builder, x: Value) -> Value:
    return functions.signbit(op, x)


@translates("aten::abs", "aten::absolute")
def absolute(op: Builder, x: Value) -> Value:
    return op.Abs(x)


@translates("aten::neg", "aten::negative", "aten::_neg_view")
def negative(op: Builder, x: Value) -> Value:
    return -x


@translates("aten::sign", "aten::sgn")
def sign(op: Builder, x: Value) -> Value:
    if x.dtype.is_floating_point():
        return op.Where(op.IsNaN(x), 0, op.Sign(x))
    return x if x.dtype == DataType.BOOL else op.Sign(x)


@translates("aten::round", "aten::special_round")
def round_(op: Builder, x: Value, *, decimals: int = 0) -> Value:
    if not x.dtype.is_floating_point():
        return x
    if decimals == 0:
        return op.Round(x)
    x, power = widen(op, x), 10.0 ** abs(decimals)
    return to_result(op, op.Round(x * power) / power if decimals > 0 else op.Round(x / power) * power)


@translates("aten::logit", "aten::special_logit")
@full_precision
def logit(op: Builder, x: Value, eps: float | None = None) -> Value:
    if eps is not None and eps >= 0:
        low = op.tensor(eps, x.dtype)
        x = op.Where(x < low, low, op.Min(x, 1 - low))
    return op.Log(x / (1 - x))


@translates("aten::nan_to_num")
def nan_to_num(
    op: Builder, x: Value, nan: float | None = None, posinf: float | None = None, neginf: float | None = None
) -> Value:
    if not x.dtype.is_floating_point():
        return x
    largest = float(ml_dtypes.finfo(x.dtype.numpy()).max)
    result = op.Where(op.IsNaN(x), 0 if nan is None else nan, x)
    result = op.Where(op.IsInf(x, detect_negative=0), largest if posinf is None else posinf, result)
    return op.Where(op.IsInf(x, detect_positive=0), -largest if neginf is None else neginf, result)


@translates("aten::frexp.Tensor")
def frexp(op: Builder, x: Value) -> tuple[Value, Value]:
    wide = op.cast(x, DataType.DOUBLE)
    ordinary = functions.is_finite(op, wide) & ~op.Equal(wide, 0)
    # The logarithm may be off by one next to a power of two, which the mantissa then shows.
    guess = op.Where(ordinary, op.Round(functions.log_base(op, op.Abs(wide), 2)), 0)
    scaled = times_power_of_two(op, wide, -guess)
    too_large = op.cast(ordinary & (op.Abs(scaled) >= 1), DataType.DOUBLE)
    return to_result(op, scaled / (too_large + 1)), to_result(op, guess + too_large, 1)


def times_power_of_two(op: Builder, x: Value, exponent: Value) -> Value:
    """In two steps, since the power alone may overflow where the product does not."""
    two, half = op.tensor(2, x.dtype), op.Floor(exponent * 0.5)
    return x * op.Pow(two, half) * op.Pow(two, exponent - half)
