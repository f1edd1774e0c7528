"""Views that step through a tensor (windows, diagonals, raw strides), and writing through them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx_ir import DataType
from torch.fx.experimental.symbolic_shapes import statically_known_true

from onnxport import Builder, UnsupportedError, Value, translates
from onnxport.plugin import Dim, maximum, minimum, product
from onnxport_torch._capture.graph import FX_NODE
from onnxport_torch._ops.axes import along, at_least_1d, expand_to, flat, inverse_order
from onnxport_torch._ops.creation import DTYPE
from onnxport_torch._ops.promotion import to_result
from onnxport_torch._ops.slices import replace_along


@translates("aten::unfold", "aten::unfold_copy")
def unfold(op: Builder, x: Value, dim: int, size: Dim, step: Dim) -> Value:
    if not x.rank:
        return op.slice(at_least_1d(op, x), 0, None, size)
    axis = x.axis(dim)
    op.require_at_least(x.dims[axis], size, "the size of the axis under the window")
    starts = op.arange((x.dims[axis] - size) // step + 1) * step
    return op.move_axis(op.Gather(x, op.Unsqueeze(starts, [1]) + op.arange(size), axis=axis), axis + 1, -1)


def _planes(op: Builder, x: Value, offset: Dim, dim1: int, dim2: int) -> tuple[Value, Value, list[int]]:
    """`x` with the two axes merged into a last one, the diagonal's places in that, and the order of axes it took."""
    height, width = x.dims[dim1], x.dims[dim2]
    others = [axis for axis in range(x.rank) if axis not in (x.axis(dim1), x.axis(dim2))]
    order = [*others, x.axis(dim1), x.axis(dim2)]
    row, column = maximum(-offset, 0), maximum(offset, 0)
    places = op.arange(maximum(minimum(height - row, width - column), 0)) * (width + 1) + (row * width + column)
    return op.reshape(op.transpose(x, order), [*(x.dims[axis] for axis in others), height * width]), places, order


@translates("aten::diagonal.default", "aten::diagonal_copy.default", "aten::linalg_diagonal")
def diagonal(op: Builder, x: Value, offset: Dim = 0, dim1: int = -2, dim2: int = -1) -> Value:
    planes, places, _ = _planes(op, x, offset, dim1, dim2)
    return op.Gather(planes, places, axis=planes.rank - 1)


@translates("aten::diagonal_scatter")
def diagonal_scatter(op: Builder, x: Value, source: Value, offset: Dim = 0, dim1: int = 0, dim2: int = 1) -> Value:
    planes, places, order = _planes(op, x, offset, dim1, dim2)
    written = replace_along(op, planes, planes.rank - 1, places, to_result(op, source))
    return op.transpose(op.reshape(written, [x.dims[axis] for axis in order]), inverse_order(order))


@translates("aten::diag_embed")
def diag_embed(op: Builder, x: Value, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Value:
    others, square = iter(x.dims), (x.axis(dim1, extra=1), x.axis(dim2, extra=1))
    dims = [x.dims[-1] + abs(offset) if axis in square else next(others) for axis in range(x.rank + 1)]
    return diagonal_scatter(op, op.full(dims, 0, x.dtype), x, offset, dim1, dim2)


@translates("aten::diag")
def diag(op: Builder, x: Value, offset: int = 0) -> Value:
    return diag_embed(op, x, offset) if x.rank == 1 else diagonal(op, x, offset)


@translates("aten::trace")
def trace(op: Builder, x: Value) -> Value:
    return op.ReduceSum(to_result(op, diagonal(op, x)), keepdims=0)


def _triangle_indices(op: Builder, rows: Dim, columns: Dim, offset: Dim, *, upper: bool) -> Value:
    distance = op.arange(columns) - op.Unsqueeze(op.arange(rows), [1])
    return to_result(op, op.NonZero(distance >= offset if upper else distance <= offset))


@translates("aten::tril_indices", ignores=DTYPE)
def tril_indices(op: Builder, rows: Dim, columns: Dim, offset: Dim = 0) -> Value:
    return _triangle_indices(op, rows, columns, offset, upper=False)


@translates("aten::triu_indices", ignores=DTYPE)
def triu_indices(op: Builder, rows: Dim, columns: Dim, offset: Dim = 0) -> Value:
    return _triangle_indices(op, rows, columns, offset, upper=True)


def _is_same(stride: Any, other: Any) -> bool:
    """In a stride, torch counts a size that may be 0 as at least 1. A tensor without elements is never read."""
    difference = getattr(getattr(stride - other, "node", None), "expr", None)
    if difference is None or statically_known_true(stride == other):
        return bool(stride == other)
    is_floored = lambda each: type(each).__name__ == "Max" and len(each.args) == 2 and 1 in each.args  # noqa: E731
    return bool(difference.replace(is_floored, lambda each: sum(each.args) - 1).expand() == 0)


def _memory_layout(op: Builder) -> tuple[list[int], int]:
    """The order in which the axes of the node's first input lie in torch's memory, and where it starts."""
    example = op.source.meta[FX_NODE].args[0].meta["val"]
    order: list[int] = []
    remaining, stride = list(range(example.dim())), 1
    while remaining:
        fitting = [
            axis
            for axis in remaining
            if statically_known_true(example.shape[axis] <= 1) or _is_same(example.stride(axis), stride)
        ]
        if not fitting:
            raise UnsupportedError("it reads the memory of a tensor with gaps or repeats; call .contiguous() first")
        order.insert(0, remaining.pop(remaining.index(fitting[-1])))
        stride = stride * example.shape[order[0]]
    if not isinstance(example.storage_offset(), int):
        raise UnsupportedError("it reads the memory of a view with a dynamic start; call .clone() first")
    return order, example.storage_offset()


def _places_in_memory(
    op: Builder, x: Value, size: Sequence[Dim], stride: Sequence[Dim], storage_offset: Dim | None
) -> tuple[list[int], Value]:
    order, own_offset = _memory_layout(op)
    first = 0 if storage_offset is None else storage_offset - own_offset
    if 0 not in size:
        room = product(x.dims) - 1 - first - sum((count - 1) * step for count, step in zip(size, stride, strict=True))
        for margin in (first, room):
            if isinstance(margin, int) and margin < 0:
                raise UnsupportedError("it reads memory outside its input, which is a view of a larger tensor")
            op.require_at_least(margin, 0, "the distance of a strided view from the ends of its input")
    places = op.tensor(first, DataType.INT64)
    for axis, (count, step) in enumerate(zip(size, stride, strict=True)):
        places = places + along(op, op.arange(count) * step, axis, len(size))
    return order, expand_to(op, places, size)


@translates("aten::as_strided", "aten::as_strided_copy")
def as_strided(
    op: Builder, x: Value, size: Sequence[Dim], stride: Sequence[Dim], storage_offset: Dim | None = None
) -> Value:
    order, places = _places_in_memory(op, x, size, stride, storage_offset)
    return op.Gather(flat(op, op.transpose(x, order)), places)


@translates("aten::as_strided_scatter")
def as_strided_scatter(
    op: Builder, x: Value, source: Value, size: Sequence[Dim], stride: Sequence[Dim], storage_offset: Dim | None = None
) -> Value:
    order, places = _places_in_memory(op, x, size, stride, storage_offset)
    memory = op.transpose(x, order)
    written = replace_along(op, flat(op, memory), 0, flat(op, places), flat(op, to_result(op, source)))
    return op.transpose(op.reshape(written, memory.dims), inverse_order(order))
