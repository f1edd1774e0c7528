"""Slices, and assignment to them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from onnxport import Builder, InputError, Value, translates
from onnxport.plugin import Dim, product
from onnxport_mxnet._ops._tensors import expand, flat
from onnxport_mxnet._symbols.attributes import Axes

Bounds = tuple[int | None, ...]
_Range = tuple[int, Dim | None, Dim | None, int]

_FAR = 2**63 - 1


def _slice(op: Builder, x: Value, ranges: Iterator[_Range]) -> Value:
    """One Slice node for all (axis, start, stop, step) that cut anything."""
    rows: list[tuple[Dim, Dim, int, int]] = []
    for axis, start, stop, step in ranges:
        if step < 0:
            x = op.slice(x, axis, start, stop, step)
        elif start not in (None, 0) or stop not in (None, x.dims[axis]) or step != 1:
            rows.append((0 if start is None else start, _FAR if stop is None else stop, axis, step))
    if not rows:
        return x
    starts, stops, axes, steps = map(list, zip(*rows, strict=True))
    return op.Slice(x, starts, stops, axes, None if set(steps) == {1} else steps)


def _ranges(x: Value, begin: Bounds, end: Bounds, step: Bounds) -> Iterator[_Range]:
    if len(begin) != len(end) or len(begin) > x.rank or len(step) > len(begin) or 0 in step:
        raise InputError(
            f"begin={begin}, end={end} and step={step} do not describe a slice of a tensor of shape {x.shape}"
        )
    for axis, (start, stop, stride) in enumerate(itertools.zip_longest(begin, end, step)):
        yield axis, start, stop, stride or 1


@translates("slice")
def slice_(op: Builder, x: Value, *, begin: Bounds, end: Bounds, step: Bounds = ()) -> Value:
    return _slice(op, x, _ranges(x, begin, end, step))


@translates("slice_axis")
def slice_axis(op: Builder, x: Value, *, axis: int, begin: int, end: int | None) -> Value:
    axis = x.axis(axis)
    # Unlike `slice`, this clamps nothing.
    op.require_at_least(x.dims[axis], max(abs(begin), abs(end or 0)), f"the size of the sliced axis {axis}")
    size = x.dims[axis]
    first, last = (index + size if index < 0 else index for index in (begin, end or 0))
    result = op.slice(x, axis, begin, end)
    if result is x or isinstance(size, int):
        return result
    length = (size if end is None else last) - first
    op.require_at_least(length, 1, "the length of the slice")
    return op.declare(result, [*x.dims[:axis], length, *x.dims[axis + 1 :]])


@translates("slice_like")
def slice_like(op: Builder, x: Value, like: Value, *, axes: Axes = ()) -> Value:
    # A negative axis counts from the end of `x` in both tensors.
    chosen = sorted(set(map(x.axis, axes))) or range(x.rank)
    dims = list(x.dims)
    for axis in chosen:
        dims[axis] = like.dims[like.axis(axis)]
        op.require_at_least(x.dims[axis], dims[axis], f"the size of the sliced axis {axis}")
    result = _slice(op, x, ((axis, None, dims[axis], 1) for axis in chosen))
    return x if result is x else op.declare(result, dims)


@translates("_slice_assign")
def slice_assign(op: Builder, x: Value, values: Value, *, begin: Bounds, end: Bounds, step: Bounds = ()) -> Value:
    positions = slice_(op, op.reshape(op.arange(product(x.dims)), x.dims), begin=begin, end=end, step=step)
    values = expand(op, op.cast(values, x.dtype), positions.dims)
    return op.reshape(op.ScatterElements(flat(op, x), flat(op, positions), flat(op, values)), x.dims)


@translates("_slice_assign_scalar")
def slice_fill(op: Builder, x: Value, *, begin: Bounds, end: Bounds, step: Bounds = (), scalar: float = 0.0) -> Value:
    return slice_assign(op, x, op.tensor(scalar, x.dtype), begin=begin, end=end, step=step)
