"""Normalisation layers, softmax and dropout."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx_ir import DataType

from onnxport import Builder, UnsupportedError, Value, functions, translates
from onnxport.plugin import Dim, product
from onnxport_torch._ops.axes import along, at_least_1d
from onnxport_torch._ops.outputs import is_used, nothing
from onnxport_torch._ops.promotion import compute_dtype, full_precision, to_result, widen


def _or_filled(op: Builder, parameter: Value | None, dims: Sequence[Dim], fill: float, x: Value) -> Value:
    return op.full(dims, fill, x.dtype) if parameter is None else op.cast(parameter, x.dtype)


def _per_channel(op: Builder, x: Value, weight: Value | None, bias: Value | None) -> Value:
    if weight is not None:
        x = x * along(op, op.cast(weight, x.dtype), 1, x.rank)
    return x if bias is None else x + along(op, op.cast(bias, x.dtype), 1, x.rank)


def _statistics(op: Builder, x: Value, axes: Sequence[int], eps: float, keepdims: bool = False) -> list[Value]:
    """The mean and the reciprocal of the standard deviation, which torch's native ops return beside the result."""
    x = widen(op, x)
    mean, variance = functions.reduce(op, "ReduceMean", x, axes, keepdims), functions.variance(op, x, axes, keepdims)
    return [mean, op.Reciprocal(op.Sqrt(variance + eps))]


def _with_statistics(op: Builder, result: Value, statistics: Callable[[], Sequence[Value]]) -> list[Value | None]:
    if not (is_used(op, 1) or is_used(op, 2)):
        return [result, None, None]
    return [result, *(to_result(op, value, index) for index, value in enumerate(statistics(), 1))]


@translates("aten::batch_norm", "aten::native_batch_norm")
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
    cudnn_enabled: bool = False,
) -> list[Value | None]:
    if x.rank < 2:  # Only an empty tensor may lack channels.
        return [x, None, None]
    if training or mean is None or variance is None:
        statistics = _statistics(op, x, [0, *range(2, x.rank)], eps)
        centre, factor = (along(op, statistic, 1, x.rank) for statistic in statistics)
        result = _per_channel(op, (widen(op, x) - centre) * factor, weight, bias)
        return _with_statistics(op, to_result(op, result), lambda: statistics)
    weight, bias = _or_filled(op, weight, x.dims[1:2], 1, mean), _or_filled(op, bias, x.dims[1:2], 0, mean)
    result = op.BatchNormalization(op.cast(x, mean.dtype), weight, bias, mean, variance, epsilon=eps)
    return _with_statistics(op, to_result(op, result), lambda: [nothing(op, 1), nothing(op, 2)])


@translates("aten::_native_batch_norm_legit_no_training")
def batch_norm_in_inference(op: Builder, x: Value, *arguments: Any) -> list[Value | None]:
    weight, bias, mean, variance, momentum, eps = arguments
    return batch_norm(op, x, weight, bias, mean, variance, False, momentum, eps)


@translates("aten::instance_norm")
def instance_norm(
    op: Builder,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value | None,
    variance: Value | None,
    use_input_statistics: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Value | None:
    if not use_input_statistics:
        return batch_norm(op, x, weight, bias, mean, variance, False, momentum, eps)[0]
    weight, bias = _or_filled(op, weight, x.dims[1:2], 1, x), _or_filled(op, bias, x.dims[1:2], 0, x)
    return op.InstanceNormalization(x, weight, bias, epsilon=eps)


@translates("aten::layer_norm", "aten::native_layer_norm")
def layer_norm(
    op: Builder,
    x: Value,
    shape: Sequence[Dim],
    weight: Value | None,
    bias: Value | None,
    eps: float,
    cudnn_enable: bool = False,
) -> list[Value | None]:
    result = x
    if 0 not in x.dims:
        # Half-precision inputs may come with float32 parameters.
        wide = x if all(each is None or each.dtype == x.dtype for each in (weight, bias)) else widen(op, x)
        weight, bias = _or_filled(op, weight, shape, 1, wide), None if bias is None else op.cast(bias, wide.dtype)
        result = to_result(op, op.LayerNormalization(wide, weight, bias, axis=-len(shape), epsilon=eps))
    return _with_statistics(op, result, lambda: _statistics(op, x, range(-len(shape), 0), eps, keepdims=True))


@translates("aten::rms_norm")
def rms_norm(op: Builder, x: Value, shape: Sequence[Dim], weight: Value | None, eps: float | None) -> Value:
    if 0 in x.dims:
        return x
    if eps is None:
        eps = float(np.finfo(compute_dtype(x.dtype).numpy()).eps)
    x = x if weight is None or weight.dtype == x.dtype else widen(op, x)
    return to_result(op, op.RMSNormalization(x, _or_filled(op, weight, shape, 1, x), axis=-len(shape), epsilon=eps))


def _grouped(op: Builder, x: Value, groups: int) -> Value:
    return op.reshape(x, [x.dims[0], groups, product([x.dims[1] // groups, *x.dims[2:]])])


@translates("aten::group_norm")
@full_precision
def group_norm(
    op: Builder, x: Value, groups: int, weight: Value | None, bias: Value | None, eps: float, cudnn_enabled: bool
) -> Value:
    if 0 in x.dims:
        return x
    if groups == x.dims[1] and x.rank > 2:
        weight, bias = _or_filled(op, weight, [groups], 1, x), _or_filled(op, bias, [groups], 0, x)
        return op.InstanceNormalization(x, weight, bias, epsilon=eps)
    ones, zeros = op.full([groups], 1, x.dtype), op.full([groups], 0, x.dtype)
    normal = op.InstanceNormalization(_grouped(op, x, groups), ones, zeros, epsilon=eps)
    return _per_channel(op, op.reshape(normal, x.dims), weight, bias)


@translates("aten::native_group_norm")
def native_group_norm(
    op: Builder, x: Value, weight: Value | None, bias: Value | None, *arguments: Any
) -> list[Value | None]:
    groups, eps = arguments[-2:]
    result = group_norm(op, x, groups, weight, bias, eps, False)
    return _with_statistics(op, result, lambda: _statistics(op, _grouped(op, x, groups), [2], eps))


@translates("aten::_weight_norm")
@full_precision
def weight_norm(op: Builder, direction: Value, length: Value, dim: int = 0) -> Value:
    axes = [axis for axis in range(direction.rank) if dim == -1 or axis != direction.axis(dim)]
    return direction * (length / (op.ReduceL2(direction, axes) if axes else op.Abs(direction)))


@translates("aten::softmax.int", "aten::_softmax", "aten::special_softmax")
def softmax(op: Builder, x: Value, dim: int, _dtype: object = None) -> Value:
    return op.reshape(op.Softmax(at_least_1d(op, to_result(op, x)), axis=x.axis(dim)), x.dims)


@translates("aten::_safe_softmax")
def safe_softmax(op: Builder, x: Value, dim: int, _dtype: object = None) -> Value:
    """Zeros for a row of nothing but -inf."""
    return op.Where(functions.reduce_all(op, op.Equal(x, -math.inf), [dim], keepdims=True), 0, softmax(op, x, dim))


@translates("aten::log_softmax.int", "aten::_log_softmax", "aten::special_log_softmax", ignores=["dtype"])
def log_softmax(op: Builder, x: Value, dim: int, _dtype: object = None) -> Value:
    return op.reshape(op.LogSoftmax(at_least_1d(op, to_result(op, x)), axis=x.axis(dim)), x.dims)


@translates("aten::dropout", "aten::feature_dropout", "aten::alpha_dropout", "aten::feature_alpha_dropout")
def dropout(op: Builder, x: Value, probability: float, train: bool) -> Value:
    if train and probability != 0:
        raise UnsupportedError("dropout is active; call .eval() on the model, and pass training=False to F.dropout")
    return x


@translates("aten::native_dropout")
def native_dropout(op: Builder, x: Value, probability: float, train: bool | None) -> list[Value]:
    return [dropout(op, x, probability, train is not False), op.full(x.dims, True, DataType.BOOL)]
