"""Distances and similarities between vectors."""

from __future__ import annotations

from onnx_ir import DataType

from onnxport import Builder, Value, functions, translates
from onnxport_torch._ops.axes import broadcast_dims, chosen_axes, expand_to
from onnxport_torch._ops.promotion import full_precision, to_result
from onnxport_torch._ops.reductions import norm

# torch takes Euclidean distances from a matrix product above this many rows, unless told never to.
_FEW_ROWS, _NEVER_BY_PRODUCT = 25, 2


def _all_distances(op: Builder, first: Value, second: Value, order: float, by_product: bool) -> Value:
    few = all(isinstance(x.dims[-2], int) and x.dims[-2] <= _FEW_ROWS for x in (first, second))
    if 0 in (*first.dims, *second.dims):
        return op.full(
            [*broadcast_dims(first.dims[:-2], second.dims[:-2]), first.dims[-2], second.dims[-2]], 0, first.dtype
        )
    if order == 2 and by_product and not few:
        # This spares a tensor of all differences, and float64 makes up for what cancels.
        first, second = op.cast(first, DataType.DOUBLE), op.move_axis(op.cast(second, DataType.DOUBLE), -1, -2)
        squares = op.ReduceSumSquare(first, [first.rank - 1]) + op.ReduceSumSquare(second, [second.rank - 2])
        return op.Sqrt(op.Max(squares - op.MatMul(first, second) * 2, 0))
    differences = op.Unsqueeze(first, [-2]) - op.Unsqueeze(second, [-3])
    return norm(op, differences, order, [differences.rank - 1], False)


@translates("aten::cdist", "aten::_cdist_forward", "aten::_euclidean_dist")
@full_precision
def cdist(op: Builder, first: Value, second: Value, order: float = 2, compute_mode: int | None = None) -> Value:
    return _all_distances(op, first, second, order, compute_mode != _NEVER_BY_PRODUCT)


@translates("aten::pdist", "aten::_pdist_forward")
@full_precision
def pdist(op: Builder, x: Value, order: float = 2) -> Value:
    count, numbers = x.dims[0], op.arange(x.dims[0])
    above_diagonal = op.reshape(op.Unsqueeze(numbers, [1]) < numbers, [count * count])
    distances = to_result(op, _all_distances(op, x, x, order, x.dtype != DataType.DOUBLE))
    kept = op.Compress(op.reshape(distances, [count * count]), above_diagonal, axis=0)
    return op.declare(kept, [count * (count - 1) // 2])


@translates("aten::cosine_similarity")
@full_precision
def cosine_similarity(op: Builder, first: Value, second: Value, dim: int = 1, eps: float = 1e-8) -> Value:
    dims = broadcast_dims(first.dims, second.dims)
    first, second = expand_to(op, first, dims), expand_to(op, second, dims)
    axes = chosen_axes(first, dim)
    first, second = (x / op.Max(norm(op, x, 2, axes, True), eps) for x in (first, second))
    return functions.reduce(op, "ReduceSum", first * second, axes)
