"""Normalisation layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np
from onnx_ir import DataType

from onnxport import Builder, InputError, Value, translates
from onnxport.plugin import Dim
from onnxport_mxnet._ops._checks import require_positive, require_rank, require_table
from onnxport_mxnet._ops._tensors import along

_TRAINING = ["momentum", "use_global_stats"]
_BATCH_NORM_IGNORES = [*_TRAINING, "cudnn_off", "min_calib_range", "max_calib_range"]


def _filled(op: Builder, size: Dim, fill: float, dtype: DataType) -> Value:
    """A vector that is a constant where it can be, since some runtimes take no other parameters."""
    if not isinstance(size, int):
        return op.full([size], fill, dtype)
    require_table(size)
    return op.tensor(np.full(size, fill), dtype)


def _check_parameters(op: Builder, channels: Dim, *parameters: Value) -> None:
    for parameter in parameters:
        require_rank(parameter, 1, "a parameter")
        op.require_equal(channels, parameter.dims[0], "the channels of the input and the parameters")


def _moments(op: Builder, x: Value, axes: Sequence[int], eps: float, *, keepdims: bool) -> list[Value]:
    """The mean and the standard deviation."""
    mean = op.ReduceMean(x, axes)
    centred = x - mean
    moments = [mean, op.Sqrt(op.ReduceMean(centred * centred, axes) + eps)]
    return moments if keepdims else [op.Squeeze(moment, axes) for moment in moments]


@translates("BatchNorm", "_npx_batch_norm", ignores=_BATCH_NORM_IGNORES)
def batch_norm(
    op: Builder,
    x: Value,
    gamma: Value,
    beta: Value,
    mean: Value,
    variance: Value,
    *,
    eps: float = 1e-3,
    fix_gamma: bool = True,
    output_mean_var: bool = False,
    axis: int = 1,
) -> list[Value]:
    axis = x.axis(axis)
    _check_parameters(op, x.dims[axis], gamma, beta, mean, variance)
    if fix_gamma:
        gamma = _filled(op, beta.dims[0], 1, beta.dtype)
    wide = op.cast(x, mean.dtype)  # Half-precision layers keep their parameters in float32.
    if axis == 1:
        result = op.BatchNormalization(wide, gamma, beta, mean, variance, epsilon=eps)
    else:
        scale = gamma / op.Sqrt(variance + eps)
        result = wide * along(op, scale, axis, x.rank) + along(op, beta - mean * scale, axis, x.rank)
    # The output that MXNet calls the variance holds the inverse of the standard deviation.
    statistics = [mean, op.Reciprocal(op.Sqrt(variance + eps))] if output_mean_var else []
    return [op.cast(result, x.dtype), *statistics]


@translates("_contrib_BatchNormWithReLU", "_npx_batch_norm_with_relu", ignores=_BATCH_NORM_IGNORES)
def batch_norm_with_relu(
    op: Builder,
    *inputs: Value,
    eps: float = 1e-3,
    fix_gamma: bool = True,
    output_mean_var: bool = False,
    axis: int = 1,
) -> list[Value]:
    result, *statistics = batch_norm(
        op, *inputs, eps=eps, fix_gamma=fix_gamma, output_mean_var=output_mean_var, axis=axis
    )
    return [op.Relu(result), *statistics]


@translates("BatchNorm_v1", ignores=[*_TRAINING, "output_mean_var"])
def batch_norm_v1(op: Builder, *inputs: Value, eps: float = 1e-3, fix_gamma: bool = True) -> list[Value]:
    return [*batch_norm(op, *inputs, eps=eps, fix_gamma=fix_gamma), *inputs[3:]]


@translates("_contrib_SyncBatchNorm", "_npx_sync_batch_norm", ignores=[*_TRAINING, "output_mean_var", "ndev", "key"])
def sync_batch_norm(op: Builder, *inputs: Value, eps: float = 1e-3, fix_gamma: bool = True) -> list[Value]:
    """Has one output, since MXNet writes the statistics only in training."""
    return batch_norm(op, *inputs, eps=eps, fix_gamma=fix_gamma)


@translates("LayerNorm", "_npx_layer_norm")
def layer_norm(
    op: Builder,
    x: Value,
    gamma: Value,
    beta: Value,
    *,
    axis: int = -1,
    eps: float = 1e-5,
    output_mean_var: bool = False,
) -> list[Value]:
    axis = x.axis(axis)
    _check_parameters(op, x.dims[axis], gamma, beta)
    result = op.move_axis(op.LayerNormalization(op.move_axis(x, axis, -1), gamma, beta, epsilon=eps), -1, axis)
    return [result, *(_moments(op, x, [axis], eps, keepdims=True) if output_mean_var else [])]


@translates("GroupNorm", "_npx_group_norm")
def group_norm(
    op: Builder,
    x: Value,
    gamma: Value,
    beta: Value,
    *,
    num_groups: int = 1,
    eps: float = 1e-5,
    output_mean_var: bool = False,
) -> list[Value]:
    """MXNet 1 has a gamma and a beta for each group, and MXNet 2 for each channel."""
    require_positive(num_groups=num_groups)
    op.require_equal(x.dims[1] % num_groups, 0, "the remainder of the channels divided by num_groups and 0")
    groups = op.reshape(x, [x.dims[0], num_groups, -1])
    if gamma.dims == (num_groups,):
        result = op.reshape(op.InstanceNormalization(groups, gamma, beta, epsilon=eps), x.dims)
    else:
        _check_parameters(op, x.dims[1], gamma, beta)
        ones, zeros = (_filled(op, num_groups, fill, x.dtype) for fill in (1, 0))
        result = op.reshape(op.InstanceNormalization(groups, ones, zeros, epsilon=eps), x.dims)
        result = result * along(op, gamma, 1, x.rank) + along(op, beta, 1, x.rank)
    return [result, *(_moments(op, groups, [2], eps, keepdims=False) if output_mean_var else [])]


@translates("InstanceNorm", "_npx_instance_norm")
def instance_norm(op: Builder, x: Value, gamma: Value, beta: Value, *, eps: float = 1e-3) -> Value:
    op.require_at_least(x.rank, 3, "the number of axes of the input")
    return op.InstanceNormalization(x, gamma, beta, epsilon=eps)


@translates("L2Normalization")
def l2_normalization(
    op: Builder, x: Value, *, eps: float = 1e-10, mode: Literal["instance", "channel", "spatial"] = "instance"
) -> Value:
    op.require_at_least(x.rank, 1 if mode == "instance" else 3, "the number of axes of the input")
    axes = {"instance": range(1, x.rank), "channel": [1], "spatial": range(2, x.rank)}[mode]
    return x / op.Sqrt((op.ReduceSumSquare(x, list(axes)) if axes else x * x) + eps)


@translates("LRN")
def local_response_norm(
    op: Builder, x: Value, *, nsize: int, alpha: float = 1e-4, beta: float = 0.75, knorm: float = 2
) -> Value:
    require_rank(x, 4)
    if nsize % 2 == 0:
        raise InputError(f"MXNet needs an odd nsize, not {nsize}")
    if alpha > 0 and beta > 0:  # ONNX Runtime's LRN takes no others.
        return op.LRN(x, size=nsize, alpha=alpha, beta=beta, bias=knorm)
    squares, pads = op.Unsqueeze(x * x, [1]), [nsize // 2, 0, 0] * 2
    means = op.Squeeze(op.AveragePool(squares, kernel_shape=[nsize, 1, 1], pads=pads, count_include_pad=1), [1])
    return x * op.Pow(means * alpha + knorm, -beta)
