"""Functions of a matrix's singular values or eigenvalues. They work on the last two axes, in float64."""

from __future__ import annotations

import math

from onnx_ir import DataType

from onnxport._model.sizes import minimum
from onnxport._translate.building.builder import Builder, Step
from onnxport._translate.building.value import Value
from onnxport.functions._linalg import identity_matrix, matrix_diagonal, qr
from onnxport.functions._precision import at_least
from onnxport.functions._reductions import reduce, reduce_any, sort

# Jacobi's method settles in about ten sweeps.
_MOST_SWEEPS = 40
_TAYLOR_DEGREE = 16


def _orthogonalised(op: Builder, matrix: Value) -> tuple[Value, Value]:
    """A V and V, for a rotation V that makes the columns of A V orthogonal: Jacobi's method, on many pairs at once."""
    *batch, _, width = matrix.dims
    down, across, columns = len(batch), len(batch) + 1, op.arange(width)
    negligible = op.ReduceSumSquare(matrix, [down, across]) * 1e-30
    rotation = op.Expand(identity_matrix(op, width, width, matrix.dtype), [*batch, width, width])

    def rotate(index: Value, state: list[Value]) -> Step:
        *both, quiet_steps = state
        partners = op.Mod(index - columns, width)
        swapped = [op.Gather(each, partners, axis=across) for each in both]
        own, overlap = op.ReduceSumSquare(both[0], [down]), op.ReduceSum(both[0] * swapped[0], [down])
        # Both columns of a pair must see the very same number.
        other, overlap = op.Gather(own, partners, axis=across), overlap + op.Gather(overlap, partners, axis=across)
        active = (op.Abs(overlap) > op.Sqrt(own * other) * 2e-14 + negligible) & ~op.Equal(partners, columns)
        cotangent = (other - own) / overlap
        sign = op.Sign(op.Where(op.Equal(cotangent, 0), op.cast(partners - columns, matrix.dtype), cotangent))
        tangent = op.Where(active, sign / (op.Abs(cotangent) + op.Sqrt(cotangent * cotangent + 1)), 0)
        length = op.Sqrt(tangent * tangent + 1)
        quiet_steps = op.Where(reduce_any(op, active), 0, quiet_steps + 1)
        turned = [(each - partner * tangent) / length for each, partner in zip(both, swapped, strict=True)]
        return Step([*turned, quiet_steps], keep_going=quiet_steps < width)

    if 0 in matrix.dims:
        return matrix, rotation
    turned, rotation, _ = op.loop(rotate, [matrix, rotation, op.tensor(0)], count=width * _MOST_SWEEPS)
    return turned, rotation


def _is_wide(matrix: Value) -> bool:
    height, width = matrix.dims[-2:]
    return isinstance(height, int) and isinstance(width, int) and height < width


@at_least(DataType.DOUBLE)
def singular_values(op: Builder, matrix: Value) -> Value:
    """In descending order."""
    count = minimum(*matrix.dims[-2:])
    if 0 in matrix.dims:
        return op.full([*matrix.dims[:-2], count], 0, matrix.dtype)
    turned, _ = _orthogonalised(op, op.move_axis(matrix, -1, -2) if _is_wide(matrix) else matrix)
    return sort(op, op.ReduceL2(turned, [matrix.rank - 2], keepdims=0), descending=True, count=count)[0]


def _picked_columns(op: Builder, matrix: Value, order: Value) -> Value:
    picks = op.Expand(op.Unsqueeze(order, [matrix.rank - 2]), matrix.dims)
    return op.declare(op.GatherElements(matrix, picks, axis=matrix.rank - 1), matrix.dims)


def svd(op: Builder, matrix: Value) -> tuple[Value, Value, Value]:
    """U, the descending singular values S, and V, for a `matrix` = U S Vᵀ that is not wide. Signs are arbitrary."""
    turned, rotation = _orthogonalised(op, op.cast(matrix, DataType.DOUBLE))
    values, order = sort(op, op.ReduceL2(turned, [matrix.rank - 2], keepdims=0), descending=True)
    # Unlike dividing by the singular values, this gives unit vectors also where those are zero.
    left, triangle = qr(op, _picked_columns(op, turned, order))
    left = op.Where(op.Unsqueeze(matrix_diagonal(op, triangle), [matrix.rank - 2]) < 0, -left, left)
    right = _picked_columns(op, rotation, order)
    return op.cast(left, matrix.dtype), op.cast(values, matrix.dtype), op.cast(right, matrix.dtype)


def symmetric_eigen(op: Builder, matrix: Value) -> tuple[Value, Value]:
    """The ascending eigenvalues, and the eigenvectors as columns of arbitrary sign.

    They are the singular vectors of the matrix once it is shifted to have no negative eigenvalue.
    """
    if 0 in matrix.dims:
        return op.full(matrix.dims[:-1], 0, matrix.dtype), matrix
    size, down, wide = matrix.dims[-1], matrix.rank - 2, op.cast(matrix, DataType.DOUBLE)
    shift = op.ReduceL2(wide, [down, down + 1]) * 2
    _, vectors = _orthogonalised(op, wide + identity_matrix(op, size, size, wide.dtype) * shift)
    values, order = sort(op, op.ReduceSum(vectors * op.MatMul(wide, vectors), [down], keepdims=0))
    return op.cast(values, matrix.dtype), op.cast(_picked_columns(op, vectors, order), matrix.dtype)


def symmetric_eigenvalues(op: Builder, matrix: Value) -> Value:
    """In ascending order."""
    return symmetric_eigen(op, matrix)[0]


@at_least(DataType.DOUBLE)
def pseudo_inverse(op: Builder, matrix: Value, absolute: Value, relative: Value) -> Value:
    """Singular values up to `absolute`, or `relative` times the largest, count as 0. Both broadcast with the batch."""
    if _is_wide(matrix):
        return op.move_axis(pseudo_inverse(op, op.move_axis(matrix, -1, -2), absolute, relative), -1, -2)
    if 0 in matrix.dims:
        return op.move_axis(matrix, -1, -2)
    turned, rotation = _orthogonalised(op, matrix)
    lengths = op.ReduceL2(turned, [matrix.rank - 2])
    absolute, relative = (op.Unsqueeze(op.cast(each, matrix.dtype), [-2, -1]) for each in (absolute, relative))
    cutoff = op.Max(absolute, relative * op.ReduceMax(lengths, [matrix.rank - 1]))
    return op.MatMul(op.Where(lengths <= cutoff, 0, rotation / (lengths * lengths)), op.move_axis(turned, -1, -2))


@at_least(DataType.DOUBLE)
def matrix_exp(op: Builder, matrix: Value) -> Value:
    """Taylor's series of the matrix halved until it is small, then squared as often."""
    if 0 in matrix.dims:
        return matrix
    magnitude = op.ReduceL2(matrix, [matrix.rank - 2, matrix.rank - 1])
    halvings = op.Where((magnitude > 0.5) & (magnitude < math.inf), op.Ceil(op.Log(magnitude) / math.log(2)) + 1, 0)
    small = matrix * op.Pow(op.tensor(0.5, matrix.dtype), halvings)
    series = identity = identity_matrix(op, matrix.dims[-2], matrix.dims[-1], matrix.dtype)
    for degree in range(_TAYLOR_DEGREE, 0, -1):
        series = op.MatMul(small, series) / degree + identity
    squarings = op.cast(halvings, DataType.INT64)

    def square(index: Value, state: list[Value]) -> Step:
        return Step([op.Where(index < squarings, op.MatMul(state[0], state[0]), state[0])])

    return op.loop(square, [op.declare(series, matrix.dims)], count=reduce(op, "ReduceMax", squarings))[0]
