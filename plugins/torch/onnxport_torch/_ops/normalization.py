"""Normalisation layers, softmax and dropout."""

from __future__ import annotations

from collections.abc import Sequence

from onnxport import Builder, UnsupportedError, Value, translates
from onnxport.plugin import Dim
from onnxport_torch._ops.axes import along, at_least_1d
from onnxport_torch._ops.promotion import full_precision, to_result


def _or_filled(op: Builder, parameter: Value | None, dims: Sequence[Dim], fill: float, x: Value) -> Value:
    return op.full(dims, fill, x.dtype) if parameter is None else op.cast(parameter, x.dtype)


@translates("aten::batch_norm")
def batch_norm(
    op: Builder,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value | None,
    variance: Value | None,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Value:
    if training or mean is None or variance is None:
        raise UnsupportedError("batch normalisation by the batch's own statistics is not supported")
    weight, bias = _or_filled(op, weight, x.dims[1:2], 1, mean), _or_filled(op, bias, x.dims[1:2], 0, mean)
    return to_result(op, op.BatchNormalization(op.cast(x, mean.dtype), weight, bias, mean, variance, epsilon=eps))


@translates("aten::layer_norm")
def layer_norm(
    op: Builder,
    x: Value,
    shape: Sequence[Dim],
    weight: Value | None,
    bias: Value | None,
    eps: float,
    cudnn_enable: bool,
) -> Value:
    bias = None if bias is None else op.cast(bias, x.dtype)
    return op.LayerNormalization(x, _or_filled(op, weight, shape, 1, x), bias, axis=-len(shape), epsilon=eps)


@translates("aten::group_norm")
@full_precision
def group_norm(
    op: Builder, x: Value, groups: int, weight: Value | None, bias: Value | None, eps: float, cudnn_enabled: bool
) -> Value:
    grouped = op.reshape(x, [x.dims[0], groups, -1])
    ones, zeros = op.full([groups], 1, x.dtype), op.full([groups], 0, x.dtype)
    result = op.reshape(op.InstanceNormalization(grouped, ones, zeros, epsilon=eps), x.dims)
    if weight is not None:
        result = result * along(op, weight, 1, x.rank)
    return result if bias is None else result + along(op, bias, 1, x.rank)


@translates("aten::_weight_norm")
@full_precision
def weight_norm(op: Builder, direction: Value, length: Value, dim: int = 0) -> Value:
    axes = [axis for axis in range(direction.rank) if dim == -1 or axis != direction.axis(dim)]
    return direction * (length / (op.ReduceL2(direction, axes) if axes else op.Abs(direction)))


@translates("aten::softmax.int", "aten::_softmax", "aten::special_softmax")
def softmax(op: Builder, x: Value, dim: int, _dtype: object = None) -> Value:
    return op.reshape(op.Softmax(at_least_1d(op, to_result(op, x)), axis=x.axis(dim)), x.dims)


@translates("aten::log_softmax.int", "aten::_log_softmax", "aten::special_log_softmax", ignores=["dtype"])
def log_softmax(op: Builder, x: Value, dim: int, _dtype: object = None) -> Value:
    return op.reshape(op.LogSoftmax(at_least_1d(op, to_result(op, x)), axis=x.axis(dim)), x.dims)


@translates("aten::dropout", "aten::feature_dropout", "aten::alpha_dropout", "aten::feature_alpha_dropout")
def dropout(op: Builder, x: Value, probability: float, train: bool) -> Value:
    if train and probability != 0:
        raise UnsupportedError("dropout is active; call .eval() on the model, and pass training=False to F.dropout")
    return x
