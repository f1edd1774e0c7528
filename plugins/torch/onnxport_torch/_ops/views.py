"""Ops that change a tensor's shape or the order of its axes."""

from __future__ import annotations

from collections.abc import Sequence

from onnxport import Builder, Value, translates
from onnxport.plugin import Dim, product
from onnxport_torch._ops.axes import along, at_least_1d, broadcast_dims, chosen_axes, expand_to, flat, with_size


@translates("aten::view.default", "aten::view_copy.default", "aten::_unsafe_view", "aten::reshape")
@translates("aten::_reshape_copy", "aten::_reshape_alias", "aten::_reshape_alias_copy")
def reshape(op: Builder, x: Value, size: Sequence[Dim], _stride: object = None) -> Value:
    return op.reshape(x, size)


@translates("aten::view_as", "aten::reshape_as")
def reshape_as(op: Builder, x: Value, other: Value) -> Value:
    return op.reshape(x, other.dims)


@translates("aten::flatten.using_ints", "aten::ravel")
def flatten(op: Builder, x: Value, start_dim: int = 0, end_dim: int = -1) -> Value:
    start, stop = x.axis(start_dim), x.axis(end_dim) + 1
    return op.reshape(x, [*x.dims[:start], product(x.dims[start:stop]), *x.dims[stop:]])


@translates("aten::unflatten.int")
def unflatten(op: Builder, x: Value, dim: int, sizes: Sequence[Dim]) -> Value:
    known = product(size for size in sizes if size != -1)
    return op.reshape(x, with_size(x.dims, dim, *(x.dims[dim] // known if size == -1 else size for size in sizes)))


@translates("aten::squeeze", "aten::squeeze_copy")
def squeeze(op: Builder, x: Value, dim: int | Sequence[int] | None = None) -> Value:
    axes = [axis for axis in chosen_axes(x, dim) if x.dims[axis] == 1]
    return op.Squeeze(x, axes) if axes and dim not in ([], ()) else x


@translates("aten::unsqueeze", "aten::unsqueeze_copy")
def unsqueeze(op: Builder, x: Value, dim: int) -> Value:
    return op.Unsqueeze(x, [x.axis(dim, extra=1)])


@translates("aten::permute", "aten::permute_copy")
def permute(op: Builder, x: Value, dims: Sequence[int]) -> Value:
    return op.transpose(x, dims)


@translates("aten::transpose.int", "aten::transpose_copy.int", "aten::swapaxes", "aten::swapdims")
@translates("aten::mT", "aten::mH", "aten::adjoint")
def transpose(op: Builder, x: Value, dim0: int = -2, dim1: int = -1) -> Value:
    if x.rank < 2:
        return x
    order = list(range(x.rank))
    order[dim0], order[dim1] = order[dim1], order[dim0]
    return op.transpose(x, order)


@translates("aten::t", "aten::t_copy", "aten::numpy_T", "aten::matrix_H")
def reverse_axes(op: Builder, x: Value) -> Value:
    return op.transpose(x, range(x.rank)[::-1])


@translates("aten::movedim", "aten::moveaxis")
def movedim(op: Builder, x: Value, source: int | Sequence[int], destination: int | Sequence[int]) -> Value:
    if not x.rank:
        return x
    sources, places = ([axes] if isinstance(axes, int) else axes for axes in (source, destination))
    moved = {x.axis(place): x.axis(axis) for axis, place in zip(sources, places, strict=True)}
    others = (axis for axis in range(x.rank) if axis not in moved.values())
    return op.transpose(x, [moved[place] if place in moved else next(others) for place in range(x.rank)])


@translates("aten::expand", "aten::expand_copy", "aten::broadcast_to", ignores=["implicit"])
def expand(op: Builder, x: Value, size: Sequence[Dim]) -> Value:
    return expand_to(op, x, [x.dims[axis] if dim == -1 else dim for axis, dim in enumerate(size, -len(size))])


@translates("aten::expand_as")
def expand_as(op: Builder, x: Value, other: Value) -> Value:
    return expand_to(op, x, other.dims)


@translates("aten::broadcast_tensors")
def broadcast_tensors(op: Builder, tensors: Sequence[Value]) -> list[Value]:
    dims = broadcast_dims(*(tensor.dims for tensor in tensors))
    return [expand_to(op, tensor, dims) for tensor in tensors]


@translates("aten::repeat", "aten::tile")
def repeat(op: Builder, x: Value, repeats: Sequence[Dim]) -> Value:
    if len(repeats) > x.rank:
        x = op.Unsqueeze(x, list(range(len(repeats) - x.rank)))
    if all(count == 1 for count in repeats):
        return x
    return op.Tile(x, [*[1] * (x.rank - len(repeats)), *repeats])


@translates("aten::flip")
def flip(op: Builder, x: Value, dims: Sequence[int]) -> Value:
    for axis in chosen_axes(x, dims) if dims else ():
        if x.dims[axis] not in (0, 1):
            x = op.slice(x, axis, step=-1)
    return x


@translates("aten::roll")
def roll(op: Builder, x: Value, shifts: Sequence[Dim], dims: Sequence[int] = ()) -> Value:
    if 0 in x.dims:
        return x
    rolled = at_least_1d(op, x) if dims else flat(op, x)
    for shift, axis in zip(shifts, dims or [0], strict=True):
        before = rolled.dims
        if (cut := -shift % before[axis]) != 0:
            parts = op.slice(rolled, axis, cut), op.slice(rolled, axis, None, cut)
            rolled = op.declare(op.Concat(*parts, axis=axis), before)
    return op.reshape(rolled, x.dims)


@translates("aten::meshgrid")
def meshgrid(op: Builder, tensors: Sequence[Value], *, indexing: str = "ij") -> list[Value]:
    axes = list(range(len(tensors)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    lines = [along(op, flat(op, tensor), axis, len(tensors)) for tensor, axis in zip(tensors, axes, strict=True)]
    return broadcast_tensors(op, lines)
