"""Ops that only move, copy or leave out elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnxport._commands.gradient.rules.table import (
    RULES,
    Gradients,
    add_along,
    add_at_places,
    fixed,
    node_of,
    places_in,
    rule,
)
from onnxport._model.errors import UnsupportedError
from onnxport._model.sizes import Dim, maximum, minimum, never_negative
from onnxport._translate.building.builder import Builder
from onnxport._translate.building.value import Value
from onnxport._translate.lowering.windows import pad_axis

RULES.update(
    Expand=lambda op, grad, y, x, shape: grad,
    Gather=lambda op, grad, y, x, indices, *, axis=0: add_along(op, grad, indices, x.dims, x.axis(axis)),
    Trilu=lambda op, grad, y, x, offset=None, *, upper=1: op.Trilu(grad, offset, upper=upper),
)


@rule("Reshape", "Flatten", "Squeeze", "Unsqueeze")
def _reshape(op: Builder, grad: Value, y: Value, x: Value, *_shape: Value, **_attributes: Any) -> Value:
    return op.reshape(grad, x.dims)


@rule("Transpose")
def _transpose(op: Builder, grad: Value, y: Value, x: Value, *, perm: Sequence[int] = ()) -> Value:
    order = list(perm or reversed(range(x.rank)))
    return op.transpose(grad, [order.index(axis) for axis in range(x.rank)])


@rule("Concat")
def _concat(op: Builder, grad: Value, y: Value, *parts: Value, axis: int) -> Gradients:
    gradients = []
    start: Dim = 0
    for part in parts:
        stop = start + part.dims[axis]
        gradients.append(op.declare(op.Slice(grad, [start], [stop], [y.axis(axis)]), part.dims))
        start = stop
    return gradients


@rule("Split")
def _split(op: Builder, grads: Sequence[Value], y: Value, x: Value, *_sizes: Value, axis: int = 0, **_: Any) -> Value:
    return op.declare(op.Concat(*grads, axis=axis), x.dims)


@rule("Slice")
def _slice(
    op: Builder,
    grad: Value,
    y: Value,
    x: Value,
    starts: Value,
    ends: Value,
    axes: Value | None = None,
    steps: Value | None = None,
) -> Value:
    for index, axis in enumerate(range(int(starts.dims[0])) if axes is None else map(x.axis, fixed(axes, "axes"))):
        size, dims = x.dims[axis], [*grad.dims[:axis], x.dims[axis], *grad.dims[axis + 1 :]]
        start = starts.contents[index] if starts.contents else None
        is_solid = steps is None or (steps.contents is not None and steps.contents[index] == 1)
        if is_solid and start is not None and (isinstance(start, int) or never_negative(start)):
            before = minimum(start, size) if never_negative(start) else maximum(start + size, 0)
            grad = pad_axis(op, grad, axis, before, size - before - grad.dims[axis])
        else:
            first, last, step = (each and op.slice(each, 0, index, index + 1) for each in (starts, ends, steps))
            kept = op.declare(op.Slice(op.arange(size), first, last, [0], step), [grad.dims[axis]])
            grad = add_along(op, grad, kept, dims, axis)
        grad = op.declare(op.Identity(grad), dims)
    return grad


@rule("Compress", "GatherElements", "GatherND", "ReverseSequence", "Tile")
def _by_tracking(op: Builder, grad: Value, y: Value, x: Value, *others: Value | None, **attributes: Any) -> Value:
    """The same op, applied to the indices of the elements, shows where each came from."""
    (origins,) = op._emit_as_written(node_of(y).op_type, [places_in(op, x), *others], attributes)
    return add_at_places(op, grad, origins, x.dims)


@rule("Pad")
def _pad(
    op: Builder,
    grad: Value,
    y: Value,
    x: Value,
    pads: Value,
    fill: Value | None = None,
    axes: Value | None = None,
    *,
    mode: str = "constant",
) -> Gradients:
    if mode != "constant":
        return _by_tracking(op, grad, y, x, pads, None, axes, mode=mode)
    inside = op.Pad(op.full(x.dims, 1, x.dtype), pads, None, axes)
    crops = -pads if pads.contents is None else [-amount for amount in pads.contents]
    of_fill = op.declare(op.Where(inside > 0, 0, grad), grad.dims)
    return [op.declare(op.Pad(grad, crops, None, axes), x.dims), None, of_fill]


@rule("ScatterElements", "ScatterND")
def _scatter(
    op: Builder,
    grad: Value,
    y: Value,
    x: Value,
    indices: Value,
    updates: Value,
    *,
    reduction: str = "none",
    **axis: int,
) -> Gradients:
    if reduction not in ("none", "add"):
        raise UnsupportedError(f"it has no gradient rule for the reduction '{reduction}'")
    node = node_of(y)
    (of_updates,) = op.emit(node.op_type.replace("Scatter", "Gather"), grad, indices, **axis)
    if reduction == "none":
        (grad,) = op.emit(node.op_type, grad, indices, op.full(updates.dims, 0, grad.dtype), **axis)
    return [grad, None, op.declare(of_updates, updates.dims)]
