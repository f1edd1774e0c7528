"""Sorting and top-k. MXNet's sort is not stable and has no place for NaN; here, equal values keep their order."""

from __future__ import annotations

from typing import Literal

from onnx_ir import DataType

from onnxport import Builder, Value, translates
from onnxport_mxnet._ops._tensors import flat


def _top(op: Builder, x: Value, axis: int | None, k: int, is_ascend: bool) -> list[Value]:
    """The values and indices of the first `k` elements, or of all for a `k` below 1."""
    if axis is None or x.rank == 0:
        x, axis = flat(op, x), 0
    axis = x.axis(axis)
    if x.dims[axis] == 0:
        return [x, op.full(x.dims, 0, DataType.INT64)]
    return op.emit("TopK", x, [k if k > 0 else x.dims[axis]], axis=axis, largest=int(not is_ascend))


@translates("topk")
def topk(
    op: Builder,
    x: Value,
    *,
    axis: int | None = -1,
    k: int = 1,
    ret_typ: Literal["value", "indices", "mask", "both"] = "indices",
    is_ascend: bool = False,
    dtype: DataType = DataType.FLOAT,
) -> list[Value]:
    values, indices = _top(op, x, axis, k, is_ascend)
    if ret_typ == "mask":
        zeros = op.full((flat(op, x) if axis is None else x).dims, 0, x.dtype)
        mask = op.ScatterElements(zeros, indices, op.full(indices.dims, 1, x.dtype), axis=axis or 0)
        return [op.reshape(mask, x.dims)]
    if ret_typ == "value":
        return [values]
    return [values, op.cast(indices, dtype)] if ret_typ == "both" else [op.cast(indices, dtype)]


@translates("sort")
def sort(op: Builder, x: Value, *, axis: int | None = -1, is_ascend: bool = True) -> Value:
    return _top(op, x, axis, 0, is_ascend)[0]


@translates("argsort")
def argsort(
    op: Builder, x: Value, *, axis: int | None = -1, is_ascend: bool = True, dtype: DataType = DataType.FLOAT
) -> Value:
    return op.cast(_top(op, x, axis, 0, is_ascend)[1], dtype)
