"""Elementwise functions of one tensor, casts and copies."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from onnx_ir import DataType

from onnxport import Builder, UnsupportedError, Value, functions, translates
from onnxport.plugin import Translator
from onnxport_mxnet._ops._arithmetic import node
from onnxport_mxnet._ops._tensors import is_float, is_mxnet_2, truth

Function = Callable[[Builder, Value], Value]

_AMP_DTYPES = (DataType.FLOAT, DataType.FLOAT16, DataType.BFLOAT16)


def _rint(op: Builder, x: Value) -> Value:
    """Unlike C's `rint`, MXNet's rounds every tie down."""
    below, above = op.Floor(x), op.Ceil(x)
    return op.Where(x - below <= above - x, below, above)


def _square(op: Builder, x: Value) -> Value:
    # MXNet squares integers as floats, which rounds large ones.
    wide = op.cast(x, DataType.FLOAT) if x.dtype in (DataType.INT32, DataType.INT64) else x
    return op.cast(wide * wide, x.dtype)


def _sign(op: Builder, x: Value) -> Value:
    return op.Where(op.IsNaN(x), 0, op.Sign(x)) if is_float(x) else op.Sign(x)


def _gamma(op: Builder, x: Value) -> Value:
    # Rounding in float64 leaves factorials just under the whole numbers that an integer result must not miss.
    result = functions.gamma(op, x)
    return op.Where(op.Equal(op.Floor(x), x), op.Round(result), result)


def _digamma(op: Builder, x: Value) -> Value:
    """At a pole MXNet gives the largest float64, which is infinite in any other dtype."""
    return op.Where((x <= 0) & op.Equal(op.Floor(x), x), np.finfo(np.float64).max, functions.digamma(op, x))


# Functions of real numbers. MXNet computes those of integers in floating point.
_REAL: dict[str, Function] = {
    **{name: node(name.title()) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "exp", "log", "sqrt")},
    **{f"arc{name}": node(f"A{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "expm1": functions.expm1,
    "log1p": functions.log1p,
    "log2": lambda op, x: functions.log_base(op, x, 2),
    "log10": lambda op, x: functions.log_base(op, x, 10),
    "cbrt": functions.cbrt,
    "degrees": lambda op, x: x * (180 / math.pi),
    "radians": lambda op, x: x * (math.pi / 180),
}
_ROUNDING: dict[str, Function] = {
    "ceil": node("Ceil"),
    "floor": node("Floor"),
    "rint": _rint,
    "trunc": functions.trunc,
    "fix": functions.trunc,
}
# These keep the dtype under all their names.
_OTHER_REAL: dict[tuple[str, ...], Function] = {
    ("sigmoid", "_npx_sigmoid"): node("Sigmoid"),
    ("softsign",): node("Softsign"),
    ("log_sigmoid",): lambda op, x: -op.Softplus(-x),
    ("mish",): node("Mish"),
    ("reciprocal", "_npi_reciprocal"): node("Reciprocal"),
    ("rsqrt",): lambda op, x: op.Reciprocal(op.Sqrt(x)),
    ("rcbrt",): lambda op, x: op.Reciprocal(functions.cbrt(op, x)),
    ("erf",): node("Erf"),
    ("erfinv",): functions.erfinv,
    ("gamma",): _gamma,
    ("gammaln",): functions.lgamma,
    ("digamma",): _digamma,
}
_ANY_DTYPE: dict[tuple[str, ...], Function] = {
    ("abs", "_npi_absolute"): node("Abs"),
    ("negative", "_npi_negative"): node("Neg"),
    ("relu", "_npx_relu"): node("Relu"),
    ("square", "_npi_square"): _square,
    ("sign", "_npi_sign", "_contrib_sign_ste"): _sign,
    ("round", "_contrib_round_ste"): functions.round_half_away,
    ("logical_not",): lambda op, x: op.cast(~truth(op, x), x.dtype),
    ("_npi_logical_not",): lambda op, x: ~truth(op, x),
    ("_npi_bitwise_not",): lambda op, x: ~x if x.dtype == DataType.BOOL else op.BitwiseNot(x),
    ("_npi_isfinite",): functions.is_finite,
    ("_copy", "_copyto", "_np_copy", "_npi_copy", "BlockGrad", "make_loss"): lambda op, x: x,
}
_FLOAT_TESTS: dict[str, Function] = {
    "_npi_isnan": node("IsNaN"),
    "_npi_isinf": node("IsInf"),
    "_npi_isposinf": lambda op, x: op.IsInf(x, detect_negative=0),
    "_npi_isneginf": lambda op, x: op.IsInf(x, detect_positive=0),
}


def _keeping_dtype(function: Function) -> Function:
    return lambda op, x: op.cast(function(op, x if is_float(x) else op.cast(x, DataType.DOUBLE)), x.dtype)


def _skipping_integers(function: Function) -> Function:
    return lambda op, x: function(op, x) if is_float(x) else x


def _giving_floats(legacy: Function) -> Function:
    """Since MXNet 2, numpy's functions turn integers into floats."""

    def translate(op: Builder, x: Value) -> Value:
        if is_mxnet_2(op) and not is_float(x):
            x = op.cast(x, DataType.FLOAT if x.dtype in (DataType.INT32, DataType.INT64) else DataType.FLOAT16)
        return legacy(op, x)

    return translate


def _false_for_integers(test: Function) -> Function:
    return lambda op, x: test(op, x) if is_float(x) else op.full(x.dims, False, DataType.BOOL)


def _row(names: tuple[str, ...], function: Function) -> Translator:
    return Translator(names, lambda op, x: function(op, x))


_WITH_NUMPY_TWIN = {name: _keeping_dtype(function) for name, function in _REAL.items()} | {
    name: _skipping_integers(function) for name, function in _ROUNDING.items()
}
TRANSLATORS = [
    *(_row((name,), function) for name, function in _WITH_NUMPY_TWIN.items()),
    *(_row((f"_npi_{name}",), _giving_floats(function)) for name, function in _WITH_NUMPY_TWIN.items()),
    *(_row(names, _keeping_dtype(function)) for names, function in _OTHER_REAL.items()),
    *(_row(names, function) for names, function in _ANY_DTYPE.items()),
    *(_row((name,), _false_for_integers(test)) for name, test in _FLOAT_TESTS.items()),
]


@translates("cast_storage", ignores=["stype"])
def cast_storage(op: Builder, x: Value) -> Value:
    return x


@translates("_identity_with_attr_like_rhs")
def first_of_two(op: Builder, x: Value, _like: Value) -> Value:
    return x


@translates("Cast")
def cast(op: Builder, x: Value, *, dtype: DataType) -> Value:
    return op.cast(x, dtype)


@translates("amp_cast")
def amp_cast(op: Builder, x: Value, *, dtype: DataType) -> Value:
    if x.dtype not in _AMP_DTYPES:
        return x
    if not dtype.is_floating_point():
        raise UnsupportedError(f"MXNet's builds disagree on how it rounds to {dtype}; use Cast")
    return op.cast(x, dtype)


@translates("amp_multicast", ignores=["num_outputs"])
def amp_multicast(op: Builder, *values: Value, cast_narrow: bool = False) -> list[Value]:
    dtypes = [value.dtype for value in values]
    if cast_narrow:
        common = next((dtype for dtype in reversed(dtypes) if dtype in _AMP_DTYPES[1:]), DataType.FLOAT)
    else:
        common = DataType.FLOAT if DataType.FLOAT in dtypes else dtypes[0]
    return [amp_cast(op, value, dtype=common) for value in values]


@translates("clip")
def clip(op: Builder, x: Value, *, a_min: float, a_max: float) -> Value:
    with np.errstate(over="ignore"):
        bounds = [float(np.float32(bound)) for bound in (a_min, a_max)]
    if not is_float(x):
        bounds = [int(min(max(bound, x.dtype.min), x.dtype.max)) for bound in bounds]
    low, high = (op.tensor(bound, x.dtype) for bound in bounds)
    return op.Clip(x, low, high) if a_min <= a_max else op.Where(x > high, high, op.Max(x, low))


@translates("hard_sigmoid")
def hard_sigmoid(op: Builder, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return op.Clip(x * alpha + beta, 0, 1) if x.dtype == DataType.DOUBLE else op.HardSigmoid(x, alpha=alpha, beta=beta)


@translates("smooth_l1")
def smooth_l1(op: Builder, x: Value, *, scalar: float = 1.0) -> Value:
    real = x if is_float(x) else op.cast(x, DataType.FLOAT)
    sharpness = (scalar if is_float(x) else int(scalar)) ** 2
    knee, magnitude = 1 / sharpness if sharpness else math.inf, op.Abs(real)
    return op.cast(op.Where(magnitude > knee, magnitude - knee / 2, real * real * (sharpness / 2)), x.dtype)


@translates("_npi_around")
def around(op: Builder, x: Value, *, decimals: int = 0) -> Value:
    """MXNet moves the point one digit at a time, in the dtype of `x`, and that decides the ties."""
    if not is_float(x) and decimals >= 0:
        return x
    # Beyond this many digits, every float64 has become zero or infinite.
    digits = range(min(abs(decimals), 640))
    for _ in digits:
        x = x * 10 if decimals > 0 else x / 10
    x = op.Round(x) if is_float(x) else x
    for _ in digits:
        x = x / 10 if decimals > 0 else x * 10
    return x


@translates("_npi_nan_to_num", ignores=["copy"])
def nan_to_num(
    op: Builder, x: Value, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Value:
    if not is_float(x):
        return x
    x = op.Where(op.IsNaN(x), nan, x)
    x = op.Where(op.Equal(x, math.inf), float(x.dtype.max) if posinf is None else posinf, x)
    return op.Where(op.Equal(x, -math.inf), float(x.dtype.min) if neginf is None else neginf, x)
