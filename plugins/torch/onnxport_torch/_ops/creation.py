"""Ops that make a tensor from sizes and numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence

from onnx_ir import DataType

from onnxport import Builder, Value, functions, translates
from onnxport.plugin import Dim, Size, ceil_divide, maximum
from onnxport_torch._ops.promotion import Scalar, compute_dtype, result_dtype, to_result
from onnxport_torch._ops.tables import rows

# The node's declared output already has the dtype.
DTYPE = ("dtype",)


@translates("aten::full.default", ignores=DTYPE)
def full(op: Builder, size: Sequence[Dim], fill_value: Scalar) -> Value:
    return op.full(size, fill_value, result_dtype(op))


@translates("aten::full_like", "aten::fill", ignores=DTYPE)
def full_like(op: Builder, x: Value, fill_value: Scalar) -> Value:
    return full(op, x.dims, fill_value)


@translates("aten::new_full", ignores=DTYPE)
def new_full(op: Builder, x: Value, size: Sequence[Dim], fill_value: Scalar) -> Value:
    return full(op, size, fill_value)


def _filled(fill: int, op: Builder, size: Sequence[Dim], *_strides: object) -> Value:
    return full(op, size, fill)


def _filled_like(fill: int, op: Builder, x: Value, size: Sequence[Dim] | None = None, *_strides: object) -> Value:
    return full(op, x.dims if size is None else size, fill)


FILLED = [
    rows(_filled, {"zeros _efficientzerotensor empty empty_strided empty_permuted": 0, "ones": 1}, DTYPE),
    rows(
        _filled_like,
        {"zeros_like zero new_zeros empty_like new_empty new_empty_strided": 0, "ones_like new_ones": 1},
        DTYPE,
    ),
]


@translates("aten::scalar_tensor", ignores=DTYPE)
def scalar_tensor(op: Builder, number: Scalar) -> Value:
    return to_result(op, number)


@translates("aten::arange.default", ignores=DTYPE)
def arange_to(op: Builder, end: Scalar) -> Value:
    return arange(op, 0, end)


@translates("aten::arange.start", "aten::arange.start_step", ignores=DTYPE)
def arange(op: Builder, start: Scalar, end: Scalar, step: Scalar = 1) -> Value:
    dtype = result_dtype(op)
    if dtype == DataType.INT64:
        start, end, step = (int(bound) if isinstance(bound, float) else bound for bound in (start, end, step))
    if isinstance(start, int | Size) and isinstance(end, int | Size) and isinstance(step, int):
        length = maximum(ceil_divide(end - start if step > 0 else start - end, abs(step)), 0)
        # torch refuses an end before the start, so the length from 0 needs no bound.
        return to_result(op, op.declare(op.Range(start, end, step), [end if (start, step) == (0, 1) else length]))
    # Range adds up rounding errors; torch multiplies, in double precision.
    first, last, stride = (op.tensor(bound, DataType.DOUBLE) for bound in (start, end, step))
    if isinstance(start, int | float) and isinstance(end, int | float) and isinstance(step, int | float):
        count: Dim = math.ceil((end - start) / step)
    else:
        count = op.size_from(op.Ceil((last - first) / stride))
    if not dtype.is_floating_point():
        first, stride = (op.cast(op.cast(bound, DataType.INT64), DataType.DOUBLE) for bound in (first, stride))
    return to_result(op, op.arange(count, DataType.DOUBLE) * stride + first)


def evenly_spaced(op: Builder, start: Scalar, end: Scalar, steps: Dim, dtype: DataType) -> Value:
    first, last = (op.tensor(bound, dtype) for bound in (start, end))
    if not dtype.is_floating_point():
        first, last = op.cast(first, DataType.DOUBLE), op.cast(last, DataType.DOUBLE)
    index, gaps = op.arange(steps, first.dtype), op.tensor(maximum(steps - 1, 1), first.dtype)
    stride = (last - first) / gaps
    # Each half is counted from its own end, so that both ends are exact.
    first_half = index < op.tensor(maximum(steps // 2, 1), first.dtype)
    return op.Where(first_half, first + stride * index, last - stride * (gaps - index))


@translates("aten::linspace", ignores=DTYPE)
def linspace(op: Builder, start: Scalar, end: Scalar, steps: Dim) -> Value:
    return to_result(op, evenly_spaced(op, start, end, steps, compute_dtype(result_dtype(op))))


@translates("aten::logspace", ignores=DTYPE)
def logspace(op: Builder, start: Scalar, end: Scalar, steps: Dim, base: float = 10.0) -> Value:
    dtype = result_dtype(op)
    exponents = evenly_spaced(op, start, end, steps, DataType.DOUBLE if dtype.is_floating_point() else dtype)
    return to_result(op, op.Pow(op.tensor(base, DataType.DOUBLE), exponents))


@translates("aten::eye", ignores=DTYPE)
def eye(op: Builder, height: Dim, columns: Dim | None = None) -> Value:
    return functions.identity_matrix(op, height, height if columns is None else columns, result_dtype(op))
