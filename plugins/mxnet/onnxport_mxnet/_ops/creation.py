"""Ops that make a tensor from their attributes, or from the shape of another."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

from onnx_ir import DataType

from onnxport import Builder, InputError, UnsupportedError, Value, translates
from onnxport.plugin import Dim, product
from onnxport_mxnet._ops._checks import require_positive
from onnxport_mxnet._ops._tensors import along, expand, is_mxnet_2, mark_open_sizes, unknown_size
from onnxport_mxnet._symbols.attributes import Axes, Length, Shape
from onnxport_mxnet._symbols.dtypes import DTYPES_BY_CODE
from onnxport_mxnet._symbols.limits import MAX_ELEMENTS

# MXNet 2's code for signed, unsigned or real.
_NumberKind = Literal[0, 1, 2]


def _or_float(dtype: DataType | None) -> DataType:
    return DataType.FLOAT if dtype is None else dtype


def _filled(op: Builder, shape: Shape | None, fill: float, dtype: DataType | None) -> Value:
    """A size that is left open, as the batch of an initial state is, becomes 1, and is broadcast where it is used."""
    unknown = unknown_size(op)
    if shape is None or (not shape and unknown == 0):
        raise UnsupportedError("it states no shape, and leaves MXNet to infer one from later layers; give it a shape")
    if unknown in shape:
        mark_open_sizes(op.source.graph)
    return op.full([1 if size == unknown else size for size in shape], fill, _or_float(dtype))


@translates("_zeros", "_npi_zeros", ignores=["ctx"])
def zeros(op: Builder, *, shape: Shape = (), dtype: DataType | None = None) -> Value:
    return _filled(op, shape, 0, dtype)


@translates("_zeros_without_dtype", ignores=["ctx"])
def zeros_without_dtype(op: Builder, *, shape: Shape | None = None, dtype: int | DataType = -1) -> Value:
    return _filled(op, shape, 0, dtype if isinstance(dtype, DataType) else DTYPES_BY_CODE.get(dtype))


@translates("_ones", "_npi_ones", ignores=["ctx"])
def ones(op: Builder, *, shape: Shape = (), dtype: DataType | None = None) -> Value:
    return _filled(op, shape, 1, dtype)


@translates("_full", "_npi_full", ignores=["ctx"])
def full(
    op: Builder,
    *,
    shape: Shape | None = None,
    dtype: DataType | None = None,
    value: float | None = None,
    value_type: _NumberKind = 2,
    int_value: int = 0,
    uint_value: int = 0,
    double_value: float = 0.0,
) -> Value:
    """MXNet 2's numpy form has the value in one of three attributes."""
    return _filled(op, shape, (int_value, uint_value, double_value)[value_type] if value is None else value, dtype)


# MXNet accepts a dtype here, as in GluonCV's CenterNet, and does not read it.
@translates("zeros_like", ignores=["dtype"])
def zeros_like(op: Builder, x: Value) -> Value:
    return op.full(x.dims, 0, x.dtype)


@translates("ones_like", ignores=["dtype"])
def ones_like(op: Builder, x: Value) -> Value:
    return op.full(x.dims, 1, x.dtype)


@translates("_npi_full_like", ignores=["ctx"])
def full_like(op: Builder, x: Value, *, fill_value: float, dtype: DataType | None = None) -> Value:
    return op.full(x.dims, fill_value, x.dtype if dtype is None else dtype)


def _steps(op: Builder, count: Dim, start: float, step: float, repeat: int, dtype: DataType) -> Value:
    """MXNet rounds `start` and `step` to `dtype` first, and takes float16 for an integer type when it does."""
    if dtype == DataType.FLOAT16:
        start, step = int(start), int(step)
    require_positive(repeat=repeat)
    index = op.arange(count)
    values = op.cast(index / repeat if repeat > 1 else index, dtype)
    values = values * op.tensor(step, dtype) if step != 1 else values
    return values + op.tensor(start, dtype) if start else values


@translates("_arange", "_npi_arange", ignores=["ctx"])
def arange(
    op: Builder,
    *,
    start: float,
    stop: float | None = None,
    step: float = 1.0,
    repeat: int = 1,
    infer_range: bool = False,
    dtype: DataType | None = None,
) -> Value:
    if stop is None and not infer_range:
        start, stop = 0, start
    if stop is None:
        raise UnsupportedError("it has no `stop`, and leaves its length to the layers after it; use arange_like")
    if step == 0:
        raise InputError("step must not be 0")
    steps = max((stop - start) / step, 0)
    if not steps * repeat <= MAX_ELEMENTS:
        raise InputError(f"it makes {steps * repeat:,.0f} numbers, and the limit is {MAX_ELEMENTS:,}")
    return _steps(op, math.ceil(steps) * repeat, start, step, repeat, _or_float(dtype))


@translates("_contrib_arange_like", ignores=["ctx"])
def arange_like(
    op: Builder, x: Value, *, start: float = 0.0, step: float = 1.0, repeat: int = 1, axis: int | None = None
) -> Value:
    dims = x.dims if axis is None else [x.dims[x.axis(axis)]]
    return op.reshape(_steps(op, product(dims), start, step, repeat, x.dtype), dims)


def _spaced(op: Builder, start: float, stop: float, num: int, endpoint: bool) -> Value:
    gaps = num - endpoint
    return _steps(op, num, start, (stop - start) / gaps if gaps > 0 else 0, 1, DataType.DOUBLE)


# The registry lists arange's attributes for it, but MXNet reads these.
@translates("_linspace", ignores=["ctx", "step", "repeat", "infer_range"])
def linspace(
    op: Builder,
    *,
    start: float,
    stop: float | None = None,
    num: Length,
    endpoint: bool = True,
    dtype: DataType | None = None,
) -> Value:
    if stop is None:
        raise InputError("the attribute 'stop' is missing")
    return op.cast(_spaced(op, start, stop, num, endpoint), _or_float(dtype))


@translates("_npi_linspace", ignores=["ctx"])
def numpy_linspace(
    op: Builder,
    *,
    num: Length,
    endpoint: bool = True,
    dtype: DataType | None = None,
    start: float | None = None,
    stop: float | None = None,
    value_type: _NumberKind = 0,
    start_int: int = 0,
    stop_int: int = 0,
    start_uint: int = 0,
    stop_uint: int = 0,
    start_double: float = 0.0,
    stop_double: float = 0.0,
) -> Value:
    """MXNet 1.9 has `start` and `stop`. MXNet 2 has one pair for each kind of number, and ends exactly on `stop`."""
    if start is not None:
        return linspace(op, start=start, stop=stop, num=num, endpoint=endpoint, dtype=dtype)
    first, last = [(start_int, stop_int), (start_uint, stop_uint), (start_double, stop_double)][value_type]
    values = op.cast(_spaced(op, first, last, num, endpoint), _or_float(dtype))
    return (
        op.Concat(op.slice(values, 0, 0, -1), op.tensor([last], values.dtype), axis=0)
        if endpoint and num > 1
        else values
    )


@translates("_npi_logspace", ignores=["ctx"])
def logspace(
    op: Builder,
    *,
    start: float,
    stop: float,
    num: Length,
    endpoint: bool = True,
    base: float = 10.0,
    dtype: DataType | None = None,
) -> Value:
    return op.cast(op.Pow(op.tensor(base, DataType.DOUBLE), _spaced(op, start, stop, num, endpoint)), _or_float(dtype))


def on_diagonal(op: Builder, rows: Dim, columns: Dim, offset: int) -> Value:
    """A matrix that is true where the column is the row plus `offset`."""
    return op.Equal(along(op, op.arange(rows) + offset, 0, 2), op.arange(columns))


@translates("_npi_eye", ignores=["ctx"])
def numpy_eye(op: Builder, *, N: Length, M: Length | None = None, k: int = 0, dtype: DataType | None = None) -> Value:
    return op.cast(on_diagonal(op, N, N if M is None else M, k), _or_float(dtype))


@translates("_eye", ignores=["ctx"])
def eye(op: Builder, *, N: Length, M: Length = 0, k: int = 0, dtype: DataType | None = None) -> Value:
    return numpy_eye(op, N=N, M=M if M > 0 else N, k=k, dtype=dtype)


@translates("_npi_identity", ignores=["ctx"])
def identity(op: Builder, *, shape: Shape = (), dtype: DataType | None = None) -> Value:
    op.require_equal(len(shape), 2, "the length of `shape` and 2")
    return numpy_eye(op, N=shape[0], M=shape[1], dtype=dtype)


def _coordinates(op: Builder, dims: Sequence[Dim], axes: Sequence[int], stacked_at: int) -> Value:
    grids = [expand(op, along(op, op.arange(dims[axis]), axis, len(dims)), dims) for axis in axes]
    return op.Concat(*(op.Unsqueeze(grid, [stacked_at]) for grid in grids), axis=stacked_at)


@translates("_contrib_index_array")
def index_array(op: Builder, x: Value, *, axes: Axes | None = None) -> Value:
    chosen = range(x.rank) if axes is None else [x.axis(axis) for axis in axes]
    return _coordinates(op, x.dims, chosen, x.rank) if chosen else op.full([*x.dims, 0], 0, DataType.INT64)


@translates("_npi_indices", ignores=["ctx"])
def indices(op: Builder, *, dimensions: Shape, dtype: DataType | None = None) -> Value:
    default = DataType.INT64 if is_mxnet_2(op) else DataType.INT32
    return op.cast(_coordinates(op, dimensions, range(len(dimensions)), 0), default if dtype is None else dtype)
