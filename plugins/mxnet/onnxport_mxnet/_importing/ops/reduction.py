"""Sums, extremes, running totals, sorting and softmax."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from onnx_ir import DataType

from onnxport import Builder, Value
from onnxport_mxnet._importing.nodes import (
    MOST_AXES,
    Translate,
    along,
    computes,
    filled,
    integers,
    is_float,
    layer,
    only_if,
    reshaped,
    result_shape,
    shape_of,
)

_EXACT_IN_FLOAT32 = 2**24


def _reduced(op: Builder, name: str, x: Value, axes: Sequence[int]) -> Value:
    """With the reduced axes kept."""
    shape = shape_of(x)
    dims = [1 if axis in axes else size for axis, size in enumerate(shape)]
    if name == "mean" and not is_float(x):
        return _reduced(op, "sum", x, axes) / math.prod(shape[axis] for axis in axes)
    if x.rank <= MOST_AXES:
        return layer(op, name, [x], dims, axis=tuple(axes), keepdims=True) if axes else x
    for axis in axes:
        x = _reduced(
            op, name, reshaped(op, x, (math.prod(dims[:axis]), shape[axis], math.prod(shape[axis + 1 :]))), [1]
        )
    return reshaped(op, x, dims)


def _log_sum_exp(op: Builder, x: Value, axes: Sequence[int]) -> Value:
    x = x if is_float(x) else op.cast(x, DataType.DOUBLE)
    largest = _reduced(op, "max", x, axes)
    shift = op.Where(op.IsInf(largest), 0, largest)
    return op.Log(_reduced(op, "sum", op.Exp(x - shift), axes)) + shift


def _of_nothing(name: str, dtype: DataType) -> float:
    if name in ("sum", "prod", "mean"):
        return {"sum": 0, "prod": 1, "mean": math.nan if dtype.is_floating_point() else 0}[name]
    if dtype.is_floating_point():
        return math.inf if name == "min" else -math.inf
    return name == "min" if dtype == DataType.BOOL else int(dtype.max if name == "min" else dtype.min)


def _reduction(name: str) -> Translate:
    def translate(op: Builder, x: Value, axes: Value | None = None, *, noop_with_empty_axes: bool = False) -> Value:
        dims, chosen = result_shape(op), sorted({x.axis(axis) for axis in integers(axes)})
        if 0 in x.dims:
            return filled(op, dims, _of_nothing(name, op.source.outputs[0].dtype or x.dtype), x.dtype)
        chosen = chosen if (chosen and x.rank) or noop_with_empty_axes else list(range(x.rank))
        return reshaped(op, _log_sum_exp(op, x, chosen) if name == "logsumexp" else _reduced(op, name, x, chosen), dims)

    return translate


for _name in ("Sum", "Mean", "Prod", "Max", "Min", "LogSumExp"):
    computes(f"Reduce{_name}", ignores=["keepdims"])(_reduction(_name.lower()))


def _position(name: str) -> Translate:
    def translate(op: Builder, x: Value, *, axis: int = 0, select_last_index: bool = False) -> Value:
        """MXNet gives the position in the dtype of the data."""
        wanted, axis = result_shape(op), x.axis(axis)
        dims = list(shape_of(x))
        size, dims[axis] = dims[axis], 1
        x = op.cast(x, DataType.DOUBLE) if is_float(x) and size > _EXACT_IN_FLOAT32 else x
        ordered = op.slice(x, axis, step=-1) if select_last_index else x
        found = op.cast(layer(op, name, [ordered], dims, axis=axis, keepdims=True), DataType.INT64)
        return reshaped(op, size - 1 - found if select_last_index else found, wanted)

    return translate


for _name in ("ArgMax", "ArgMin"):
    computes(_name, ignores=["keepdims"])(_position(_name.lower()))


def _shifted(op: Builder, x: Value, axis: int, places: int, fill: float) -> Value:
    """`x` moved along `axis` to later positions."""
    pads = [0] * (2 * x.rank)
    pads[axis], pads[axis + x.rank] = places, -places
    return op.Pad(x, pads, fill)


def _running_product(op: Builder, x: Value, axis: int) -> Value:
    for power in range((int(x.dims[axis]) - 1).bit_length()):
        x = x * _shifted(op, x, axis, 2**power, 1)
    return x


def _running(is_product: bool) -> Translate:
    def translate(op: Builder, x: Value, axes: Value, *, exclusive: bool = False, reverse: bool = False) -> Value:
        axis = x.axis(integers(axes)[0])
        x = op.slice(x, axis, step=-1) if reverse else x
        x = _shifted(op, x, axis, 1, int(is_product)) if exclusive else x
        x = _running_product(op, x, axis) if is_product else layer(op, "cumsum", [x], axis=axis)
        return op.slice(x, axis, step=-1) if reverse else x

    return translate


computes("CumSum")(_running(is_product=False))
computes("CumProd")(_running(is_product=True))


@computes("LogCumSumExp")
def log_running_sum_exp(op: Builder, x: Value, *, axis: int = 0) -> Value:
    """In doubling steps, where its function body would be unrolled element by element."""
    for power in range((int(x.dims[axis]) - 1).bit_length()):
        earlier = _shifted(op, x, x.axis(axis), 2**power, -math.inf)
        larger = op.Max(x, earlier)
        x = op.Where(op.IsInf(larger), larger, larger + op.Softplus(-op.Abs(x - earlier)))
    return x


@computes("TopK", ignores=["sorted"])
def top_k(op: Builder, x: Value, k: Value, *, axis: int = -1, largest: bool = True) -> list[Value]:
    """ONNX puts equal values in the order of their positions and MXNet in any, so a second sort settles that."""
    axis, size, (count,) = x.axis(axis), int(x.dims[axis]), integers(k)
    x = op.move_axis(x, axis, -1)
    rows = op.reshape(x, [-1, size])
    order = layer(op, "argsort", [rows], axis=1, is_ascend=not largest, dtype=DataType.INT64)
    values = op.GatherElements(rows, order, axis=1)
    is_new = ~op.Equal(values, _shifted(op, values, 1, 1, 0))
    keys = op.CumSum(op.cast(is_new, DataType.INT64), 1) * size + order
    first = layer(op, "topk", [keys], [int(rows.dims[0]), count], axis=1, k=count, ret_typ="value", is_ascend=True)
    results = (op.slice(values, 1, 0, count), first - first / size * size)
    return [op.move_axis(op.reshape(each, [*x.dims[:-1], count]), -1, axis) for each in results]


@computes("Softmax")
def softmax(op: Builder, x: Value, *, axis: int = -1) -> Value:
    only_if(op.source.outputs[0].dtype != DataType.FLOAT16)  # ONNX's definition rounds after each step.
    return layer(op, "softmax", [x], axis=x.axis(axis))


@computes("LogSoftmax")
def log_softmax(op: Builder, x: Value, *, axis: int = -1) -> Value:
    """MXNet's `log_softmax` rounds away the small result of a dominant element, which ONNX's tests want."""
    shifted = x - op.ReduceMax(x, [axis])
    is_largest = op.cast(op.Equal(shifted, 0), x.dtype)
    ties = op.ReduceSum(is_largest, [axis]) - 1
    return shifted - layer(op, "log1p", [op.ReduceSum(op.Exp(shifted) - is_largest, [axis]) + ties])


@computes("Hardmax")
def hardmax(op: Builder, x: Value, *, axis: int = -1) -> Value:
    positions = along(op, np.arange(int(x.dims[axis]), dtype=np.int64), x.axis(axis), x.rank)
    return op.Equal(op.ArgMax(x, axis=axis), positions)
