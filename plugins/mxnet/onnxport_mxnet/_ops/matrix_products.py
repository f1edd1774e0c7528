"""Products of vectors and matrices."""

from __future__ import annotations

from onnxport import Builder, Value, translates
from onnxport.plugin import product
from onnxport_mxnet._ops._tensors import at_least_1d, of_one_dtype, promote


def _contract(op: Builder, a: Value, b: Value) -> Value:
    """Sums over the last axis of `a` and the first of `b`."""
    if b.rank <= 2:
        return op.MatMul(a, b)
    columns = op.reshape(b, [b.dims[0], product(b.dims[1:])])
    return op.reshape(op.MatMul(a, columns), [*a.dims[:-1], *b.dims[1:]])


@translates("dot", ignores=["forward_stype"])
def dot(op: Builder, a: Value, b: Value, *, transpose_a: bool = False, transpose_b: bool = False) -> Value:
    """To transpose is to sum over the axis at the other end; the remaining axes keep their order."""
    a, b = of_one_dtype(op, a, b)
    a = op.move_axis(a, 0, -1) if transpose_a else a
    b = op.move_axis(b, -1, 0) if transpose_b else b
    return at_least_1d(op, _contract(op, a, b))


@translates("_np_dot", "_npi_dot")
def numpy_dot(op: Builder, a: Value, b: Value) -> Value:
    a, b = promote(op, a, b)
    if not a.rank or not b.rank:
        return a * b
    return _contract(op, a, op.move_axis(b, -2, 0) if b.rank > 2 else b)


@translates("batch_dot", ignores=["forward_stype"])
def batch_dot(op: Builder, a: Value, b: Value, *, transpose_a: bool = False, transpose_b: bool = False) -> Value:
    a, b = of_one_dtype(op, a, b)
    op.require_equal(a.rank, b.rank, "the ranks of its inputs")
    for first, second in zip(a.dims[:-2], b.dims[:-2], strict=True):
        op.require_equal(first, second, "the batch sizes of its inputs")
    a = op.move_axis(a, -1, -2) if transpose_a else a
    b = op.move_axis(b, -1, -2) if transpose_b else b
    return op.declare(op.MatMul(a, b), [*a.dims[:-1], b.dims[-1]])


@translates("_npi_matmul")
def matmul(op: Builder, a: Value, b: Value) -> Value:
    return op.MatMul(*promote(op, a, b))


@translates("khatri_rao", ignores=["num_args"])
def khatri_rao(op: Builder, first: Value, *others: Value) -> Value:
    """The Kronecker product of each column."""
    for other in others:
        op.require_equal(first.dims[1], other.dims[1], "the numbers of columns")
        first = op.reshape(op.Unsqueeze(first, [1]) * other, [first.dims[0] * other.dims[0], first.dims[1]])
    return first
