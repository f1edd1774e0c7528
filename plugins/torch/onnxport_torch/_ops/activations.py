"""Activation functions."""

from __future__ import annotations

from onnxport import Builder, Value, functions, translates
from onnxport_torch._ops.axes import along
from onnxport_torch._ops.promotion import Scalar, fixed, full_precision, to_result, widen
from onnxport_torch._ops.sampling import uniform
from onnxport_torch._ops.tables import rows
from onnxport_torch._ops.unary import one_node

ONE_NODE = rows(one_node, {"relu": "Relu", "selu": "Selu", "mish": "Mish", "hardswish": "HardSwish"})


@translates("aten::relu6")
def relu6(op: Builder, x: Value) -> Value:
    return op.Clip(x, 0, 6)


@translates("aten::leaky_relu")
def leaky_relu(op: Builder, x: Value, negative_slope: Scalar = 0.01) -> Value:
    if isinstance(negative_slope, int | float):
        return op.LeakyRelu(x, alpha=float(negative_slope))
    return op.PRelu(x, to_result(op, negative_slope))


@translates("aten::rrelu")
def rrelu(op: Builder, x: Value, lower: Scalar, upper: Scalar, training: bool, _generator: object = None) -> Value:
    if training:
        return op.Where(x > 0, x, x * uniform(op, x, fixed(lower, "its slope"), fixed(upper, "its slope")))
    if isinstance(lower, int | float) and isinstance(upper, int | float):
        return leaky_relu(op, x, (lower + upper) / 2)
    return leaky_relu(op, x, (widen(op, lower) + widen(op, upper)) / 2)


@translates("aten::prelu")
def prelu(op: Builder, x: Value, weight: Value) -> Value:
    slope = along(op, weight, 1, x.rank) if x.rank > 1 and weight.rank else op.reshape(weight, [])
    return op.PRelu(x, to_result(op, slope))


@translates("aten::elu")
def elu(op: Builder, x: Value, alpha: Scalar = 1, scale: Scalar = 1, input_scale: Scalar = 1) -> Value:
    if input_scale == 1 and isinstance(alpha, int | float):
        result = op.Elu(x, alpha=float(alpha))
    else:
        result = op.Where(x > 0, x, functions.expm1(op, x * to_result(op, input_scale)) * to_result(op, alpha))
    return result if scale == 1 else result * to_result(op, scale)


@translates("aten::celu")
@full_precision
def celu(op: Builder, x: Value, alpha: Scalar = 1) -> Value:
    return op.Where(x > 0, x, functions.expm1(op, x / alpha) * alpha)


@translates("aten::gelu")
def gelu(op: Builder, x: Value, *, approximate: str = "none") -> Value:
    return op.Gelu(x, approximate=approximate)


@translates("aten::silu")
def silu(op: Builder, x: Value) -> Value:
    return x * op.Sigmoid(x)


@translates("aten::hardsigmoid")
def hardsigmoid(op: Builder, x: Value) -> Value:
    return op.HardSigmoid(x, alpha=1 / 6, beta=0.5)


@translates("aten::softplus")
@full_precision
def softplus(op: Builder, x: Value, beta: Scalar = 1, threshold: Scalar = 20) -> Value:
    scaled = x if beta == 1 else x * beta
    smooth = op.Softplus(scaled) if beta == 1 else op.Softplus(scaled) / beta
    # From 20 on, the two sides are equal in float32.
    if isinstance(threshold, int | float) and threshold >= 20 and x.dtype.bitwidth <= 32:
        return smooth
    return op.Where(scaled > threshold, x, smooth)


@translates("aten::log_sigmoid")
def log_sigmoid(op: Builder, x: Value) -> Value:
    return -op.Softplus(-x)


@translates("aten::hardshrink")
def hardshrink(op: Builder, x: Value, bound: Scalar = 0.5) -> Value:
    return op.Where(op.Abs(x) <= to_result(op, bound), 0, x)


@translates("aten::softshrink")
def softshrink(op: Builder, x: Value, bound: Scalar = 0.5) -> Value:
    return x - op.Clip(x, to_result(op, -bound), to_result(op, bound))


@translates("aten::threshold")
def threshold(op: Builder, x: Value, limit: Scalar, value: Scalar) -> Value:
    return op.Where(x <= to_result(op, limit), to_result(op, value), x)


@translates("aten::glu")
def glu(op: Builder, x: Value, dim: int = -1) -> Value:
    values, gates = op.emit("Split", x, [x.dims[dim] // 2] * 2, axis=x.axis(dim), outputs=2)
    return values * op.Sigmoid(gates)
