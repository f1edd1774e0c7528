"""Reductions, running sums and products of matrices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxport import Builder, Value
from onnxport.plugin import product
from onnxport_opencv._kinds import REDUCTIONS
from onnxport_opencv._rules import EVER, OPS, Expand, constant, fixed


def reduced_axes(x: Value, given: Value | None, axes: Sequence[int], noop_with_empty_axes: int = 0) -> list[int]:
    axes = axes if given is None else constant(given, "the axes")
    return sorted(map(x.axis, axes)) if axes or noop_with_empty_axes else list(range(x.rank))


def is_global_average(node: ir.Node, x: Value, axes: list[int]) -> bool:
    """That has a sound layer of its own."""
    return (node.op_type, x.rank, axes) == ("ReduceMean", 4, [2, 3])


@OPS.add("ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceSumSquare")
def _from_a_sum(op: Builder, node: ir.Node, x: Value, *, axes: Sequence[int] = (), keepdims: int = 1) -> Value:
    """Its own count the first element in another way than the rest."""
    axes = reduced_axes(x, None, axes)

    def total(terms: Value) -> Value:
        return op.ReduceSum(terms, axes, keepdims=keepdims)

    if node.op_type == "ReduceL1":
        return total(op.Abs(x))
    if node.op_type == "ReduceLogSum":
        return op.Log(total(x))
    if node.op_type == "ReduceLogSumExp":
        shift = op.Clip(op.ReduceMax(x, axes), x.dtype.min, x.dtype.max)
        logarithm = op.Log(total(op.Exp(x - shift)))
        return logarithm + op.reshape(shift, logarithm.dims)
    return total(x * x) if node.op_type == "ReduceSumSquare" else op.Sqrt(total(x * x))


@OPS.add(" ".join(REDUCTIONS), below=(4, 14))
def _on_three_axes(
    op: Builder, node: ir.Node, x: Value, given: Value | None = None, *, axes: Sequence[int] = (), **how: int
) -> Value | None:
    """With more, it reads the wrong elements."""
    axes = reduced_axes(x, given, axes, how.get("noop_with_empty_axes", 0))
    if x.rank <= 3 or not axes or is_global_average(node, x, axes):
        return None
    for axis in reversed(axes):
        before, after = x.dims[:axis], x.dims[axis + 1 :]
        grouped = op.reshape(x, [product(before), x.dims[axis], product(after)])
        x = op.reshape(op.emit(node.op_type, grouped, [1])[0], [*before, 1, *after])
    return x if how.get("keepdims", 1) else op.Squeeze(x, axes)


@OPS.add(" ".join(REDUCTIONS), below=(4, 11))
def _along_the_last_axis(
    op: Builder, node: ir.Node, x: Value, given: Value | None = None, *, axes: Sequence[int] = (), **how: int
) -> Value | None:
    """Along another, it starts from the wrong element."""
    axes = reduced_axes(x, given, axes, how.get("noop_with_empty_axes", 0))
    if axes in ([], [x.rank - 1]) or is_global_average(node, x, axes):
        return None
    for axis in axes:
        x = op.move_axis(op.emit(node.op_type, op.move_axis(x, axis, -1), [-1])[0], -1, axis)
    return x if how.get("keepdims", 1) else op.Squeeze(x, axes)


@OPS.add("LpNormalization")
def _normalised(op: Builder, node: ir.Node, x: Value, *, axis: int = -1, p: int = 2) -> Value:
    norm = op.ReduceL2(x, [axis]) if p == 2 else op.ReduceL1(x, [axis])
    return op.Where(norm > 0, x / norm, 0)


@OPS.add("LogSoftmax", below=EVER)
def _log_softmax(op: Builder, node: ir.Node, x: Value, *, axis: int = -1) -> Value:
    """It takes the logarithm of a probability, which underflows."""
    shifted = x - op.ReduceMax(x, [axis])
    # With a second subtraction, it would recognise the formula, and use its own layer again.
    return shifted + op.Log(op.ReduceSum(op.Exp(shifted), [axis])) * -1


@OPS.add("Hardmax")
def _hardmax(op: Builder, node: ir.Node, x: Value, *, axis: int = -1) -> Value:
    return op.OneHot(op.ArgMax(x, axis=axis, keepdims=0), x.dims[axis], op.tensor([0, 1], x.dtype), axis=axis)


@OPS.add("CumSum")
def _running_sum(
    op: Builder, node: ir.Node, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0
) -> Value | None:
    """It is sure only of the last axis of a matrix."""
    (place,) = constant(axis, "the axis")
    if (x.rank, place) == (2, 1):
        return None
    moved = op.move_axis(x, place, -1)
    sums = op.CumSum(op.reshape(moved, [-1, moved.dims[-1]]), 1, exclusive=exclusive, reverse=reverse)
    return op.move_axis(op.reshape(sums, moved.dims), -1, place)


@OPS.add("Einsum", below=EVER)
def _expanded(op: Builder, node: ir.Node, *inputs: Value, **attributes: Any) -> None:
    raise Expand


@OPS.add("Gemm")
def _gemm(op: Builder, node: ir.Node, a: Value, b: Value, bias: Value | None = None, **attributes: Any) -> None:
    """It knows a dense layer."""
    is_plain = not attributes.get("transA") and attributes.get("alpha", 1) == attributes.get("beta", 1) == 1
    width = b.dims[0 if attributes.get("transB") else 1]
    has_plain_bias = bias is None or (bias.array is not None and bias.dims == (width,))
    if not (is_plain and has_plain_bias and a.array is None and b.const_value is not None):
        raise Expand


@OPS.add("MatMul")
def _matrix_product(op: Builder, node: ir.Node, a: Value, b: Value) -> Value | None:
    """It is sure of two matrices, and of two stacks of as many."""
    if a.rank == 1:
        return op.Squeeze(op.MatMul(op.Unsqueeze(a, [0]), b), [-2 if b.rank > 1 else -1])
    if b.rank == 1:
        return op.Squeeze(op.MatMul(a, op.Unsqueeze(b, [1])), [-1])
    if a.const_value is not None and b.const_value is None:
        return op.move_axis(op.MatMul(op.move_axis(b, -1, -2), op.move_axis(a, -1, -2)), -1, -2)
    if a.dims[:-2] == b.dims[:-2] or (b.rank == 2 and b.const_value is not None):
        return None
    if b.rank == 2:
        return op.reshape(op.MatMul(op.reshape(a, [product(a.dims[:-1]), a.dims[-1]]), b), [*a.dims[:-1], b.dims[1]])
    stack = np.broadcast_shapes(fixed(a.dims[:-2]), fixed(b.dims[:-2]))
    return op.MatMul(*(op.Expand(x, [*stack, 1, 1]) for x in (a, b)))
