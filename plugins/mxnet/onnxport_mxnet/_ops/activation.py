"""Activation layers and dropout."""

from __future__ import annotations

from typing import Literal

from onnx_ir import DataType

from onnxport import Builder, InputError, Value, translates
from onnxport.plugin import Dim

_ACTIVATIONS = {
    "relu": "Relu",
    "sigmoid": "Sigmoid",
    "tanh": "Tanh",
    "softrelu": "Softplus",
    "softsign": "Softsign",
    "mish": "Mish",
}


@translates("Activation", "_npx_activation")
def activation(
    op: Builder,
    x: Value,
    *,
    act_type: Literal["relu", "sigmoid", "tanh", "softrelu", "softsign", "mish", "log_sigmoid"],
) -> Value:
    return -op.Softplus(-x) if act_type == "log_sigmoid" else op.emit(_ACTIVATIONS[act_type], x)[0]


def _slope_dims(op: Builder, x: Value, slope: Value) -> list[Dim]:
    """MXNet lines the slope up with the channels, or failing that with the batch; ONNX would take the last axes."""
    pending, dims = list(slope.dims), list[Dim]()
    for size in reversed(x.dims[:2]):
        differs = pending and isinstance(size, int) and isinstance(pending[-1], int) and pending[-1] not in (1, size)
        dims.insert(0, 1 if differs or not pending else pending.pop())
        if dims[0] != 1:
            op.require_equal(size, dims[0], "the channels of the input and the slope")
    if pending:
        raise InputError(f"a slope of shape {slope.shape} does not fit an input of shape {x.shape}")
    return [*dims[x.rank > 1 and dims[0] == 1 :], *[1] * (x.rank - 2)]


@translates("LeakyReLU", "_npx_leaky_relu")
def leaky_relu(
    op: Builder,
    x: Value,
    gamma: Value | None = None,
    *,
    act_type: Literal["leaky", "prelu", "rrelu", "elu", "selu", "gelu"] = "leaky",
    slope: float = 0.25,
    lower_bound: float = 0.125,
    upper_bound: float = 0.334,
) -> Value:
    if act_type == "prelu":
        if gamma is None:
            raise InputError("prelu needs its slope as a second input")
        return op.PRelu(x, op.reshape(gamma, _slope_dims(op, x, gamma)))
    if act_type == "elu":
        return op.Elu(x, alpha=slope)
    if act_type in ("selu", "gelu"):
        return op.emit(act_type.capitalize(), x)[0]
    return op.LeakyRelu(x, alpha=slope if act_type == "leaky" else (lower_bound + upper_bound) / 2)


@translates("Dropout", "_npx_dropout", ignores=["cudnn_off"])
def dropout(
    op: Builder,
    x: Value,
    *,
    p: float = 0.5,
    mode: Literal["training", "always"] = "training",
    axes: tuple[int, ...] = (),
) -> Value:
    if mode == "training" or p == 0:
        return x
    shared = {x.axis(axis) for axis in axes}
    dims = [1 if axis in shared else size for axis, size in enumerate(x.dims)]
    kept = op.RandomUniformLike(op.full(dims, 0, DataType.FLOAT)) < 1 - p
    return x * op.cast(kept, x.dtype) / (1 - p)
