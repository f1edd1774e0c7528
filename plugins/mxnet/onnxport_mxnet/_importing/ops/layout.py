"""Ops that move, repeat or make elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from onnxport import Builder, InputError, Value
from onnxport_mxnet._importing.nodes import (
    along,
    broadcast,
    computes,
    filled,
    integers,
    layer,
    moves,
    reshaped,
    result_shape,
    shape_of,
)

_MOST_TRANSPOSED_AXES = 6


def _with_size(x: Value, axis: int, size: int) -> list[int]:
    return [*shape_of(x)[:axis], size, *shape_of(x)[axis + 1 :]]


@moves("Reshape", "Squeeze", "Unsqueeze", ignores=["allowzero"])
def reshape(op: Builder, x: Value, _: Value | None = None) -> Value:
    dims = result_shape(op)
    if math.prod(dims) != math.prod(shape_of(x)):
        raise InputError(f"a tensor of shape {x.shape} cannot get the shape {list(dims)}; check the input shapes")
    return reshaped(op, x, dims)


@moves("Flatten")
def flatten(op: Builder, x: Value, *, axis: int = 1) -> Value:
    return layer(op, "Flatten", [x], result_shape(op)) if axis == 1 and x.rank > 2 else reshape(op, x)


@moves("Transpose")
def transpose(op: Builder, x: Value, *, perm: Sequence[int] | None = None) -> Value:
    dims, order = result_shape(op), list(range(x.rank))[::-1] if perm is None else list(perm)
    moved = [axis for axis in order if x.dims[axis] != 1]
    if moved == sorted(moved):
        return reshaped(op, x, dims)
    if x.rank <= _MOST_TRANSPOSED_AXES:
        return layer(op, "transpose", [x], dims, axes=order)
    current, sizes = list(range(x.rank)), shape_of(x)
    for place, axis in enumerate(order):
        if (other := current.index(axis)) != place:
            current[place], current[other] = axis, current[place]
            x = layer(op, "SwapAxis", [x], [sizes[each] for each in current], dim1=place, dim2=other)
    return x


@moves("Concat")
def concat(op: Builder, *parts: Value, axis: int) -> Value:
    kept = [part for part in parts if 0 not in part.dims]
    if len(kept) == 1:
        return kept[0]
    return layer(op, "Concat", kept, result_shape(op), dim=parts[0].axis(axis), num_args=len(kept))


def _picked(op: Builder, x: Value, axis: int, positions: range) -> Value:
    dims = _with_size(x, axis, len(positions))
    if not positions:
        return op.tensor(np.empty(dims, x.dtype.numpy()))
    if len(positions) > 1 and positions.step < 0:
        return layer(op, "reverse", [_picked(op, x, axis, positions[::-1])], axis=axis)
    if len(positions) > 1 and positions.step > 1:
        return op.Gather(x, np.array(positions, np.int64), axis=axis)
    if len(positions) == x.dims[axis]:
        return x
    return layer(op, "slice_axis", [x], dims, axis=axis, begin=positions[0], end=positions[-1] + 1)


@moves("Slice")
def slice_(
    op: Builder, x: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None
) -> Value:
    for place, (start, end) in enumerate(zip(integers(starts), integers(ends), strict=True)):
        axis, step = x.axis(integers(axes)[place]) if axes else place, integers(steps)[place] if steps else 1
        size = int(x.dims[axis])
        # Going backward, ONNX clamps the start to the first element.
        x = _picked(op, x, axis, range(size)[max(start, -size) : end : step])
    return x


@moves("Split")
def split(op: Builder, x: Value, sizes: Value | None = None, *, axis: int = 0, num_outputs: int = 0) -> list[Value]:
    axis, positions = x.axis(axis), range(int(x.dims[axis]))
    lengths = integers(sizes) or [-(-len(positions) // num_outputs)] * num_outputs
    ends = np.cumsum(lengths).tolist()
    return [_picked(op, x, axis, positions[end - length : end]) for end, length in zip(ends, lengths, strict=True)]


@moves("Expand")
def expand(op: Builder, x: Value, _: Value) -> Value:
    return broadcast(op, x, result_shape(op))


@moves("Tile")
def tile(op: Builder, x: Value, repeats: Value) -> Value:
    dims, pairs = result_shape(op), list(zip(integers(repeats), shape_of(x), strict=True))
    spaced = reshaped(op, x, [size for _, own in pairs for size in (1, own)])
    return reshaped(op, broadcast(op, spaced, [size for pair in pairs for size in pair]), dims)


@moves("Pad")
def pad(
    op: Builder,
    x: Value,
    pads: Value,
    fill: Value | None = None,
    axes: Value | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Value:
    dims, amounts = result_shape(op), integers(pads)
    chosen = [x.axis(axis) for axis in integers(axes)] if axes else range(x.rank)
    widths = dict(zip(chosen, zip(amounts, amounts[len(chosen) :], strict=False), strict=True))
    fill = op.tensor(0, x.dtype) if fill is None or 0 in fill.dims else fill
    for axis, (before, after) in widths.items():
        x = _picked(op, x, axis, range(int(x.dims[axis]))[max(-before, 0) : min(after, 0) or None])
    widths = {
        axis: (max(before, 0), max(after, 0)) for axis, (before, after) in widths.items() if max(before, after) > 0
    }
    if mode == "constant" and 0 in x.dims:
        return filled(op, dims, fill, x.dtype)
    with_zeros = mode == "constant" and fill.array is not None and fill.array.item() == 0
    if with_zeros and x.dtype == DataType.FLOAT and x.rank in (4, 5) and min(widths, default=0) > 1:
        pad_width = [width for axis in range(x.rank) for width in widths.get(axis, (0, 0))]
        return layer(op, "Pad", [x], dims, mode=mode, pad_width=pad_width)
    for axis, pair in widths.items():
        if mode == "constant":
            margins = [[filled(op, _with_size(x, axis, width), fill, x.dtype)] if width else [] for width in pair]
            x = op.Concat(*margins[0], x, *margins[1], axis=axis)
        else:
            x = op.Gather(x, np.pad(np.arange(int(x.dims[axis]), dtype=np.int64), pair, mode), axis=axis)
    return x


@moves("ReverseSequence")
def reverse_sequence(op: Builder, x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    times = along(op, np.arange(int(x.dims[time_axis]), dtype=np.int64), time_axis, x.rank)
    lengths = along(op, lengths, batch_axis, x.rank)
    sources = op.Where(times < lengths, lengths - 1 - times, times)
    return op.GatherElements(x, broadcast(op, sources, shape_of(x)), axis=time_axis)


@moves("ConstantOfShape")
def constant_of_shape(op: Builder, _: Value, *, value: ir.TensorProtocol | None = None) -> Value:
    fill = op.tensor(0.0 if value is None else value.numpy())
    return filled(op, result_shape(op), fill, DataType.INT32 if fill.dtype == DataType.BOOL else fill.dtype)


@computes("Range", ignores=["stash_type"])
def range_(op: Builder, start: Value, limit: Value, delta: Value) -> Value:
    first, last, step = (np.float64(each.array.item()) for each in (start, limit, delta))  # type: ignore[union-attr]
    if not step or not math.isfinite((last - first) / step):
        raise InputError(f"the range from {first} to {last} by {step} has no end")
    count = max(math.ceil((last - first) / step), 0)
    if not count:
        return op.tensor(np.empty(0, start.dtype.numpy()))
    return layer(op, "_arange", [], [count], start=0, stop=count, dtype=start.dtype) * delta + start


@moves("EyeLike", ignores=["dtype"])
def eye_like(op: Builder, x: Value, *, k: int = 0) -> Value:
    return op.Equal(op.arange(x.dims[1]) - op.Unsqueeze(op.arange(x.dims[0]), [1]), k)
