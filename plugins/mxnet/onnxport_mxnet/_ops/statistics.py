"""Counting, finding and summarising elements."""

from __future__ import annotations

from typing import Literal

import numpy as np
from onnx_ir import DataType

from onnxport import Builder, InputError, Value, functions, translates
from onnxport.plugin import Dim
from onnxport_mxnet._ops._checks import require_positive, require_table
from onnxport_mxnet._ops._tensors import along, at_least_1d, flat, is_float, of_one_dtype, truth, unsqueeze
from onnxport_mxnet._ops.reduction import mean_or_nan
from onnxport_mxnet._symbols.attributes import Axes, Length


@translates("_npx_nonzero")
def nonzero(op: Builder, x: Value) -> Value:
    return op.Transpose(op.NonZero(truth(op, at_least_1d(op, x))), perm=[1, 0])


@translates("_npi_unique")
def unique(
    op: Builder,
    x: Value,
    *,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
) -> list[Value]:
    if axis is None or x.rank == 0 or 0 in x.dims:
        x, axis = flat(op, x), 0
    axis = x.axis(axis)
    distinct, first, inverse, counts = op.emit("Unique", x, axis=axis if x.rank > 1 else None, outputs=4)
    count = op.declare(distinct, [*x.dims[:axis], None, *x.dims[axis + 1 :]]).dims[axis]
    extras = [(return_index, first, count), (return_inverse, inverse, x.dims[axis]), (return_counts, counts, count)]
    return [distinct, *(op.declare(result, [size]) for wanted, result, size in extras if wanted)]


def _tally(op: Builder, bins: Value, weights: Value, count: Dim) -> Value:
    return op.ScatterElements(op.full([count], 0, weights.dtype), bins, weights, reduction="add")


@translates("_npi_bincount", ignores=["has_weights"])
def bincount(op: Builder, x: Value, weights: Value | None = None, *, minlength: Length = 0) -> Value:
    bins = flat(op, op.cast(x, DataType.INT64))
    count = op.size_from(op.ReduceMax(op.Concat(bins + 1, [minlength], axis=0)))
    return _tally(op, bins, op.full(bins.dims, 1, x.dtype) if weights is None else flat(op, weights), count)


def _even_bins(op: Builder, x: Value, count: int, low: float, high: float) -> tuple[Value, Value, Value]:
    """The edges, which elements lie between them, and each element's bin."""
    low, high = (low - 0.5, high + 0.5) if low == high else (low, high)
    require_positive(bin_cnt=count)
    require_table(count)
    steps = np.arange(count + 1)
    edges, wide = op.tensor((high * steps + (count - steps) * low) / count, x.dtype), op.cast(x, DataType.DOUBLE)
    inside = (wide >= low) & (wide <= high)
    bins = op.Min(op.cast(op.Where(inside, (wide - low) * count / (high - low), 0), DataType.INT64), count - 1)
    # Rounding the edges to the dtype of `x` may have moved one past an element.
    bins = bins - op.cast(x < op.Gather(edges, bins), DataType.INT64)
    bins = bins + op.cast(x >= op.Gather(edges, bins + 1), DataType.INT64)
    return edges, inside & (bins >= 0), bins


@translates("_histogram")
def histogram(
    op: Builder,
    x: Value,
    edges: Value | None = None,
    *,
    bin_cnt: int | None = None,
    range: tuple[float, float] | None = None,
) -> list[Value]:
    x = flat(op, x)
    if edges is not None:
        x, edges = of_one_dtype(op, x, edges)
        inside = (x >= op.Gather(edges, 0)) & (x <= op.Gather(edges, -1))
        bins = functions.search_sorted(op, edges, x, right=True) - 1
    elif bin_cnt and range:
        edges, inside, bins = _even_bins(op, x, bin_cnt, *range)
    else:
        raise InputError("it needs the edges of its bins, or both bin_cnt and range")
    count = edges.dims[0] - 1
    return [_tally(op, op.Clip(bins, 0, count - 1), op.cast(inside, DataType.INT64), count), edges]


@translates("_npi_average", ignores=["returned", "weighted"])
def average(op: Builder, x: Value, weights: Value | None = None, *, axis: Axes | None = None) -> list[Value]:
    """The average and the sum of the weights."""
    if weights is None:
        total = op.tensor(functions.reduced_count(x, axis), x.dtype)
        return [mean_or_nan(op, x, axis, keepdims=False), total]
    x, weights = of_one_dtype(op, x, weights)
    if weights.rank == x.rank:
        total = functions.reduce(op, "ReduceSum", weights, axis)
    elif weights.rank == 1 and axis and len(axis) == 1:
        total, weights = functions.reduce(op, "ReduceSum", weights), along(op, weights, x.axis(axis[0]), x.rank)
    else:
        raise InputError("the weights must have the shape of the input, or be a vector along the one axis given")
    return [functions.reduce(op, "ReduceSum", x * weights, axis) / total, total]


@translates("_npi_percentile")
def percentile(
    op: Builder,
    x: Value,
    percents: Value | None = None,
    *,
    axis: Axes | None = None,
    interpolation: Literal["linear", "lower", "higher", "midpoint", "nearest"] = "linear",
    keepdims: bool = False,
    q_scalar: float | None = None,
) -> Value:
    reduced = list(range(x.rank) if axis is None else map(x.axis, axis))
    kept = [other for other in range(x.rank) if other not in reduced]
    count, rest = functions.reduced_count(x, reduced), [x.dims[other] for other in kept]
    dtype = DataType.DOUBLE if x.dtype == DataType.DOUBLE else DataType.FLOAT
    table = op.reshape(op.transpose(op.cast(x, dtype), [*reduced, *kept]), [count, *rest])
    ordered, _ = op.emit("TopK", table, [count], axis=0, largest=0)

    if percents is None:
        percents = op.tensor(q_scalar or 0, DataType.DOUBLE)
    op.expect_range(percents, 0, 100)
    scaled = (percents if is_float(percents) else op.cast(percents, DataType.DOUBLE)) * (count - 1)
    place = op.cast(op.cast(scaled, DataType.DOUBLE) / 100, DataType.FLOAT)

    def at(whole: Value) -> Value:
        return op.Gather(ordered, op.Min(op.cast(whole, DataType.INT64), count - 1))

    if interpolation in ("linear", "midpoint"):
        below = op.Floor(place)
        share = place - below if interpolation == "linear" else (op.Ceil(place) - below) / 2
        share = op.reshape(share, [*place.dims, *[1] * len(rest)])
        result = at(below) * op.cast(1 - share, dtype) + at(below + 1) * op.cast(share, dtype)
    elif interpolation == "nearest":
        result = at(functions.round_half_away(op, place))
    else:
        result = at(op.Floor(place) if interpolation == "lower" else op.Ceil(place))
    return unsqueeze(op, result, sorted(place.rank + each for each in reduced) if keepdims else ())


@translates("_npx_constraint_check", ignores=["msg"])
def constraint_check(op: Builder, x: Value) -> Value:
    op.note("ONNX cannot raise an error: where a constraint is violated, its check gives false and the model runs on.")
    op.expect_range(x, 1, 1)
    return op.cast(functions.reduce_all(op, x), x.dtype)


@translates("all_finite", "multi_all_finite", ignores=["num_arrays"])
def all_finite(op: Builder, *tensors: Value, init_output: Literal[True] = True) -> Value:
    """MXNet looks at each number as a float32."""
    elements = op.Concat(*(flat(op, op.cast(x, DataType.FLOAT)) for x in tensors), axis=0)
    return op.cast(functions.reduce_all(op, functions.is_finite(op, elements), keepdims=True), DataType.FLOAT)


@translates("multi_sum_sq", ignores=["num_arrays"])
def sums_of_squares(op: Builder, *tensors: Value, scale: float = 1.0) -> Value:
    return op.Concat(*(op.ReduceSumSquare(flat(op, op.cast(x, DataType.FLOAT)) * scale) for x in tensors), axis=0)
