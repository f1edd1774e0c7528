"""Linear algebra on the last two axes, as loops over columns in float64. Batch axes broadcast.

A graph cannot raise an error, so a singular or indefinite matrix gives infinities or NaN.
"""

from __future__ import annotations

from onnx_ir import DataType

from onnxport._model.sizes import Dim, minimum
from onnxport._translate.building.builder import Builder, Step
from onnxport._translate.building.value import Value
from onnxport.functions._precision import at_least


def _grid(op: Builder, matrix: Value) -> tuple[Value, Value]:
    """Row and column numbers that broadcast against `matrix`."""
    return op.Unsqueeze(op.arange(matrix.dims[-2]), [1]), op.arange(matrix.dims[-1])


def _row(op: Builder, matrix: Value, index: Value) -> Value:
    return op.Gather(matrix, op.Unsqueeze(index, [0]), axis=matrix.rank - 2)


def _column(op: Builder, matrix: Value, index: Value) -> Value:
    return op.Gather(matrix, op.Unsqueeze(index, [0]), axis=matrix.rank - 1)


def _transposed(op: Builder, matrix: Value) -> Value:
    return op.move_axis(matrix, -1, -2)


def _with_batch_of(op: Builder, matrix: Value, other: Value) -> Value:
    return matrix if matrix.dims[:-2] == other.dims[:-2] else op.Expand(matrix, [*other.dims[:-2], 1, 1])


def _reordered(op: Builder, matrix: Value, order: Value) -> Value:
    """The rows of `matrix` that the column `order` names."""
    return op.declare(op.GatherElements(matrix, op.Expand(order, matrix.dims), axis=matrix.rank - 2), matrix.dims)


def identity_matrix(op: Builder, height: Dim, width: Dim, dtype: DataType) -> Value:
    return op.cast(op.Equal(op.Unsqueeze(op.arange(height), [1]), op.arange(width)), dtype)


def matrix_diagonal(op: Builder, matrix: Value) -> Value:
    *batch, height, width = matrix.dims
    steps = op.arange(minimum(height, width)) * (width + 1)
    return op.Gather(op.reshape(matrix, [*batch, height * width]), steps, axis=len(batch))


def lu_factor(op: Builder, matrix: Value, pivoting: bool = True) -> tuple[Value, Value, Value]:
    """LAPACK's `getrf` in float64: L below and U from the diagonal on, the row that each step swapped in (from 0),
    and the order of rows for which `matrix[order]` is L U."""
    matrix = op.cast(matrix, DataType.DOUBLE)
    *batch, height, width = matrix.dims
    rows, columns = _grid(op, matrix)
    count = minimum(height, width)
    steps = op.arange(count)
    start = [matrix, op.full([*batch, count], 0, DataType.INT64), op.Expand(rows, [*batch, height, 1])]

    def eliminate(index: Value, state: list[Value]) -> Step:
        work, swaps, order = state
        best = index
        if pivoting:
            best = op.ArgMax(op.Where(rows >= index, op.Abs(_column(op, work, index)), -1), axis=len(batch))
            swapped = op.Where(op.Equal(rows, index), best, op.Where(op.Equal(rows, best), index, rows))
            work, order = _reordered(op, work, swapped), _reordered(op, order, swapped)
            best = op.Squeeze(best, [len(batch)])
        pivot_row = _row(op, work, index)
        pivot = _column(op, pivot_row, index)
        factors = _column(op, work, index) / op.Where(op.Equal(pivot, 0), 1, pivot)
        updated = op.Where(op.Equal(columns, index), factors, work - factors * pivot_row)
        work = op.Where((rows > index) & (columns >= index), updated, work)
        return Step([work, op.Where(op.Equal(steps, index), best, swaps), order])

    packed, swaps, order = start if 0 in matrix.dims else op.loop(eliminate, start, count=count)
    return packed, swaps, op.reshape(order, [*batch, height])


@at_least(DataType.DOUBLE)
def solve_triangular(op: Builder, matrix: Value, right: Value, *, lower: bool, unit_diagonal: bool = False) -> Value:
    """X with `matrix` X = `right`. Only the named triangle of `matrix` is read."""
    right = _with_batch_of(op, right, matrix)
    rows, size = _grid(op, matrix)[0], matrix.dims[-1]

    def substitute(step: Value, state: list[Value]) -> Step:
        index = step if lower else op.tensor(size - 1) - step
        column, solved = _column(op, matrix, index), _row(op, state[0], index)
        if not unit_diagonal:
            solved = solved / _row(op, column, index)
        rest = op.Where(rows > index if lower else rows < index, state[0] - column * solved, state[0])
        return Step([op.Where(op.Equal(rows, index), solved, rest)])

    return right if 0 in right.dims else op.loop(substitute, [right], count=size)[0]


def lu_solve(op: Builder, packed: Value, order: Value, right: Value) -> Value:
    """X with A X = `right`, in float64, given what `lu_factor` makes of A."""
    packed, right = op.cast(packed, DataType.DOUBLE), _with_batch_of(op, op.cast(right, DataType.DOUBLE), packed)
    if 0 in right.dims:
        return right
    right = _reordered(op, right, op.Unsqueeze(order, [order.rank]))
    return solve_triangular(
        op, packed, solve_triangular(op, packed, right, lower=True, unit_diagonal=True), lower=False
    )


def solve(op: Builder, matrix: Value, right: Value) -> Value:
    """X with `matrix` X = `right`."""
    packed, _, order = lu_factor(op, matrix)
    return op.cast(lu_solve(op, packed, order, right), matrix.dtype)


def inverse(op: Builder, matrix: Value) -> Value:
    return solve(op, matrix, identity_matrix(op, matrix.dims[-2], matrix.dims[-1], matrix.dtype))


def _signed_pivots(op: Builder, matrix: Value) -> Value:
    """Factors of the determinant. A leading 1 keeps the reductions away from an empty axis."""
    packed, swaps, _ = lu_factor(op, matrix)
    pivots = matrix_diagonal(op, packed)
    signed = op.Where(op.Equal(swaps, op.arange(matrix.dims[-1])), pivots, -pivots)
    return op.Concat(op.full([*matrix.dims[:-2], 1], 1, signed.dtype), signed, axis=matrix.rank - 2)


def determinant(op: Builder, matrix: Value) -> Value:
    return op.cast(op.ReduceProd(_signed_pivots(op, matrix), [matrix.rank - 2], keepdims=0), matrix.dtype)


def sign_and_log_determinant(op: Builder, matrix: Value) -> tuple[Value, Value]:
    """The determinant's sign, and the logarithm of its magnitude: 0 and -inf for a singular matrix."""
    pivots, axes = _signed_pivots(op, matrix), [matrix.rank - 2]
    sign = op.ReduceProd(op.Sign(pivots), axes, keepdims=0)
    logarithm = op.ReduceSum(op.Log(op.Abs(pivots)), axes, keepdims=0)
    return op.cast(sign, matrix.dtype), op.cast(logarithm, matrix.dtype)


@at_least(DataType.DOUBLE)
def cholesky(op: Builder, matrix: Value) -> Value:
    """The lower triangular L with L Lᵀ = `matrix`, of which only the lower triangle is read."""
    rows, columns = _grid(op, matrix)

    def eliminate(index: Value, state: list[Value]) -> Step:
        column = _column(op, state[0], index)
        column = op.Where(rows >= index, column / op.Sqrt(_row(op, column, index)), 0)
        rest = op.Where(columns > index, state[0] - column * _transposed(op, column), state[0])
        return Step([op.Where(op.Equal(columns, index), column, rest)])

    return matrix if 0 in matrix.dims else op.loop(eliminate, [matrix], count=matrix.dims[-1])[0]


def _reflected(op: Builder, matrix: Value, vector: Value, scale: Value) -> Value:
    """(I - `scale` v vᵀ) `matrix`, for the column v."""
    return matrix - vector * scale * op.ReduceSum(vector * matrix, [-2])


def householder_factor(op: Builder, matrix: Value) -> tuple[Value, Value]:
    """LAPACK's `geqrf` in float64, with its signs: R with the reflectors below it, and the reflectors' scales."""
    matrix = op.cast(matrix, DataType.DOUBLE)
    *batch, height, width = matrix.dims
    rows, columns = _grid(op, matrix)
    count = minimum(height, width)
    steps = op.arange(count)

    def reflect(index: Value, state: list[Value]) -> Step:
        work, scales = state
        column = _column(op, work, index)
        head, tail = _row(op, column, index), op.Where(rows > index, column, 0)
        tail_squared = op.ReduceSum(tail * tail, [len(batch)])
        length, done = op.Sqrt(head * head + tail_squared), op.Equal(tail_squared, 0)
        corner = op.Where(done, head, op.Where(head < 0, length, -length))
        scale = op.Where(done, 0, (corner - head) / corner)
        vector = op.Where(op.Equal(rows, index), 1, tail / op.Where(done, 1, head - corner))
        column = op.Where(rows > index, vector, op.Where(rows < index, column, corner))
        work = op.Where(columns > index, _reflected(op, work, vector, scale), work)
        scales = op.Where(op.Equal(steps, index), op.Squeeze(scale, [len(batch)]), scales)
        return Step([op.Where(op.Equal(columns, index), column, work), scales])

    start = [matrix, op.full([*batch, count], 0, matrix.dtype)]
    packed, scales = start if 0 in matrix.dims else op.loop(reflect, start, count=count)
    return packed, scales


def householder_apply(op: Builder, packed: Value, scales: Value, right: Value, transposed: bool = False) -> Value:
    """Q `right` or Qᵀ `right` in float64, for the Q that `householder_factor` describes."""
    packed, scales, right = (op.cast(operand, DataType.DOUBLE) for operand in (packed, scales, right))
    right, rows, count = _with_batch_of(op, right, packed), _grid(op, packed)[0], scales.dims[-1]
    scales = op.Unsqueeze(scales, [scales.rank - 1])

    def reflect(step: Value, state: list[Value]) -> Step:
        index = step if transposed else op.tensor(count - 1) - step
        vector = op.Where(rows > index, _column(op, packed, index), op.cast(op.Equal(rows, index), packed.dtype))
        return Step([_reflected(op, state[0], vector, _column(op, scales, index))])

    return right if 0 in (*right.dims, count) else op.loop(reflect, [right], count=count)[0]


def qr(op: Builder, matrix: Value, complete: bool = False) -> tuple[Value, Value]:
    """Q and R with LAPACK's signs. Q is square if `complete`."""
    height, width = matrix.dims[-2:]
    inner = height if complete else minimum(height, width)
    packed, scales = householder_factor(op, matrix)
    rotation = householder_apply(op, packed, scales, identity_matrix(op, height, inner, packed.dtype))
    return op.cast(rotation, matrix.dtype), op.cast(op.Trilu(op.slice(packed, -2, 0, inner)), matrix.dtype)
