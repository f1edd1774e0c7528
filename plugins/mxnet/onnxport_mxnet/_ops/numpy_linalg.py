"""`mx.np.linalg`."""

from __future__ import annotations

import math
from typing import Literal

from onnx_ir import DataType

from onnxport import Builder, InputError, UnsupportedError, Value, functions, translates
from onnxport.plugin import maximum, product, refuses
from onnxport_mxnet._ops._checks import require_rank
from onnxport_mxnet._ops._tensors import flat, is_float, promote, unsqueeze
from onnxport_mxnet._ops.linalg import row_signs, square, symmetric, transposed
from onnxport_mxnet._symbols.attributes import Axes

GENERAL_EIGENVALUES = refuses(
    "_npi_eig",
    "_npi_eigvals",
    reason="the order of its eigenvalues depends on LAPACK's steps; for a symmetric matrix, use eigvalsh",
)


def _real(op: Builder, x: Value) -> Value:
    """These ops compute with integers in float64."""
    return x if is_float(x) else op.cast(x, DataType.DOUBLE)


@translates("_npi_solve")
def solve(op: Builder, a: Value, b: Value) -> Value:
    a, b = promote(op, _real(op, square(op, a)), _real(op, b))
    columns = op.Unsqueeze(b, [b.rank]) if b.rank < a.rank else b
    op.require_equal(a.dims[-1], columns.dims[-2], "the sizes of the matrix and of the right-hand side")
    return op.reshape(functions.solve(op, a, columns), b.dims)


@translates("_npi_tensorinv")
def tensor_inverse(op: Builder, a: Value, *, ind: int = 2) -> Value:
    matrix = square(op, op.reshape(a, [product(a.dims[:ind]), product(a.dims[ind:])]))
    return op.reshape(functions.inverse(op, matrix), [*a.dims[ind:], *a.dims[:ind]])


@translates("_npi_tensorsolve")
def tensor_solve(op: Builder, a: Value, b: Value, *, a_axes: Axes = ()) -> Value:
    last = [a.axis(axis) for axis in a_axes]
    a = op.transpose(a, [*(axis for axis in range(a.rank) if axis not in last), *last])
    size = product(b.dims)
    unknowns = a.dims[b.rank if a.rank > b.rank else b.rank - a.rank :]
    return op.reshape(solve(op, op.reshape(a, [size, size]), flat(op, b)), unknowns)


@translates("_npi_qr")
def qr(op: Builder, a: Value) -> tuple[Value, Value]:
    return functions.qr(op, _real(op, a))


@translates("_npi_svd")
def svd(op: Builder, a: Value) -> list[Value]:
    op.require_at_least(a.dims[-1], a.dims[-2], "the width of a matrix that may not be tall")
    right, values, left = functions.svd(op, transposed(op, a))
    signs = row_signs(op, transposed(op, right))
    return [left * transposed(op, signs), values, transposed(op, right) * signs]


@translates("_npi_eigvalsh", "_npi_eigh")
def eigenvalues(op: Builder, a: Value, *, UPLO: Literal["L", "U"] = "L") -> Value:
    if len(op.source.outputs) > 1:
        raise UnsupportedError("the signs of its eigenvectors depend on LAPACK's steps; linalg.syevd fixes them")
    return functions.symmetric_eigenvalues(op, symmetric(op, _real(op, a), lower=UPLO == "L"))


@translates("_npi_pinv")
def pseudo_inverse(op: Builder, a: Value, rcond: Value, *, hermitian: Literal[False] = False) -> Value:
    return functions.pseudo_inverse(op, a, op.tensor(0, DataType.DOUBLE), rcond)


@translates("_npi_pinv_scalar_rcond")
def pseudo_inverse_by_scalar(
    op: Builder, a: Value, *, rcond: float = 1e-15, hermitian: Literal[False] = False
) -> Value:
    return pseudo_inverse(op, a, op.tensor(rcond, DataType.DOUBLE))


def _count_above(op: Builder, values: Value, threshold: Value) -> Value:
    return functions.reduce(op, "ReduceSum", op.cast(values > threshold, DataType.INT64), [-1])


def _relative_to_size(op: Builder, a: Value, single: float, double: float) -> Value:
    return op.tensor(maximum(a.dims[-2], a.dims[-1]), a.dtype) * (single if a.dtype == DataType.FLOAT else double)


def _vector_rank(op: Builder, vector: Value) -> Value:
    """MXNet gives 1 only if no element is zero; numpy, if any is not."""
    return op.cast(functions.reduce_all(op, vector), DataType.INT64)


@translates("_npi_matrix_rank")
def matrix_rank(op: Builder, a: Value, tolerance: Value, *, hermitian: Literal[False] = False) -> Value:
    if a.rank < 2:
        return _vector_rank(op, a)
    return _count_above(op, functions.singular_values(op, a), op.Unsqueeze(op.cast(tolerance, a.dtype), [-1]))


@translates("_npi_matrix_rank_none_tol")
def matrix_rank_by_rounding(
    op: Builder, a: Value, *, finfoEps32: float = 0.0, finfoEps64: float = 0.0, hermitian: Literal[False] = False
) -> Value:
    if a.rank < 2:
        return _vector_rank(op, a)
    values = functions.singular_values(op, a)
    return _count_above(op, values, op.slice(values, -1, 0, 1) * _relative_to_size(op, a, finfoEps32, finfoEps64))


@translates("_npi_lstsq")
def least_squares(
    op: Builder,
    a: Value,
    b: Value,
    *,
    rcond: float = -1.0,
    finfoEps32: float = 0.0,
    finfoEps64: float = 0.0,
    new_default: bool = False,
) -> list[Value]:
    """The solution, the squared residuals (only for a tall matrix of full rank), the rank and the singular values."""
    require_rank(a, 2, "the matrix")
    (height, width), (matrix, b) = a.dims, promote(op, a, b)
    if new_default:
        relative = op.cast(_relative_to_size(op, a, finfoEps32, finfoEps64), b.dtype)
    else:
        relative = op.tensor(rcond if 0 < rcond < 1 else 0.5 ** (b.dtype.mantissa_bitwidth + 1), b.dtype)
    columns, values = unsqueeze(op, b, range(b.rank, 2)), functions.singular_values(op, matrix)
    solution = op.MatMul(pseudo_inverse(op, matrix, relative), columns)
    rank = _count_above(op, values, op.slice(values, 0, 0, 1) * relative)
    residuals = op.ReduceSumSquare(op.MatMul(matrix, solution) - columns, [0], keepdims=0)
    determined = op.Equal(rank, width) & (rank < height)
    residuals = op.Compress(residuals, op.Expand(determined, residuals.dims), axis=0)
    return [op.reshape(solution, [width, *b.dims[1:]]), residuals, rank, values]


def _vector_norm(op: Builder, x: Value, order: float, axes: Axes | None, keepdims: bool) -> Value:
    """MXNet leaves zeros out, also where the order is negative."""
    if order in (1, 2) and x.rank:
        return functions.reduce(op, f"ReduceL{order:.0f}", x, axes, keepdims)
    if math.isinf(order):
        raise UnsupportedError("MXNet itself does not compute this norm of a vector")

    def power(base: Value, exponent: float) -> Value:
        return op.Where(op.Equal(base, 0), 0, op.Pow(base, op.tensor(exponent, base.dtype)))

    total = functions.reduce(op, "ReduceSum", power(op.Abs(op.cast(x, DataType.DOUBLE)), order), axes, keepdims)
    return op.cast(power(total, 1 / order) if order else total, x.dtype)


_FLATTENED, _FROBENIUS, _NUCLEAR = -2, 1, 2


@translates("_npi_norm")
def norm(
    op: Builder, x: Value, *, ord: float = 2.0, axis: Axes | None = None, keepdims: bool = False, flag: int = -1
) -> Value:
    if not is_float(x):
        raise UnsupportedError("MXNet rounds each step of the norm of integers; cast the input to a float first")
    if flag == _FLATTENED:
        return _vector_norm(op, x, 2, None, keepdims)
    axes = tuple(range(x.rank))[-2:] if axis is None else tuple(map(x.axis, axis))
    if len(axes) > 2 or len(set(axes)) < len(axes):
        raise InputError(f"a norm takes one axis or two different ones, but got {axis}")
    if len(axes) < 2 or flag == _FROBENIUS:
        return _vector_norm(op, x, ord if len(axes) < 2 else 2, axes, keepdims)
    matrices = op.transpose(x, [*(other for other in range(x.rank) if other not in axes), *axes])
    if abs(ord) == 2:
        parts = functions.singular_values(op, matrices)
    else:
        parts = functions.reduce(op, "ReduceL1", matrices, [-2 if abs(ord) == 1 else -1])
    reduction = "ReduceSum" if flag == _NUCLEAR else "ReduceMax" if ord > 0 else "ReduceMin"
    return unsqueeze(op, functions.reduce(op, reduction, parts, [-1]), sorted(axes) if keepdims else ())
