"""Ops that read or write at positions which a tensor holds. All become positions in rows of one axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from onnx_ir import DataType

from onnxport import Builder, InputError, UnsupportedError, Value
from onnxport.plugin import Array
from onnxport_mxnet._importing.nodes import (
    along,
    broadcast,
    computes,
    constant,
    integers,
    is_float,
    layer,
    moves,
    reshaped,
    result_shape,
    shape_of,
)

Reduction = Literal["none", "add", "mul", "max", "min", "mean"]

# A reducing scatter compares every update with every place.
_MOST_PAIRS = 2**27


def _from_front(op: Builder, indices: Value, sizes: int | Sequence[int]) -> Value:
    indices = op.cast(indices, DataType.INT64)
    return indices + op.cast(indices < 0, DataType.INT64) * sizes


def _check_inside(indices: Array | None, size: int) -> None:
    if indices is not None and not -size <= indices.min() <= indices.max() < size:
        raise InputError(f"an index lies outside the axis of size {size}; check the input shapes")


def _counting(op: Builder, size: int, axis: int, rank: int) -> Value:
    return along(op, np.arange(size, dtype=np.int64), axis, rank)


@moves("Gather")
def gather(op: Builder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    dims, axis, size = result_shape(op), x.axis(axis), int(x.dims[axis])
    _check_inside(indices.array, size)
    if indices.array is not None and indices.array.size == 1:
        position = indices.array.item() % size
        return reshaped(op, op.slice(x, axis, position, position + 1), dims)
    held = [*shape_of(x)[:axis], *(shape_of(indices) or [1]), *shape_of(x)[axis + 1 :]]
    return reshaped(op, layer(op, "take", [x, indices], held, axis=axis, mode="wrap"), dims)


def _element_offsets(op: Builder, x: Value, indices: Value, axis: int) -> Value:
    """Where the elements that `indices` pick along `axis` lie in the flattened `x`."""
    sizes, axis = shape_of(x), x.axis(axis)
    offsets = _from_front(op, indices, sizes[axis]) * math.prod(sizes[axis + 1 :])
    for other, count in enumerate(shape_of(indices)):
        if other != axis and count > 1:
            offsets = offsets + _counting(op, count, other, x.rank) * math.prod(sizes[other + 1 :])
    return offsets


def _rows(op: Builder, x: Value, indices: Value) -> tuple[Value, Value]:
    """`x` as a matrix, and the row that each tuple of coordinates means."""
    sizes = shape_of(x)[: int(indices.dims[-1])]
    strides = [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
    offsets = op.ReduceSum(_from_front(op, indices, list(sizes)) * strides, [-1], keepdims=0)
    return op.reshape(x, [math.prod(sizes), -1]), offsets


@moves("GatherElements")
def gather_elements(op: Builder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return op.Gather(op.reshape(x, [-1]), _element_offsets(op, x, indices, axis))


@moves("GatherND")
def gather_nd(op: Builder, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    dims, batches = result_shape(op), math.prod(shape_of(x)[:batch_dims])
    if batch_dims:
        indices = op.reshape(op.cast(indices, DataType.INT64), [batches, -1, indices.dims[-1]])
        numbers = broadcast(op, _counting(op, batches, 0, 3), [*shape_of(indices)[:2], 1])
        x, indices = op.reshape(x, [batches, *x.dims[batch_dims:]]), op.Concat(numbers, indices, axis=2)
    return reshaped(op, op.Gather(*_rows(op, x, indices)), dims)


def _scattered(op: Builder, rows: Value, offsets: Value, updates: Value, reduction: Reduction) -> Value:
    offsets = op.reshape(offsets, [1, -1])
    (places, width), count = shape_of(rows), int(offsets.dims[1])
    updates, own = op.reshape(updates, [count, width]), np.arange(places, dtype=np.int64)
    if reduction == "none":
        # MXNet only scatters into zeros, so what it scatters is the number of the update for each place.
        numbers = op.tensor(np.arange(places, places + count, dtype=np.int64))
        if offsets.array is None:
            sources = op.Max(layer(op, "scatter_nd", [numbers, offsets], [places], shape=(places,)), own)
        else:
            _check_inside(offsets.array, places)
            own[offsets.array[0]] = constant(numbers)
            sources = op.tensor(own)
        return op.Gather(op.Concat(rows, updates, axis=0), sources)
    if places * count * width > _MOST_PAIRS:
        raise UnsupportedError(f"MXNet has no reducing scatter, and this one is above {_MOST_PAIRS:,} comparisons")
    hits = op.Unsqueeze(op.Equal(offsets, own[:, None]), [2])
    low, high = (-math.inf, math.inf) if is_float(rows) else (rows.dtype.min, rows.dtype.max)
    kind, neutral = {"mul": ("Prod", 1), "max": ("Max", low), "min": ("Min", high)}.get(reduction, ("Sum", 0))
    terms = op.Concat(op.Unsqueeze(rows, [1]), op.Where(hits, updates, neutral), axis=1)
    combined = op.emit(f"Reduce{kind}", terms, [1], keepdims=0)[0]
    if reduction == "mean":
        counts = op.ReduceSum(op.cast(hits, rows.dtype), [1], keepdims=0) + 1
        return (combined if is_float(rows) else combined - op.Mod(combined, counts)) / counts
    return combined


def _as_truth(op: Builder, x: Value, dtype: DataType | None) -> Value:
    """Booleans that were summed are true if any was."""
    return op.cast(x, dtype) if dtype == DataType.BOOL else x


@computes("ScatterND")
def scatter_nd(op: Builder, x: Value, indices: Value, updates: Value, *, reduction: Reduction = "none") -> Value:
    if 0 in updates.dims:
        return x
    result = op.reshape(_scattered(op, *_rows(op, x, indices), updates, reduction), x.dims)
    return _as_truth(op, result, op.source.outputs[0].dtype)


@computes("ScatterElements")
def scatter_elements(
    op: Builder, x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: Reduction = "none"
) -> Value:
    if 0 in updates.dims:
        return x
    result = _scattered(op, op.reshape(x, [-1, 1]), _element_offsets(op, x, indices, axis), updates, reduction)
    return _as_truth(op, op.reshape(result, x.dims), op.source.outputs[0].dtype)


@moves("TensorScatter")
def tensor_scatter(
    op: Builder,
    cache: Value,
    update: Value,
    starts: Value | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Value:
    axis = cache.axis(axis)
    positions = _counting(op, int(update.dims[axis]), axis, cache.rank)
    positions = positions if starts is None else positions + along(op, starts, 0, cache.rank)
    positions = op.Mod(positions, cache.dims[axis]) if mode == "circular" else positions
    return op.ScatterElements(cache, broadcast(op, positions, shape_of(update)), update, axis=axis)


@moves("OneHot")
def one_hot(op: Builder, indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    axis, (size,) = indices.axis(axis, extra=1), integers(depth)
    hot = op.Equal(op.Unsqueeze(_from_front(op, indices, size), [axis]), _counting(op, size, axis, indices.rank + 1))
    return op.Where(hot, op.Gather(values, 1), op.Gather(values, 0))
