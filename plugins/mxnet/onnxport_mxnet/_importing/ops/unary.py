"""Elementwise functions of one tensor."""

from __future__ import annotations

import math

from onnx_ir import DataType

from onnxport import Builder, UnsupportedError, Value
from onnxport_mxnet._importing.nodes import (
    Translate,
    as_number,
    computes,
    constant,
    converted,
    filled,
    is_float,
    layer,
    only_if,
    reshaped,
    shape_of,
    takes_as_given,
)

_SAME_NAME = "Ceil Cos Cosh Erf Exp Expm1 Floor Log Log1p Reciprocal Sigmoid Sign Sin Sinh Softsign Sqrt Tan Tanh"
_ONE_TO_ONE = {
    **{name: name.lower() for name in _SAME_NAME.split()},
    **{f"A{name}": f"arc{name}" for name in ("cos", "cosh", "sin", "sinh", "tan", "tanh")},
    "Neg": "negative",
    "Not": "logical_not",
    "Relu": "relu",
}


def _one_to_one(name: str) -> Translate:
    return lambda op, x: layer(op, name, [x])


for _onnx_name, _mxnet_name in _ONE_TO_ONE.items():
    computes(_onnx_name)(_one_to_one(_mxnet_name))


@takes_as_given("Cast", ignores=["saturate", "round_mode"])
def cast(op: Builder, x: Value, *, to: DataType) -> Value:
    """The ignored attributes only concern 8-bit floats."""
    if x.dtype == DataType.FLOAT16 != to:
        x = converted(op, x, DataType.FLOAT)
    return converted(op, x, to)


@computes("Abs")
def absolute(op: Builder, x: Value) -> Value:
    """MXNet's `abs` takes integers through float32."""
    return layer(op, "abs", [x]) if is_float(x) else op.Max(x, -x)


@computes("Round")
def round_half_to_even(op: Builder, x: Value) -> Value:
    nearest = layer(op, "round", [x])
    return op.Where(op.Equal(op.Abs(nearest - x), 0.5), layer(op, "round", [x * 0.5]) * 2, nearest)


@computes("IsNaN")
def is_nan(op: Builder, x: Value) -> Value:
    return layer(op, "_not_equal", [x, x])


@computes("IsInf")
def is_infinite(op: Builder, x: Value, *, detect_negative: bool = True, detect_positive: bool = True) -> Value:
    if detect_negative and detect_positive:
        return op.Equal(op.Abs(x), math.inf)
    return op.Equal(x, math.inf if detect_positive else -math.inf if detect_negative else math.nan)


@computes("Clip")
def clip(op: Builder, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    least, most = as_number(low), as_number(high)
    if least is not None and most is not None and least <= most:
        return layer(op, "clip", [x], a_min=least, a_max=most)
    x = x if low is None else op.Max(x, reshaped(op, low, ()))
    return x if high is None else op.Min(x, reshaped(op, high, ()))


@computes("Softplus")
def softplus(op: Builder, x: Value) -> Value:
    """oneDNN's `softrelu` is off by a hundredth at -10."""
    return op.Relu(x) + layer(op, "log1p", [op.Exp(-op.Abs(x))])


@computes("LeakyRelu")
def leaky_relu(op: Builder, x: Value, *, alpha: float = 0.01) -> Value:
    return layer(op, "LeakyReLU", [x], act_type="leaky", slope=alpha)


@computes("Elu")
def elu(op: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return layer(op, "LeakyReLU", [x], act_type="elu", slope=alpha)


@computes("PRelu")
def prelu(op: Builder, x: Value, slope: Value) -> Value:
    only_if(is_float(x) and x.rank > 1)
    per_channel = (1, x.dims[1], *[1] * (x.rank - 2))
    only_if((1,) * (x.rank - slope.rank) + shape_of(slope) == per_channel)
    return layer(op, "LeakyReLU", [x, op.reshape(slope, [-1])], act_type="prelu")


@computes("HardSigmoid")
def hard_sigmoid(op: Builder, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return layer(op, "hard_sigmoid", [x], alpha=alpha, beta=beta)


@computes("Shrink")
def shrink(op: Builder, x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    """Its function body would round the attributes for integers."""
    x = x if is_float(x) else op.cast(x, DataType.DOUBLE)
    return op.Where(x < -lambd, x + bias, op.Where(x > lambd, x - bias, 0))


@computes("Dropout", ignores=["seed"])
def dropout(op: Builder, x: Value, ratio: Value | None = None, training: Value | None = None) -> list[Value]:
    if training is not None and constant(training).item() and (ratio is None or constant(ratio).item()):
        raise UnsupportedError("it is in training mode, where MXNet would draw other random numbers")
    return [x, filled(op, shape_of(x), 1, DataType.INT32)]
