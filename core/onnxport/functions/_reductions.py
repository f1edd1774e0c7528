"""Reductions, scans and sorting that ONNX lacks or leaves undefined for NaN.

`axes` of None means all axes, and an empty sequence means none.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from onnx_ir import DataType

from onnxport._model.sizes import Dim, product
from onnxport._translate.building.builder import Builder, Step
from onnxport._translate.building.value import Operand, Value
from onnxport.functions._precision import at_least

Axes = Sequence[int] | None


def reduce(op: Builder, op_type: str, x: Value, axes: Axes = None, keepdims: bool = False) -> Value:
    """ONNX's reduction `op_type`, such as "ReduceSum". With no axis to reduce, it is `x`."""
    if x.rank == 0 or (axes is not None and not len(axes)):
        return x
    chosen = None if axes is None else sorted(x.axis(axis) for axis in axes)
    return op.emit(op_type, x, chosen, keepdims=int(keepdims))[0]


def reduced_count(x: Value, axes: Axes = None) -> Dim:
    """How many elements go into each result."""
    return product(x.dims if axes is None or x.rank == 0 else [x.dims[x.axis(axis)] for axis in axes])


def reduce_any(op: Builder, x: Value, axes: Axes = None, keepdims: bool = False) -> Value:
    """Whether any element is not zero, as bool."""
    return reduce(op, "ReduceMax", op.cast(op.cast(x, DataType.BOOL), DataType.INT32), axes, keepdims) > 0


def reduce_all(op: Builder, x: Value, axes: Axes = None, keepdims: bool = False) -> Value:
    """Whether no element is zero, as bool."""
    return reduce(op, "ReduceMin", op.cast(op.cast(x, DataType.BOOL), DataType.INT32), axes, keepdims) > 0


def _keeping_nan(op: Builder, op_type: str, x: Value, axes: Axes, keepdims: bool) -> Value:
    result = reduce(op, op_type, x, axes, keepdims)
    if result is x or not x.dtype.is_floating_point():
        return result
    # A sum of magnitudes is NaN only if an element is.
    return op.Where(op.IsNaN(reduce(op, "ReduceL1", x, axes, keepdims)), math.nan, result)


def reduce_max(op: Builder, x: Value, axes: Axes = None, keepdims: bool = False) -> Value:
    """The largest element, or NaN if there is one."""
    return _keeping_nan(op, "ReduceMax", x, axes, keepdims)


def reduce_min(op: Builder, x: Value, axes: Axes = None, keepdims: bool = False) -> Value:
    """The smallest element, or NaN if there is one."""
    return _keeping_nan(op, "ReduceMin", x, axes, keepdims)


def _index_keeping_nan(op: Builder, op_type: str, x: Value, axis: int, keepdims: bool) -> Value:
    if x.rank == 0:
        return op.tensor(0)
    index = op.emit(op_type, x, axis=x.axis(axis), keepdims=int(keepdims))[0]
    if not x.dtype.is_floating_point():
        return index
    nans = op.cast(op.IsNaN(x), DataType.INT32)
    first_nan = op.ArgMax(nans, axis=x.axis(axis), keepdims=int(keepdims))
    return op.Where(reduce(op, "ReduceMax", nans, [axis], keepdims) > 0, first_nan, index)


def argmax(op: Builder, x: Value, axis: int, keepdims: bool = False) -> Value:
    """The int64 index of the first NaN, or else of the first largest element."""
    return _index_keeping_nan(op, "ArgMax", x, axis, keepdims)


def argmin(op: Builder, x: Value, axis: int, keepdims: bool = False) -> Value:
    """The int64 index of the first NaN, or else of the first smallest element."""
    return _index_keeping_nan(op, "ArgMin", x, axis, keepdims)


@at_least(DataType.FLOAT)
def variance(op: Builder, x: Value, axes: Axes = None, keepdims: bool = False, correction: Operand = 0) -> Value:
    """The squared distances from the mean, summed and divided by their count less `correction` (at least 0)."""
    centred = x - reduce(op, "ReduceMean", x, axes, keepdims=True)
    total, count = reduce(op, "ReduceSum", centred * centred, axes, keepdims), reduced_count(x, axes)
    if isinstance(count, int) and isinstance(correction, int | float):
        return total / max(count - correction, 0)
    return total / op.Max(op.tensor(count, x.dtype) - op.tensor(correction, x.dtype), 0)


@at_least(DataType.FLOAT)
def cumprod(op: Builder, x: Value, axis: int) -> Value:
    """The running product along `axis`."""
    if x.rank == 0 or 0 in x.dims:
        return x

    def multiply(state: list[Value], items: list[Value]) -> Step:
        running = state[0] * items[0]
        return Step([running], [running])

    rows = op.move_axis(x, axis, 0)
    ones = op.full(rows.dims[1:], 1, x.dtype)
    spare = not isinstance(rows.dims[0], int)  # ONNX Runtime cannot scan nothing.
    (_, running) = op.scan(multiply, [ones], [op.Concat(op.Unsqueeze(ones, [0]), rows, axis=0) if spare else rows])
    return op.move_axis(op.declare(op.slice(running, 0, int(spare)), rows.dims), 0, axis)


def sort(
    op: Builder, x: Value, axis: int = -1, descending: bool = False, count: Dim | None = None
) -> tuple[Value, Value]:
    """The first `count` values of a stable sort, and their int64 indices. NaN is larger than infinity."""
    if x.rank == 0:
        return x, op.tensor(0)
    axis = x.axis(axis)
    length = x.dims[axis]
    count = length if count is None else count
    if 0 in x.dims or count == 0:
        empty = op.slice(x, axis, 0, count)
        return empty, op.full(empty.dims, 0, DataType.INT64)

    def top(keys: Value, k: Dim) -> list[Value]:
        return op.emit("TopK", keys, [k], axis=axis, largest=int(descending))

    if not x.dtype.is_floating_point():
        values, indices = top(x, count)
        return values, indices
    nans = op.IsNaN(x)
    if x.dtype == DataType.DOUBLE:
        # No wider float has room above infinity, so a second stable pass moves the NaNs.
        order = top(op.Where(nans, math.inf, x), length)[1]
        moved = top(op.GatherElements(op.cast(nans, DataType.INT32), order, axis=axis), count)[1]
        indices = op.GatherElements(order, moved, axis=axis)
    else:
        indices = top(op.Where(nans, math.inf, op.Min(op.cast(x, DataType.DOUBLE), 1e300)), count)[1]
    return op.GatherElements(x, indices, axis=axis), indices
