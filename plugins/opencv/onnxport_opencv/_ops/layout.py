"""Ops that only move values."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from onnxport import Builder, UnsupportedError, Value
from onnxport.plugin import Dim, product
from onnxport_opencv._rules import OPS, Expand, constant, fixed

_INT32_END = 2**31 - 1


@OPS.add("Squeeze Unsqueeze")
def _with_other_rank(op: Builder, node: ir.Node, x: Value, given: Value | None = None, *, axes: Any = ()) -> Value:
    axes = axes if given is None else constant(given, "the axes")
    dims: list[Dim] = list(x.dims)
    if node.op_type == "Squeeze":
        gone = {x.axis(axis) for axis in axes} or {axis for axis, dim in enumerate(dims) if dim == 1}
        return op.reshape(x, [dim for axis, dim in enumerate(dims) if axis not in gone])
    for axis in sorted(x.axis(axis, extra=len(axes)) for axis in axes):
        dims.insert(axis, 1)
    return op.reshape(x, dims)


@OPS.add("Flatten")
def _flatten(op: Builder, node: ir.Node, x: Value, *, axis: int = 1) -> Value:
    return op.reshape(x, [product(x.dims[:axis]), product(x.dims[axis:])])


@OPS.add("Expand")
def _expand(op: Builder, node: ir.Node, x: Value, shape: Value) -> Value:
    sizes = constant(shape, "the shape")
    x = op.reshape(x, [*[1] * (len(sizes) - x.rank), *x.dims])
    for axis, size in enumerate(sizes, x.rank - len(sizes)):
        if x.dims[axis] == 1 != size:
            x = op.Gather(x, np.zeros(size, np.int64), axis=axis)
    return x


@OPS.add("Tile")
def _tile(op: Builder, node: ir.Node, x: Value, repeats: Value) -> Value:
    for axis, count in enumerate(constant(repeats, "the repeats")):
        x = x if count == 1 else op.Concat(*[x] * count, axis=axis)
    return x


@OPS.add("Split")
def _split(op: Builder, node: ir.Node, x: Value, sizes: Value | None = None, *, axis: int = 0, split: Any = ()) -> Any:
    parts = split if sizes is None else constant(sizes, "the sizes")
    parts = parts or [fixed([x.dims[axis]])[0] // len(node.outputs)] * len(node.outputs)
    ends = np.cumsum(parts).tolist()
    return [op.slice(x, axis, end - size, end) for size, end in zip(parts, ends, strict=True)]


@OPS.add("Slice")
def _slice(
    op: Builder,
    node: ir.Node,
    x: Value,
    starts: Value,
    ends: Value,
    axes: Value | None = None,
    steps: Value | None = None,
) -> Value | None:
    """It is sure only of one axis at a time, forwards in steps of one, with bounds that lie inside."""
    firsts, lasts = constant(starts, "the start"), constant(ends, "the end")
    places = list(range(len(firsts))) if axes is None else constant(axes, "the axes")
    strides = [1] * len(firsts) if steps is None else constant(steps, "the steps")
    given = list(zip(places, firsts, lasts, strides, strict=True))
    wanted = [_inside(x.axis(axis), x.dims[axis], *bounds) for axis, *bounds in given]
    if wanted == given and strides == [1] and axes is not None:
        return None
    for axis, start, end, step in wanted:
        x = op.Slice(x, [start], [end], [axis]) if step == 1 else op.Gather(x, np.arange(start, end, step), axis=axis)
    return x


def _inside(axis: int, size: Dim, start: int, end: int, step: int) -> tuple[int, int, int, int]:
    if not isinstance(size, int) and step == 1:
        return axis, start, min(end, _INT32_END), step
    (size,) = fixed([size])
    return axis, *slice(max(start, -size), end, step).indices(size)


@OPS.add("Pad")
def _pad(
    op: Builder, node: ir.Node, x: Value, pads: Value, fill: Value | None = None, *, mode: str = "constant"
) -> Value | None:
    amounts = constant(pads, "the padding")
    sides = list(enumerate(zip(amounts[: x.rank], amounts[x.rank :], strict=True)))
    if min(amounts) < 0:
        for axis, (before, after) in sides:
            x = op.slice(x, axis, max(-before, 0), after if after < 0 else None)
        return op.Pad(x, np.maximum(amounts, 0), fill, mode=mode)
    if mode == "constant":
        if fill is None or fill.array is not None:
            return None
        return op.Where(op.Pad(op.full(fixed(x.dims), 1, x.dtype), pads) > 0, op.Pad(x, pads), fill)
    if mode == "reflect" and x.rank == 4 and not any(amounts[:2] + amounts[4:6]):
        return None
    for axis, widths in sides:
        if any(widths):
            places = np.pad(np.arange(fixed([x.dims[axis]])[0]), widths, mode)  # type: ignore[call-overload]
            x = op.Gather(x, places, axis=axis)
    return x


@OPS.add("Concat")
def _concat(op: Builder, node: ir.Node, *inputs: Value, axis: int) -> Value | None:
    """It has no empty tensors."""
    filled = [x for x in inputs if x.dims[axis] != 0]
    if not filled:
        raise UnsupportedError("it has no empty tensors")
    if len(filled) == 1:
        return filled[0]
    return None if len(filled) == len(inputs) and axis >= 0 else op.Concat(*filled, axis=filled[0].axis(axis))


@OPS.add("DepthToSpace SpaceToDepth")
def _expanded(op: Builder, node: ir.Node, *inputs: Value, **attributes: Any) -> None:
    raise Expand
