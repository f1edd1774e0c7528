"""Solvers, determinants and factorisations. Where torch raises an error, the file gives NaN or infinity."""

from __future__ import annotations

import math
from collections.abc import Callable

import ml_dtypes
from onnx_ir import DataType

from onnxport import Builder, UnsupportedError, Value, functions, translates
from onnxport.plugin import Step, maximum, minimum, refuses
from onnxport_torch._ops.axes import expand_to
from onnxport_torch._ops.outputs import is_used, nothing
from onnxport_torch._ops.promotion import Scalar, to_result

_CHECKS = ["check_errors"]
_SIGNS = "the signs of its vectors are arbitrary, so no other algorithm gives torch's; only the values can be exported"


def _flip(op: Builder, matrix: Value, condition: bool = True) -> Value:
    return op.move_axis(matrix, -1, -2) if condition else matrix


def _first_failure(op: Builder, failed: Value) -> Value:
    """LAPACK's `info`: the number, from 1, of the first True along the last axis, or 0."""
    flags = op.Concat(op.full([*failed.dims[:-1], 1], 0, DataType.INT32), op.cast(failed, DataType.INT32), axis=-1)
    return op.cast(op.ArgMax(flags, axis=failed.rank - 1, keepdims=0), DataType.INT32)


def _lu_outputs(op: Builder, packed: Value, swaps: Value) -> list[Value]:
    singular = op.Equal(functions.matrix_diagonal(op, packed), 0)
    return [to_result(op, packed), op.cast(swaps + 1, DataType.INT32), _first_failure(op, singular)]


def _row_order(op: Builder, packed: Value, pivots: Value) -> Value:
    """The order of rows after LAPACK's swaps."""
    op.expect_range(pivots, 1, packed.dims[-2])
    rows, swaps = op.arange(packed.dims[-2]), op.cast(pivots, DataType.INT64) - 1
    axis = swaps.rank - 1

    def swap(index: Value, state: list[Value]) -> Step:
        other = op.Gather(swaps, op.Unsqueeze(index, [0]), axis=axis)
        swapped = op.Where(op.Equal(rows, index), other, op.Where(op.Equal(rows, other), index, rows))
        return Step([op.GatherElements(state[0], swapped, axis=axis)])

    start = expand_to(op, rows, [*swaps.dims[:-1], packed.dims[-2]])
    return start if 0 in swaps.dims else op.loop(swap, [start], count=swaps.dims[-1])[0]


def _permutation(op: Builder, order: Value) -> Value:
    return op.Equal(op.Unsqueeze(op.arange(order.dims[-1]), [1]), op.Unsqueeze(order, [-2]))


def _triangles(op: Builder, packed: Value) -> list[Value]:
    height, width = packed.dims[-2:]
    count = minimum(height, width)
    lower = op.Trilu(op.slice(packed, -1, 0, count), -1, upper=0)
    return [
        lower + functions.identity_matrix(op, height, count, packed.dtype),
        op.Trilu(op.slice(packed, -2, 0, count)),
    ]


@translates("aten::linalg_lu_factor", "aten::linalg_lu_factor_ex", "aten::_lu_with_info", ignores=_CHECKS)
def lu_factor(op: Builder, matrix: Value, pivot: bool = True, _check_errors: bool = False) -> list[Value]:
    return _lu_outputs(op, *functions.lu_factor(op, matrix, pivot)[:2])


@translates("aten::linalg_lu")
def lu(op: Builder, matrix: Value, *, pivot: bool = True) -> list[Value]:
    packed, _, order = functions.lu_factor(op, matrix, pivot)
    permutation = to_result(op, _permutation(op, order)) if pivot else nothing(op, 0)
    return [permutation, *_triangles(op, to_result(op, packed))]


@translates("aten::lu_unpack")
def lu_unpack(op: Builder, packed: Value, pivots: Value, unpack_data: bool, unpack_pivots: bool) -> list[Value]:
    empty = nothing(op, 0)
    permutation = to_result(op, _permutation(op, _row_order(op, packed, pivots))) if unpack_pivots else empty
    return [permutation, *(_triangles(op, packed) if unpack_data else [empty, empty])]


@translates("aten::linalg_lu_solve")
def lu_solve(
    op: Builder, packed: Value, pivots: Value, right: Value, *, left: bool = True, adjoint: bool = False
) -> Value:
    order, right = _row_order(op, packed, pivots), _flip(op, right, not left)
    if adjoint == left:
        packed, right = op.cast(_flip(op, packed), DataType.DOUBLE), op.cast(right, DataType.DOUBLE)
        halfway = functions.solve_triangular(op, packed, right, lower=True)
        solved = functions.solve_triangular(op, packed, halfway, lower=False, unit_diagonal=True)
        solved = op.MatMul(op.cast(_permutation(op, order), solved.dtype), solved)
    else:
        solved = functions.lu_solve(op, packed, order, right)
    return _flip(op, to_result(op, solved), not left)


def _solve(op: Builder, matrix: Value, right: Value, left: bool) -> list[Value]:
    is_vector = right.rank == 1 or right.dims == matrix.dims[:-1]
    packed, swaps, order = functions.lu_factor(op, _flip(op, matrix, not left))
    right = op.Unsqueeze(right, [right.rank]) if is_vector else _flip(op, right, not left)
    solved = to_result(op, functions.lu_solve(op, packed, order, right))
    solved = op.Squeeze(solved, [solved.rank - 1]) if is_vector else _flip(op, solved, not left)
    return [solved, *_lu_outputs(op, packed, swaps)]


@translates("aten::linalg_solve", "aten::linalg_solve_ex", ignores=_CHECKS)
def solve(op: Builder, matrix: Value, right: Value, *, left: bool = True) -> list[Value]:
    solved, _, _, info = _solve(op, matrix, right, left)
    return [solved, info]


@translates("aten::_linalg_solve_ex", ignores=_CHECKS)
def solve_with_factors(op: Builder, matrix: Value, right: Value, *, left: bool = True) -> list[Value]:
    return _solve(op, matrix, right, left)


@translates("aten::linalg_inv", "aten::inverse", "aten::linalg_inv_ex", ignores=_CHECKS)
def inverse(op: Builder, matrix: Value) -> list[Value]:
    packed, swaps, order = functions.lu_factor(op, matrix)
    identity = functions.identity_matrix(op, matrix.dims[-2], matrix.dims[-1], packed.dtype)
    return [to_result(op, functions.lu_solve(op, packed, order, identity)), _lu_outputs(op, packed, swaps)[2]]


@translates("aten::linalg_solve_triangular")
def solve_triangular(
    op: Builder, matrix: Value, right: Value, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Value:
    matrix, right = _flip(op, matrix, not left), _flip(op, right, not left)
    solved = functions.solve_triangular(op, matrix, right, lower=upper != left, unit_diagonal=unitriangular)
    return _flip(op, solved, not left)


@translates("aten::triangular_solve")
def triangular_solve(
    op: Builder, right: Value, matrix: Value, upper: bool, transpose: bool, unitriangular: bool
) -> list[Value]:
    flipped = _flip(op, matrix, transpose)
    solved = solve_triangular(op, flipped, right, upper=upper != transpose, unitriangular=unitriangular)
    return [solved, expand_to(op, matrix, [*solved.dims[:-2], *matrix.dims[-2:]])]


@translates("aten::linalg_det", "aten::det", "aten::_linalg_det")
def determinant(op: Builder, matrix: Value) -> list[Value]:
    return [functions.determinant(op, matrix), *_factors_if_asked(op, matrix, 1)]


@translates("aten::linalg_slogdet", "aten::slogdet", "aten::_linalg_slogdet")
def sign_and_log_determinant(op: Builder, matrix: Value) -> list[Value]:
    return [*functions.sign_and_log_determinant(op, matrix), *_factors_if_asked(op, matrix, 2)]


def _factors_if_asked(op: Builder, matrix: Value, results: int) -> list[Value]:
    return lu_factor(op, matrix) if len(op.source.outputs) > results else []


@translates("aten::logdet")
def log_determinant(op: Builder, matrix: Value) -> Value:
    sign, logarithm = functions.sign_and_log_determinant(op, matrix)
    return op.Where(sign < 0, math.nan, logarithm)


@translates("aten::linalg_cholesky", "aten::linalg_cholesky_ex", "aten::cholesky", ignores=_CHECKS)
def cholesky(op: Builder, matrix: Value, upper: bool = False) -> list[Value]:
    factor = functions.cholesky(op, _flip(op, matrix, upper))
    return [_flip(op, factor, upper), _first_failure(op, ~(functions.matrix_diagonal(op, factor) > 0))]


@translates("aten::cholesky_solve")
def cholesky_solve(op: Builder, right: Value, factor: Value, upper: bool = False) -> Value:
    factor = op.cast(_flip(op, factor, upper), DataType.DOUBLE)
    halfway = functions.solve_triangular(op, factor, op.cast(right, DataType.DOUBLE), lower=True)
    return to_result(op, functions.solve_triangular(op, _flip(op, factor), halfway, lower=False))


@translates("aten::cholesky_inverse")
def cholesky_inverse(op: Builder, factor: Value, upper: bool = False) -> Value:
    identity = functions.identity_matrix(op, factor.dims[-2], factor.dims[-1], factor.dtype)
    return cholesky_solve(op, identity, factor, upper)


@translates("aten::linalg_qr")
def qr(op: Builder, matrix: Value, mode: str = "reduced") -> list[Value]:
    rotation, triangle = functions.qr(op, matrix, complete=mode == "complete")
    return [nothing(op, 0) if mode == "r" else rotation, triangle]


@translates("aten::geqrf")
def householder_factor(op: Builder, matrix: Value) -> list[Value]:
    return [to_result(op, result) for result in functions.householder_factor(op, matrix)]


@translates("aten::linalg_householder_product", "aten::orgqr")
def householder_product(op: Builder, packed: Value, scales: Value) -> Value:
    identity = functions.identity_matrix(op, packed.dims[-2], packed.dims[-1], packed.dtype)
    return to_result(op, functions.householder_apply(op, packed, scales, identity))


@translates("aten::ormqr")
def householder_apply(op: Builder, packed: Value, scales: Value, other: Value, left: bool, transpose: bool) -> Value:
    product = functions.householder_apply(op, packed, scales, _flip(op, other, not left), transpose == left)
    return _flip(op, to_result(op, product), not left)


@translates("aten::linalg_matrix_exp", "aten::matrix_exp")
def matrix_exp(op: Builder, matrix: Value) -> Value:
    if matrix.dtype != DataType.DOUBLE:
        raise UnsupportedError("below float64, torch's own result is too inexact to match; call .double() first")
    return functions.matrix_exp(op, matrix)


def _symmetric(op: Builder, matrix: Value, upper: bool = False) -> Value:
    matrix = _flip(op, matrix, upper)
    return op.Trilu(matrix, upper=0) + op.Trilu(_flip(op, matrix), 1)


@translates("aten::linalg_eigvalsh")
def eigenvalues(op: Builder, matrix: Value, triangle: str = "L") -> Value:
    return functions.symmetric_eigenvalues(op, _symmetric(op, matrix, triangle.upper() == "U"))


@translates("aten::linalg_svdvals", ignores=["driver"])
def singular_values(op: Builder, matrix: Value) -> Value:
    return functions.singular_values(op, matrix)


def _values_only(op: Builder, position: int, values: Callable[[], Value], has_vectors: bool) -> list[Value | None]:
    places = range(len(op.source.outputs))
    if has_vectors and any(is_used(op, index) for index in places if index != position):
        raise UnsupportedError(_SIGNS)
    return [values() if index == position else None if has_vectors else nothing(op, index) for index in places]


@translates("aten::linalg_eigh", "aten::_linalg_eigh")
def eigh(op: Builder, matrix: Value, triangle: str = "L", has_vectors: bool = True) -> list[Value | None]:
    return _values_only(op, 0, lambda: eigenvalues(op, matrix, triangle), has_vectors)


@translates("aten::linalg_svd", "aten::_linalg_svd", ignores=["driver"])
def svd(op: Builder, matrix: Value, _full: bool = True, has_vectors: bool = True) -> list[Value | None]:
    return _values_only(op, 1, lambda: singular_values(op, matrix), has_vectors)


@translates("aten::linalg_pinv", "aten::pinverse")
def pseudo_inverse(
    op: Builder,
    matrix: Value,
    rtol: Scalar | None = None,
    hermitian: bool = False,
    *,
    atol: Scalar | None = None,
) -> Value:
    absolute = op.tensor(0 if atol is None else atol, DataType.DOUBLE)
    if rtol is None:
        epsilon = float(ml_dtypes.finfo(matrix.dtype.numpy()).eps)
        rtol = op.Where(absolute > 0, 0, op.tensor(maximum(*matrix.dims[-2:]), DataType.DOUBLE) * epsilon)
    matrix = _symmetric(op, matrix) if hermitian else matrix
    return functions.pseudo_inverse(op, matrix, absolute, op.tensor(rtol, DataType.DOUBLE))


REFUSALS = [
    refuses(
        "aten_complex::linalg_eig",
        "aten_complex::linalg_eigvals",
        "aten_complex::_linalg_eigvals",
        reason="the order of its eigenvalues is arbitrary; for a symmetric matrix, use torch.linalg.eigvalsh",
    ),
    refuses(
        "aten::linalg_ldl_factor",
        "aten::linalg_ldl_factor_ex",
        "aten::linalg_ldl_solve",
        reason="ONNX has no LDL factorisation; use torch.linalg.solve or torch.linalg.lu_factor",
    ),
]
