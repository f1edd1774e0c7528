"""Normalisation layers."""

from __future__ import annotations

from typing import Literal

from onnx_ir import DataType

from onnxport import Builder, Value
from onnxport_mxnet._importing.nodes import along, computes, layer, only_if, shape_of


@computes("BatchNormalization")
def batch_normalization(
    op: Builder, x: Value, *vectors: Value, epsilon: float = 1e-5, momentum: float = 0.9, training_mode: bool = False
) -> list[Value]:
    scale, bias, mean, variance = (op.cast(each, x.dtype) for each in vectors)
    are_stored = mean.const_value is not None and variance.const_value is not None
    if are_stored and x.dtype == DataType.FLOAT and x.rank > 1 and not training_mode:
        inputs = [x, scale, bias, mean, variance]
        return [layer(op, "BatchNorm", inputs, eps=epsilon, momentum=momentum, fix_gamma=False)]
    running = []
    if training_mode:
        axes = [axis for axis in range(x.rank) if axis != 1]
        own_mean = op.ReduceMean(x, axes, keepdims=0)
        centred = x - along(op, own_mean, 1, x.rank)
        own_variance = op.ReduceMean(centred * centred, axes, keepdims=0)
        running = [old * momentum + new * (1 - momentum) for old, new in ((mean, own_mean), (variance, own_variance))]
        mean, variance = own_mean, own_variance
    factor, mean, bias = (along(op, each, 1, x.rank) for each in (scale / op.Sqrt(variance + epsilon), mean, bias))
    return [(x - mean) * factor + bias, *running]


@computes("LayerNormalization", ignores=["stash_type"])
def layer_normalization(
    op: Builder, x: Value, scale: Value, bias: Value | None = None, *, axis: int = -1, epsilon: float = 1e-5
) -> Value:
    last = shape_of(x)[-1:]
    bias = op.full(last, 0, x.dtype) if bias is None else bias
    only_if(len(op.source.outputs) == 1 and x.axis(axis) == x.rank - 1 and scale.dims == bias.dims == last)
    return layer(op, "LayerNorm", [x, scale, bias], axis=-1, eps=epsilon)


@computes("InstanceNormalization")
def instance_normalization(op: Builder, x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    only_if(x.dtype == DataType.FLOAT and x.rank > 2)
    return layer(op, "InstanceNorm", [x, scale, bias], eps=epsilon)


@computes("LRN")
def local_response_normalization(
    op: Builder, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    only_if(x.dtype == DataType.FLOAT and x.rank == 4 and size % 2)
    return layer(op, "LRN", [x], nsize=size, alpha=alpha, beta=beta, knorm=bias)


@computes("LpNormalization")
def lp_normalization(op: Builder, x: Value, *, axis: int = -1, p: Literal[1, 2] = 2) -> Value:
    norm = op.emit(f"ReduceL{p}", x, [axis])[0]
    return x / op.Where(op.Equal(norm, 0), 1, norm)
