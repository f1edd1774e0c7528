"""Gathers, scatters and orderings. In OpenCV 4 an index is a float32, which is exact up to 2**24."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from onnxport import Builder, UnsupportedError, Value
from onnxport_opencv._rules import EVER, FIVE, OPS, constant, fixed

_MOST_VALUES = 2**24
_MOST_PICKS = 64


def _within_limit(count: int) -> None:
    if count > _MOST_VALUES:
        raise UnsupportedError(f"its rewrite would take a tensor of {count} values, and the limit is {_MOST_VALUES}")


def _from_front(op: Builder, indices: Value, sizes: int | list[int]) -> Value:
    return indices + op.cast(indices < 0, indices.dtype) * sizes


def _along(op: Builder, size: int, axis: int, rank: int, dtype: DataType = DataType.INT64) -> Value:
    """0, 1, ... along one axis."""
    return op.tensor(np.arange(size).reshape(size, *[1] * (rank - axis - 1)), dtype)


@OPS.add("Gather")
def _gather(op: Builder, node: ir.Node, x: Value, indices: Value, *, axis: int = 0) -> Value | None:
    size, known = x.dims[axis], indices.array
    if known is not None and known.size == 1:
        index = int(known.item())
        part = op.slice(x, axis, index, index + 1 or None)
        return op.reshape(part, [*x.dims[: x.axis(axis)], *indices.dims, *x.dims[x.axis(axis) + 1 :]])
    if known is not None and isinstance(size, int) and known.min(initial=0) < 0:
        return op.Gather(x, known % size, axis=axis)
    return None if axis >= 0 else op.Gather(x, indices, axis=x.axis(axis))


@OPS.add("GatherElements")
def _gather_elements(op: Builder, node: ir.Node, x: Value, indices: Value, *, axis: int = 0) -> Value:
    sizes, axis = fixed(x.dims), x.axis(axis)
    _within_limit(math.prod(sizes))
    flat = _from_front(op, indices, sizes[axis]) * math.prod(sizes[axis + 1 :])
    for other, count in enumerate(fixed(indices.dims)):
        if other != axis and count > 1:
            flat += _along(op, count, other, x.rank, indices.dtype) * math.prod(sizes[other + 1 :])
    return op.Gather(op.reshape(x, [-1]), flat)


def _flat_indices(op: Builder, indices: Value, sizes: list[int]) -> Value:
    """One number for each tuple along the last axis."""
    _within_limit(math.prod(sizes))
    strides = [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
    return op.ReduceSum(op.cast(_from_front(op, indices, sizes) * strides, DataType.FLOAT), [-1], keepdims=0)


@OPS.add("GatherND")
def _gather_tuples(op: Builder, node: ir.Node, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    sizes, last = fixed(x.dims), batch_dims + fixed(indices.dims)[-1]
    _within_limit(math.prod(sizes[:last]))
    flat = _flat_indices(op, indices, sizes[batch_dims:last])
    for axis in range(batch_dims):
        flat += _along(op, sizes[axis], axis, flat.rank, DataType.FLOAT) * math.prod(sizes[axis + 1 : last])
    return op.Gather(op.reshape(x, [-1, *sizes[last:]]), op.cast(flat, DataType.INT64))


@OPS.add("ScatterND")
def _scatter_tuples(op: Builder, node: ir.Node, x: Value, indices: Value, updates: Value) -> Value:
    """Each row picks the last update that names it, or else itself."""
    sizes, depth = fixed(x.dims), fixed(indices.dims)[-1]
    rows, count = math.prod(sizes[:depth]), math.prod(fixed(indices.dims[:-1]))
    own = np.arange(rows)
    if indices.array is not None:
        places = np.ravel_multi_index(tuple(indices.array.reshape(-1, depth).T), sizes[:depth], "wrap")
        own[places] = rows + np.arange(count)
        sources = op.tensor(own)
    else:
        _within_limit(rows * count)
        hits = op.Equal(op.reshape(_flat_indices(op, indices, sizes[:depth]), [1, count]), own[:, None])
        latest = op.ReduceMax(op.cast(hits, DataType.FLOAT) * (rows + np.arange(count)), [1], keepdims=0)
        sources = op.cast(op.Max(latest, own), DataType.INT64)
    both = op.Concat(op.reshape(x, [rows, -1]), op.reshape(updates, [count, -1]), axis=0)
    return op.reshape(op.Gather(both, sources), sizes)


@OPS.add("ScatterElements")
def _scatter_elements(op: Builder, node: ir.Node, x: Value, indices: Value, updates: Value, *, axis: int = 0) -> Value:
    sizes = fixed(x.dims)
    _within_limit(math.prod(sizes))
    places = op.GatherElements(np.arange(math.prod(sizes)).reshape(sizes), indices, axis=axis)
    return op.reshape(op.ScatterND(op.reshape(x, [-1]), op.reshape(places, [-1, 1]), op.reshape(updates, [-1])), sizes)


@OPS.add("ScatterElements", since=FIVE, below=EVER)
def _with_axis_from_front(
    op: Builder, node: ir.Node, x: Value, *others: Value, axis: int = 0, **how: str
) -> Value | None:
    return op.ScatterElements(x, *others, axis=x.axis(axis), **how) if axis < 0 else None


@OPS.add("OneHot")
def _one_hot(op: Builder, node: ir.Node, indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    (count,), axis = constant(depth, "the depth"), indices.axis(axis, extra=1)
    wanted = op.Unsqueeze(_from_front(op, op.cast(indices, DataType.INT64), count), [axis])
    hot = op.Equal(wanted, _along(op, count, axis, wanted.rank))
    return op.Where(hot, op.Gather(values, 1), op.Gather(values, 0))


@OPS.add("ReverseSequence", below=EVER)
def _reverse_sequence(
    op: Builder, node: ir.Node, x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0
) -> Value:
    steps = _along(op, fixed(x.dims)[time_axis], time_axis, x.rank)
    lengths = op.reshape(lengths, [x.dims[batch_axis], *[1] * (x.rank - batch_axis - 1)])
    return op.GatherElements(
        x, op.Expand(op.Where(steps < lengths, lengths - 1 - steps, steps), x.dims), axis=time_axis
    )


@OPS.add("TopK")
def _top_k(
    op: Builder, node: ir.Node, x: Value, k: Value, *, axis: int = -1, largest: int = 1, **_: int
) -> list[Value]:
    """Its own does not keep the order of equal values, and cannot sort a whole axis."""
    (count,), (size,) = constant(k, "the number of values"), fixed([x.dims[axis]])
    keys = op.cast(op.move_axis(x, axis, -1), DataType.FLOAT)
    rows = op.reshape(keys if largest else -keys, [-1, size])
    if count == 1 or (count <= _MOST_PICKS and math.prod(fixed(x.dims)) * size > _MOST_VALUES):
        places = _by_picking(op, rows, size, count)
    else:
        _within_limit(math.prod(fixed(x.dims)) * size)
        places = _by_ranking(op, rows, size, count)
    places = op.move_axis(op.reshape(op.cast(places, DataType.INT64), [*keys.dims[:-1], count]), -1, axis)
    return [op.GatherElements(x, places, axis=axis), places]


def _by_ranking(op: Builder, rows: Value, size: int, count: int) -> Value:
    """A value's rank is the number of those that come before it."""
    places = np.arange(size, dtype=np.float32)
    own, other = op.Unsqueeze(rows, [2]), op.Unsqueeze(rows, [1])
    is_earlier = op.tensor(places[None]) < places[:, None]
    before = (other > own) | (~(other < own) & is_earlier)
    ranks = op.Unsqueeze(op.ReduceSum(op.cast(before, DataType.FLOAT), [2], keepdims=0), [1])
    return op.ReduceMax(op.cast(op.Equal(ranks, places[:count, None]), DataType.FLOAT) * places, [2], keepdims=0)


def _by_picking(op: Builder, rows: Value, size: int, count: int) -> Value:
    picks, places = [op.ArgMax(rows, axis=1)], np.arange(size)
    taken = op.Equal(picks[0], places)
    for _ in range(count - 1):
        best = op.ReduceMax(op.Where(taken, -np.inf, rows), [1])
        picks.append(op.ArgMax(op.cast(~(taken | (rows < best)), DataType.FLOAT), axis=1))
        taken |= op.Equal(picks[-1], places)
    return op.Concat(*picks, axis=1)
