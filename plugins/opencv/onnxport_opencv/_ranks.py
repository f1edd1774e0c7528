"""OpenCV 4 has no tensor of fewer than two axes, and misplaces the axes of those that it pads or broadcasts.

So each op gets operands of one rank, at least two. The reshapes on either side of it then mostly cancel out.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from onnxport import Builder, Value, passes
from onnxport_opencv._kinds import ELEMENTWISE, REDUCTIONS, UNARY
from onnxport_opencv._ops.reductions import is_global_average, reduced_axes
from onnxport_opencv._rules import Table, again, constant

RANKS = Table()


def _lifted(op: Builder, x: Value, rank: int = 2) -> Value:
    return op.reshape(x, [*[1] * (rank - x.rank), *x.dims])


def _lowered(op: Builder, x: Value, rank: int) -> Value:
    return op.reshape(x, x.dims[x.rank - rank :])


@RANKS.add(" ".join(UNARY))
def _unary(op: Builder, node: ir.Node, x: Value, *others: Value | None, **_: Any) -> Value | None:
    return _lowered(op, again(op, node, [_lifted(op, x), *others]), x.rank) if x.rank < 2 else None


@RANKS.add(" ".join(ELEMENTWISE))
def _elementwise(op: Builder, node: ir.Node, *inputs: Value) -> Value | None:
    rank = max(x.rank for x in inputs)
    if all(x.rank == rank >= 2 for x in inputs):
        return None
    return _lowered(op, again(op, node, [_lifted(op, x, max(rank, 2)) for x in inputs]), rank)


@RANKS.add(" ".join(REDUCTIONS))
def _reduction(
    op: Builder, node: ir.Node, x: Value, given: Value | None = None, *, axes: Sequence[int] = (), **how: int
) -> Value:
    axes = reduced_axes(x, given, axes, how.get("noop_with_empty_axes", 0))
    kept = how.get("keepdims", 1)
    dims = [1 if axis in axes else dim for axis, dim in enumerate(x.dims) if kept or axis not in axes]
    if is_global_average(node, x, axes):
        return op.reshape(op.GlobalAveragePool(x), dims)
    # Over several axes at once, it reads the wrong elements.
    for axis in [axis + max(2 - x.rank, 0) for axis in reversed(axes) if x.dims[axis] != 1]:
        x = op.emit(node.op_type, _lifted(op, x), [axis], keepdims=1)[0]
    return op.reshape(x, dims)


@RANKS.add("ArgMax ArgMin")
def _position(op: Builder, node: ir.Node, x: Value, *, axis: int = 0, keepdims: int = 1, **_: int) -> Value:
    dims = [1 if each == x.axis(axis) else dim for each, dim in enumerate(x.dims) if keepdims or each != x.axis(axis)]
    return op.reshape(again(op, node, [_lifted(op, x)], axis=x.axis(axis) + (x.rank == 1), keepdims=1), dims)


@RANKS.add("Concat Softmax")
def _along_an_axis(op: Builder, node: ir.Node, *inputs: Value, axis: int = -1) -> Value:
    first = inputs[0]
    result = again(op, node, [_lifted(op, x) for x in inputs], axis=first.axis(axis) + (first.rank == 1))
    return _lowered(op, result, first.rank)


@RANKS.add("Slice")
def _slice(op: Builder, node: ir.Node, x: Value, start: Value, end: Value, *_: Value | None) -> Value | None:
    return _lowered(op, op.Slice(_lifted(op, x), start, end, [1]), 1) if x.rank == 1 else None


@RANKS.add("Pad")
def _pad(op: Builder, node: ir.Node, x: Value, pads: Value, fill: Value | None = None, **_: Any) -> Value | None:
    if x.rank != 1:
        return None
    before, after = constant(pads, "the padding")
    return _lowered(op, op.Pad(_lifted(op, x), [0, before, 0, after], fill), 1)


@RANKS.add("Transpose")
def _transpose(op: Builder, node: ir.Node, x: Value, *, perm: Sequence[int] = ()) -> Value:
    return op.transpose(x, perm or range(x.rank)[::-1])


@RANKS.add("Gather")
def _gather(op: Builder, node: ir.Node, x: Value, indices: Value, *, axis: int = 0) -> Value | None:
    """It takes a matrix with a side of one for a vector."""
    rank = 3 if x.rank == 1 or (x.rank == 2 and 1 in x.dims) else x.rank
    if x.rank == rank and (indices.rank >= 2 or indices.const_value is not None):
        return None
    dims = [*x.dims[:axis], *indices.dims, *x.dims[axis + 1 :]]
    return op.reshape(op.Gather(_lifted(op, x, rank), _lifted(op, indices), axis=axis + rank - x.rank), dims)


def merge_reshapes(model: ir.Model) -> None:
    passes.apply_rules(model, {"Reshape": [_merge]})
    passes.apply_rules(model, {"Reshape": [_to_a_scalar]})


def _merge(model: ir.Model, node: ir.Node) -> None:
    shape = passes.small_array(node.inputs[1])
    if shape is not None and shape.all() and (earlier := passes.source_of(node.inputs[0], "Reshape")):
        passes.set_input(node, 0, passes.operand(earlier))
    x, result = passes.operand(node), node.outputs[0]
    if passes.same_shape(x, result) and len(x.shape or ()) >= 2:
        passes.forward(result, x)


def _to_a_scalar(model: ir.Model, node: ir.Node) -> None:
    """It cannot read an empty shape."""
    if (shape := passes.small_array(node.inputs[1])) is not None and not shape.size:
        passes.replace_node(model, node, _scalar)


def _scalar(op: Builder, x: Value, shape: Value) -> Value:
    single = op.reshape(x, [1, 1])
    return op.ReduceSum(single, [0, 1], keepdims=0) if x.dtype.is_floating_point() else op.Squeeze(single, [0, 1])
