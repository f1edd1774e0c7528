"""Writing into a tensor along one axis, with or without a reduction."""

from __future__ import annotations

import math

import numpy as np
from onnx_ir import DataType

from onnxport import Builder, Value, functions, translates
from onnxport_torch._ops.axes import along, at_least_1d, expand_to
from onnxport_torch._ops.indexing import index_into
from onnxport_torch._ops.promotion import Scalar, to_result, widen
from onnxport_torch._ops.slices import replace_along

REDUCTIONS = {
    "add": "add",
    "sum": "add",
    "mean": "add",
    "multiply": "mul",
    "prod": "mul",
    "amax": "max",
    "amin": "min",
}


def neutral(reduction: str, dtype: DataType) -> float:
    if reduction in ("add", "mul"):
        return int(reduction == "mul")
    if dtype.is_floating_point():
        return -math.inf if reduction == "max" else math.inf
    limits = np.iinfo(dtype.numpy())
    return int(limits.min if reduction == "max" else limits.max)


def reduce_into(
    op: Builder, x: Value, axis: int, index: Value, updates: Value, reduce: str, include_self: bool
) -> Value:
    def write(target: Value, values: Value | float, reduction: str | None) -> Value:
        values = values if isinstance(values, Value) else op.full(index.dims, values, target.dtype)
        return op.ScatterElements(target, index, values, axis=axis, reduction=reduction)

    reduction = REDUCTIONS[reduce]
    x, updates = (
        op.cast(part, DataType.INT32) if x.dtype == DataType.BOOL else widen(op, part) for part in (x, updates)
    )
    if not include_self:
        x = write(x, neutral(reduction, x.dtype), None)
    result = write(x, updates, reduction)
    if reduction in ("max", "min") and x.dtype.is_floating_point():
        # ONNX leaves open whether a NaN wins. Adding it does.
        result = write(op.Where(op.IsNaN(x), x, result), op.Where(op.IsNaN(updates), updates, 0), "add")
    if reduce == "mean":
        counting = x.dtype if x.dtype.is_floating_point() else DataType.INT64
        counts = op.Max(write(op.full(x.dims, int(include_self), counting), 1, "add"), 1)
        result = op.cast(result, counting)
        result = result / counts if x.dtype.is_floating_point() else functions.floor_divide(op, result, counts)
    return to_result(op, result)


@translates("aten::scatter.src", "aten::scatter.value", "aten::scatter.reduce", "aten::scatter.value_reduce")
@translates("aten::scatter_reduce.two")
def scatter(
    op: Builder,
    x: Value,
    dim: int,
    index: Value,
    source: Scalar,
    reduce: str | None = None,
    *,
    include_self: bool = True,
) -> Value:
    if 0 in index.dims:
        return x
    target, axis = at_least_1d(op, x), x.axis(dim)
    index, updates = at_least_1d(op, index_into(op, index, target.dims[axis])), to_result(op, source)
    for source_axis in range(updates.rank):  # torch ignores what the source has beyond the index.
        updates = op.slice(updates, source_axis, None, index.dims[source_axis])
    if not updates.rank:
        updates = expand_to(op, updates, index.dims)
    if reduce is None:
        return op.reshape(op.ScatterElements(target, index, updates, axis=axis), x.dims)
    return op.reshape(reduce_into(op, target, axis, index, updates, reduce, include_self), x.dims)


@translates("aten::scatter_add.default")
def scatter_add(op: Builder, x: Value, dim: int, index: Value, source: Value) -> Value:
    return scatter(op, x, dim, index, source, "sum")


@translates("aten::index_reduce")
def index_reduce(
    op: Builder, x: Value, dim: int, index: Value, source: Value, reduce: str, *, include_self: bool = True
) -> Value:
    source = at_least_1d(op, source)
    places = index_into(op, at_least_1d(op, index), at_least_1d(op, x).dims[dim])
    places = expand_to(op, along(op, places, dim, source.rank), source.dims)
    return scatter(op, x, dim, places, source, reduce, include_self=include_self)


@translates("aten::index_add.default")
def index_add(op: Builder, x: Value, dim: int, index: Value, source: Value, *, alpha: Scalar = 1) -> Value:
    return index_reduce(op, x, dim, index, source if alpha == 1 else widen(op, source) * widen(op, alpha), "sum")


@translates("aten::index_copy.default")
def index_copy(op: Builder, x: Value, dim: int, index: Value, source: Value) -> Value:
    target, axis = at_least_1d(op, x), x.axis(dim)
    places = index_into(op, at_least_1d(op, index), target.dims[axis])
    return op.reshape(replace_along(op, target, axis, places, at_least_1d(op, source)), x.dims)
