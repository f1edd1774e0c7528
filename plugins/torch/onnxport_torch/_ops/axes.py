"""Axes and shapes, as torch's ops read them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

from onnxport import Builder, Value
from onnxport.plugin import Dim, Size, maximum, minimum, product


def chosen_axes(x: Value, dim: int | Sequence[int] | None) -> list[int]:
    """The axes that `dim` names, in order. None or an empty list names all; a 0-d tensor has none."""
    named = [dim] if isinstance(dim, int) else dim
    return sorted(x.axis(axis) for axis in named) if named and x.rank else list(range(x.rank))


def at_least_1d(op: Builder, x: Value) -> Value:
    """torch lets ops along an axis treat a 0-d tensor as one element."""
    return x if x.rank else op.reshape(x, [1])


def flat(op: Builder, x: Value) -> Value:
    return op.reshape(x, [product(x.dims)])


def with_size(dims: Sequence[Dim], axis: int, *sizes: Dim) -> list[Dim]:
    """`dims` with `sizes` in the place of `axis`."""
    axis %= len(dims)
    return [*dims[:axis], *sizes, *dims[axis + 1 :]]


def along(op: Builder, vector: Value, axis: int, rank: int) -> Value:
    """A 1-D tensor that broadcasts along `axis` of a tensor of this rank."""
    trailing = rank - 1 - axis % rank
    return op.Unsqueeze(vector, list(range(1, trailing + 1))) if trailing else vector


def positions(op: Builder, x: Value, axis: int) -> Value:
    """Each element's index along `axis`, in a shape that broadcasts to that of `x`."""
    return along(op, op.arange(x.dims[axis]), axis, x.rank)


def _broadcast_size(first: Dim, second: Dim) -> Dim:
    if isinstance(first, Size) and isinstance(second, Size) and first != second:
        # Either may turn out to be the 1, and the other may be 0.
        return maximum(first, second) * minimum(minimum(first, second), 1)
    return min(first, second, key=lambda dim: (dim == 1, isinstance(dim, Size)))


def broadcast_dims(*shapes: Sequence[Dim]) -> list[Dim]:
    """The shape that all of `shapes` broadcast to."""
    columns = itertools.zip_longest(*map(reversed, shapes), fillvalue=1)
    return [functools.reduce(_broadcast_size, column) for column in columns][::-1]


def expand_to(op: Builder, x: Value, dims: Sequence[Dim]) -> Value:
    """`x` broadcast to `dims`, with no node if it has them."""
    if x.dims == tuple(dims):
        return x
    own = [None] * (len(dims) - x.rank) + list(x.dims)
    # A 1 keeps the size, which spares the graph from computing it.
    return op.declare(op.Expand(x, [1 if old == new else new for old, new in zip(own, dims, strict=True)]), dims)


def per_axis(values: int | Sequence[int], count: int) -> list[int]:
    """One value for each of `count` axes, where torch lets a single one stand for all."""
    listed = [values] if isinstance(values, int) else list(values)
    return listed * count if len(listed) == 1 else listed


def inverse_order(order: Sequence[int]) -> list[int]:
    """The order of axes that undoes a transposition."""
    return sorted(range(len(order)), key=order.__getitem__)
