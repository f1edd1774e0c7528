"""The `linalg` ops that are named after BLAS and LAPACK. They work on the last two axes."""

from __future__ import annotations

import math

import numpy as np

from onnxport import Builder, InputError, Value, functions, translates
from onnxport.plugin import Array, static
from onnxport_mxnet._ops._checks import require_table
from onnxport_mxnet._ops._tensors import at_least_1d, of_one_dtype, without_0d
from onnxport_mxnet._ops.diagonal import diagonal
from onnxport_mxnet._ops.matrix_products import batch_dot


def transposed(op: Builder, matrix: Value, wanted: bool = True) -> Value:
    return op.move_axis(matrix, -1, -2) if wanted else matrix


def square(op: Builder, matrix: Value) -> Value:
    """`matrix`, which must be square."""
    op.require_at_least(matrix.rank, 2, "the rank of a matrix")
    op.require_equal(matrix.dims[-2], matrix.dims[-1], "the height and width of a square matrix")
    return matrix


def symmetric(op: Builder, matrix: Value, lower: bool) -> Value:
    """The symmetric matrix that one triangle of `matrix` stands for."""
    half = transposed(op, square(op, matrix), not lower)
    return op.Trilu(half, upper=0) + op.Trilu(transposed(op, half), 1)


def row_signs(op: Builder, rows: Value) -> Value:
    """The sign of the largest element of each row. MXNet turns each eigenvector so that it is positive."""
    return op.Sign(op.GatherElements(rows, op.ArgMax(op.Abs(rows), axis=-1), axis=-1))


def _scaled(x: Value, factor: float) -> Value:
    return x if factor == 1 else x * factor


@translates("_linalg_gemm2")
def gemm2(
    op: Builder,
    a: Value,
    b: Value,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: float = 1.0,
    axis: int = -2,
) -> Value:
    """`axis` holds the matrices' rows."""
    a, b = (op.move_axis(matrix, axis, -2) for matrix in (a, b))
    return op.move_axis(_scaled(batch_dot(op, a, b, transpose_a=transpose_a, transpose_b=transpose_b), alpha), -2, axis)


@translates("_linalg_gemm")
def gemm(
    op: Builder,
    a: Value,
    b: Value,
    c: Value,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: float = 1.0,
    beta: float = 1.0,
    axis: int = -2,
) -> Value:
    a, b, c = of_one_dtype(op, a, b, c)
    result = gemm2(op, a, b, transpose_a=transpose_a, transpose_b=transpose_b, alpha=alpha, axis=axis)
    return result + _scaled(c, beta) if beta else result


@translates("_linalg_syrk")
def syrk(op: Builder, a: Value, *, transpose: bool = False, alpha: float = 1.0) -> Value:
    return gemm2(op, a, a, transpose_a=transpose, transpose_b=not transpose, alpha=alpha)


@translates("_linalg_trmm")
def trmm(
    op: Builder,
    a: Value,
    b: Value,
    *,
    transpose: bool = False,
    rightside: bool = False,
    lower: bool = True,
    alpha: float = 1.0,
) -> Value:
    a, b = of_one_dtype(op, a, b)
    triangle = transposed(op, op.Trilu(square(op, a), upper=int(not lower)), transpose)
    return gemm2(op, b, triangle, alpha=alpha) if rightside else gemm2(op, triangle, b, alpha=alpha)


@translates("_linalg_trsm")
def trsm(
    op: Builder,
    a: Value,
    b: Value,
    *,
    transpose: bool = False,
    rightside: bool = False,
    lower: bool = True,
    alpha: float = 1.0,
) -> Value:
    a, b = of_one_dtype(op, a, b)
    mirrored = transpose != rightside
    a, b = transposed(op, square(op, a), mirrored), transposed(op, _scaled(b, alpha), rightside)
    op.require_equal(a.dims[-1], b.dims[-2], "the sizes of the triangle and of the other matrix")
    return transposed(op, functions.solve_triangular(op, a, b, lower=lower != mirrored), rightside)


@translates("_linalg_potrf", "_npi_cholesky")
def cholesky(op: Builder, a: Value, *, lower: bool = True) -> Value:
    return transposed(op, functions.cholesky(op, transposed(op, square(op, a), not lower)), not lower)


@translates("_linalg_potri")
def inverse_from_cholesky(op: Builder, factor: Value, *, lower: bool = True) -> Value:
    side = square(op, factor).dims[-1]
    identity = functions.identity_matrix(op, side, side, factor.dtype)
    inverted = functions.solve_triangular(op, transposed(op, factor, not lower), identity, lower=True)
    return syrk(op, inverted, transpose=True)


@translates("_linalg_inverse")
def inverse(op: Builder, a: Value) -> Value:
    return functions.inverse(op, square(op, a))


@translates("_linalg_det")
def determinant(op: Builder, a: Value) -> Value:
    return without_0d(op, functions.determinant(op, square(op, a)))


@translates("_linalg_slogdet")
def sign_and_log_determinant(op: Builder, a: Value) -> list[Value]:
    return [without_0d(op, part) for part in functions.sign_and_log_determinant(op, square(op, a))]


@translates("_linalg_gelqf")
def lq(op: Builder, a: Value) -> list[Value]:
    """Q, then L."""
    return [transposed(op, factor) for factor in functions.qr(op, transposed(op, a))]


@translates("_linalg_syevd")
def symmetric_eigenvectors(op: Builder, a: Value) -> list[Value]:
    values, columns = functions.symmetric_eigen(op, symmetric(op, a, lower=True))
    rows = transposed(op, columns)
    return [rows * row_signs(op, rows), values]


@translates("_linalg_extractdiag")
def extract_diagonal(op: Builder, a: Value, *, offset: int = 0) -> Value:
    return diagonal(op, square(op, a), offset=offset, axis1=-2, axis2=-1)


@translates("_linalg_sumlogdiag")
def sum_log_diagonal(op: Builder, a: Value) -> Value:
    return at_least_1d(op, functions.reduce(op, "ReduceSum", op.Log(extract_diagonal(op, a)), [-1]))


def _triangle_positions(side: int, offset: int, lower: bool) -> Array:
    """Flat positions in a square. An offset picks the triangle, and an upper one is listed column by column."""
    require_table(side * side)
    rows, columns = np.tril_indices(side, -abs(offset))
    return np.asarray(rows * side + columns if offset < 0 or (lower and not offset) else columns * side + rows)


@translates("_linalg_extracttrian")
def extract_triangle(op: Builder, a: Value, *, offset: int = 0, lower: bool = True) -> Value:
    side = static(square(op, a).dims[-1], "the size of the matrix")
    elements = op.reshape(a, [*a.dims[:-2], side * side])
    return op.Gather(elements, _triangle_positions(side, offset, lower), axis=-1)


@translates("_linalg_maketrian")
def make_triangle(op: Builder, x: Value, *, offset: int = 0, lower: bool = True) -> Value:
    count = static(x.dims[-1], "the number of elements in the triangle")
    side = math.isqrt(2 * count) + abs(offset)
    positions = _triangle_positions(side, offset, lower)
    if len(positions) != count:
        raise InputError(f"{count} elements do not fill a triangle")
    sources = np.full(side * side, count)
    sources[positions] = np.arange(count)
    return op.Gather(op.Pad(x, [0, 1], None, [x.rank - 1]), sources.reshape(side, side), axis=x.rank - 1)
