"""Ops that move, mirror or repeat elements."""

from __future__ import annotations

from typing import Literal

import numpy as np

from onnxport import Builder, InputError, Value, translates
from onnxport.plugin import Dim
from onnxport_mxnet._ops._checks import require_positive, require_rank, require_table
from onnxport_mxnet._ops._tensors import expand, flat, with_rank
from onnxport_mxnet._symbols.attributes import Axes, Length, Shape


@translates("transpose", "_np_transpose", "_npi_transpose")
def transpose(op: Builder, x: Value, *, axes: Axes | None = None) -> Value:
    order = [x.axis(axis) for axis in axes or reversed(range(x.rank))]
    if sorted(order) != list(range(x.rank)):
        raise InputError(f"{axes} is not an order of the axes of a tensor of shape {x.shape}")
    return op.transpose(x, order)


@translates("SwapAxis")
def swap_axes(op: Builder, x: Value, *, dim1: int = 0, dim2: int = 0) -> Value:
    swapped = {x.axis(dim1): dim2, x.axis(dim2): dim1}
    return op.transpose(x, [swapped.get(axis, axis) for axis in range(x.rank)])


@translates("_np_moveaxis", "_npi_moveaxis")
def move_axes(op: Builder, x: Value, *, source: Axes, destination: Axes) -> Value:
    moved = dict(zip(map(x.axis, destination), map(x.axis, source), strict=True))
    others = (axis for axis in range(x.rank) if axis not in moved.values())
    return op.transpose(x, [moved[axis] if axis in moved else next(others) for axis in range(x.rank)])


@translates("_npi_rollaxis")
def roll_axis(op: Builder, x: Value, *, axis: int, start: int = 0) -> Value:
    start += x.rank * (start < 0)
    return op.move_axis(x, axis, start - (x.axis(axis) < start))


@translates("reverse")
def reverse(op: Builder, x: Value, *, axis: Axes) -> Value:
    for index in map(x.axis, axis):
        x = op.declare(op.slice(x, index, step=-1), x.dims)
    return x


@translates("_npi_flip")
def flip(op: Builder, x: Value, *, axis: Axes | None) -> Value:
    return reverse(op, x, axis=tuple(range(x.rank)) if axis is None else axis)


@translates("_npi_rot90")
def rot90(op: Builder, x: Value, *, k: int = 1, axes: tuple[int, int] | None = None) -> Value:
    first, second = axes or (0, 1)
    mirrored = reverse(op, x, axis=[(), (second,), (first, second), (first,)][k % 4])
    return swap_axes(op, mirrored, dim1=first, dim2=second) if k % 2 else mirrored


@translates("_np_roll", "_npi_roll")
def roll(op: Builder, x: Value, *, shift: tuple[int, ...] | None = None, axis: Axes | None = None) -> Value:
    if not shift or 0 in x.dims:
        return x
    if axis is None:
        return op.reshape(roll(op, flat(op, x), shift=shift[:1], axis=(0,)), x.dims)
    # Where an axis is named twice, MXNet keeps the last shift; numpy adds them.
    shifts = dict(zip(map(x.axis, axis), shift * len(axis) if len(shift) == 1 else shift, strict=True))
    for index, distance in shifts.items():
        if (cut := -distance % x.dims[index] if distance else 0) != 0:
            x = op.declare(op.Concat(op.slice(x, index, cut), op.slice(x, index, 0, cut), axis=index), x.dims)
    return x


@translates("tile")
def tile(op: Builder, x: Value, *, reps: Shape) -> Value:
    x = with_rank(op, x, len(reps))
    return x if set(reps) <= {1} else op.Tile(x, [*[1] * (x.rank - len(reps)), *reps])


@translates("repeat")
def repeat(op: Builder, x: Value, *, repeats: Length, axis: int | None = None) -> Value:
    if axis is None or repeats == 0:
        x, axis = flat(op, x), 0
    if repeats == 1:
        return x
    after = x.axis(axis) + 1
    copies = expand(op, op.Unsqueeze(x, [after]), [*x.dims[:after], repeats, *x.dims[after:]])
    return op.reshape(copies, [*x.dims[: after - 1], x.dims[after - 1] * repeats, *x.dims[after:]])


@translates("_npi_repeats")
def repeat_each(op: Builder, x: Value, *, repeats: tuple[int, ...], axis: Literal[0] | None = None) -> Value:
    """MXNet swaps the axis to the front first, and its kernel is right for no other."""
    if len(repeats) == 1:
        return repeat(op, x, repeats=repeats[0], axis=axis)
    if axis is None:
        x, axis = flat(op, x), 0
    op.require_equal(x.dims[x.axis(axis)], len(repeats), "the size of the axis and the number of repeats")
    op.require_at_least(min(repeats), 0, "the least of the repeats")
    require_table(sum(repeats))
    return op.Gather(x, np.repeat(np.arange(len(repeats)), repeats), axis=axis)


@translates("broadcast_to")
def broadcast_to(op: Builder, x: Value, *, shape: Shape = ()) -> Value:
    op.require_equal(x.rank, len(shape), "the ranks of the input and the target shape")
    return expand(op, x, [new or old for old, new in zip(x.dims, shape, strict=True)])


@translates("_npi_broadcast_to")
def numpy_broadcast_to(op: Builder, x: Value, *, shape: Shape = ()) -> Value:
    return expand(op, x, [x.dims[x.axis(axis - len(shape))] if size == -2 else size for axis, size in enumerate(shape)])


@translates("broadcast_axis")
def broadcast_axis(op: Builder, x: Value, *, axis: Axes = (), size: Shape = ()) -> Value:
    op.require_equal(len(axis), len(size), "the numbers of axes and sizes")
    sizes: dict[int, Dim] = dict(zip(map(x.axis, axis), size, strict=True))
    return expand(op, x, [sizes.get(index, old) for index, old in enumerate(x.dims)])


@translates("broadcast_like")
def broadcast_like(
    op: Builder, x: Value, like: Value, *, lhs_axes: Axes | None = None, rhs_axes: Axes | None = None
) -> Value:
    if lhs_axes is None or rhs_axes is None:
        return expand(op, x, like.dims)
    op.require_equal(len(lhs_axes), len(rhs_axes), "the numbers of lhs_axes and rhs_axes")
    sizes = {x.axis(own): like.dims[like.axis(other)] for own, other in zip(lhs_axes, rhs_axes, strict=True)}
    return expand(op, x, [sizes.get(index, old) for index, old in enumerate(x.dims)])


@translates("depth_to_space")
def depth_to_space(op: Builder, x: Value, *, block_size: int) -> Value:
    require_rank(x, 4)
    require_positive(block_size=block_size)
    op.require_equal(x.dims[1] % block_size**2, 0, "the remainder of the channels divided by a block's area, and zero,")
    return op.DepthToSpace(x, blocksize=block_size)


@translates("space_to_depth")
def space_to_depth(op: Builder, x: Value, *, block_size: int) -> Value:
    require_rank(x, 4)
    require_positive(block_size=block_size)
    return op.SpaceToDepth(x, blocksize=block_size)
