"""numpy's products over any axes."""

from __future__ import annotations

import numpy as np

from onnxport import Builder, InputError, Value, functions, translates
from onnxport.plugin import Array, product, static
from onnxport_mxnet._ops._tensors import of_one_dtype
from onnxport_mxnet._symbols.attributes import Axes


@translates("_npi_einsum", ignores=["num_args", "optimize"])
def einsum(op: Builder, *operands: Value, subscripts: str = "") -> Value:
    return functions.einsum(op, subscripts, of_one_dtype(op, *operands))


@translates("_npi_tensordot")
def tensordot(op: Builder, a: Value, b: Value, *, a_axes_summed: Axes, b_axes_summed: Axes) -> Value:
    a, b = of_one_dtype(op, a, b)
    if not a.rank or not b.rank:
        return a * b
    first, second = list(map(a.axis, a_axes_summed)), list(map(b.axis, b_axes_summed))
    op.require_equal(len(first), len(second), "the numbers of summed axes")
    a = op.transpose(a, [*(axis for axis in range(a.rank) if axis not in first), *first])
    b = op.transpose(b, [*second, *(axis for axis in range(b.rank) if axis not in second)])
    return tensordot_by_count(op, a, b, axes=len(first))


@translates("_npi_tensordot_int_axes")
def tensordot_by_count(op: Builder, a: Value, b: Value, *, axes: int) -> Value:
    a, b = of_one_dtype(op, a, b)
    if not a.rank or not b.rank:
        return a * b
    op.require_at_least(min(a.rank, b.rank), axes, "the rank of each input")
    rows, columns, inner = a.dims[: a.rank - axes], b.dims[axes:], product(b.dims[:axes])
    for first, second in zip(a.dims[len(rows) :], b.dims, strict=False):
        op.require_equal(first, second, "the sizes of summed axes")
    result = op.MatMul(op.reshape(a, [*rows, inner]), op.reshape(b, [inner, product(columns)]))
    return op.reshape(result, [*rows, *columns])


@translates("_npi_kron")
def kronecker(op: Builder, a: Value, b: Value) -> Value:
    a, b = of_one_dtype(op, a, b)
    rank = max(a.rank, b.rank)
    pairs = list(zip(*((*[1] * (rank - x.rank), *x.dims) for x in (a, b)), strict=True))
    outer = op.reshape(a, [size for first, _ in pairs for size in (first, 1)])
    inner = op.reshape(b, [size for _, second in pairs for size in (1, second)])
    return op.reshape(outer * inner, [first * second for first, second in pairs])


@translates("_npi_cross")
def cross(op: Builder, a: Value, b: Value, *, axisa: int = -1, axisb: int = -1, axisc: int = -1) -> Value:
    a, b = of_one_dtype(op, op.move_axis(a, axisa, -1), op.move_axis(b, axisb, -1))
    lengths = {static(x.dims[-1], "the length of the vectors") for x in (a, b)}
    if not lengths <= {2, 3}:
        raise InputError(f"a cross product takes vectors of 2 or 3 elements, but got shapes {a.shape} and {b.shape}")
    if lengths == {2}:
        following, last = np.array(0), np.array(1)
    else:
        following, last = np.array([1, 2, 0]), np.array([2, 0, 1])
        a, b = (op.Pad(x, [0, 1], None, [x.rank - 1]) if x.dims[-1] == 2 else x for x in (a, b))

    def term(first: Array, second: Array) -> Value:
        return op.Gather(a, first, axis=-1) * op.Gather(b, second, axis=-1)

    result = term(following, last) - term(last, following)
    return result if lengths == {2} else op.move_axis(result, -1, axisc)
