"""Normalisations, from reductions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from onnx_ir import DataType

from onnxport._model.sizes import product
from onnxport._translate.building.rewrites import ALWAYS, expands
from onnxport._translate.building.value import Value
from onnxport._translate.lowering.windows import Window

if TYPE_CHECKING:
    from onnxport._translate.building.builder import Builder


def _at_least_float32(op: Builder, x: Value) -> Value:
    return x if x.dtype == DataType.DOUBLE else op.cast(x, DataType.FLOAT)


def _deviation(op: Builder, centred: Value, axes: Sequence[int], epsilon: float) -> Value:
    return op.Sqrt(op.ReduceMean(op.Pow(centred, op.tensor(2, centred.dtype)), axes) + epsilon)


def _per_channel(op: Builder, x: Value, scale: Value, bias: Value) -> Value:
    dims = [-1, *[1] * (x.rank - 2)]
    return x * op.reshape(scale, dims) + op.reshape(bias, dims)


@expands("LayerNormalization", below=17)
def _layer_normalization(
    op: Builder,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    outputs: int,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = DataType.FLOAT,
) -> list[Value]:
    wide, axes = _at_least_float32(op, x), list(range(x.axis(axis) - x.rank, 0))
    mean = op.ReduceMean(wide, axes)
    centred = wide - mean
    deviation = _deviation(op, centred, axes, epsilon)
    scaled = op.cast(centred / deviation, x.dtype) * scale
    statistics = [mean, op.Reciprocal(deviation)] if outputs > 1 else []
    return [scaled if bias is None else scaled + bias, *(op.cast(each, DataType(stash_type)) for each in statistics)]


@expands("RMSNormalization", below=23)
def _rms_normalization(
    op: Builder, x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = DataType.FLOAT
) -> Value:
    wide = _at_least_float32(op, x)
    return op.cast(wide / _deviation(op, wide, list(range(x.axis(axis) - x.rank, 0)), epsilon), scale.dtype) * scale


@expands("InstanceNormalization")
def _instance_normalization(op: Builder, x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    axes = list(range(2, x.rank))
    centred = x - op.ReduceMean(x, axes)
    return _per_channel(op, centred / op.Sqrt(op.ReduceMean(centred * centred, axes) + epsilon), scale, bias)


@expands("GroupNormalization", below=21)
def _group_normalization(
    op: Builder,
    x: Value,
    scale: Value,
    bias: Value,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = DataType.FLOAT,
) -> Value:
    groups = op.reshape(x, [x.dims[0], num_groups, product([x.dims[1] // num_groups, *x.dims[2:]])])
    normal = op.InstanceNormalization(groups, np.ones(num_groups), np.zeros(num_groups), epsilon=epsilon)
    return _per_channel(op, op.reshape(normal, x.dims), scale, bias)


@expands("MeanVarianceNormalization", below=ALWAYS)
def _mean_variance_normalization(op: Builder, x: Value, *, axes: Sequence[int] = (0, 2, 3)) -> Value:
    """ONNX's checker rejects the op when `axes` is left out."""
    centred = x - op.ReduceMean(x, axes)
    return centred / (op.Sqrt(op.ReduceMean(centred * centred, axes)) + 1e-9)


@expands("LRN")
def _lrn(op: Builder, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Value:
    window = Window(kernel=size, before=(size - 1) // 2, after=size // 2)
    squares = op.ReduceSum(window.gather(op, x * x, 1), [2], keepdims=0)
    return x / op.Pow(squares * (alpha / size) + bias, op.tensor(beta, x.dtype))
