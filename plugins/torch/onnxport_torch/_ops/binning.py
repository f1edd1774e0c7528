"""Histograms, and reductions over consecutive segments."""

from __future__ import annotations

import math
from collections.abc import Sequence

from onnx_ir import DataType

from onnxport import Builder, UnsupportedError, Value, functions, translates
from onnxport.plugin import Dim, maximum, product
from onnxport_torch._ops.axes import along, expand_to, flat, with_size
from onnxport_torch._ops.creation import evenly_spaced
from onnxport_torch._ops.promotion import Scalar, fixed, result_dtype, to_result, widen
from onnxport_torch._ops.scatter import REDUCTIONS, neutral, reduce_into
from onnxport_torch._ops.searching import tally


@translates("aten::bincount")
def bincount(op: Builder, x: Value, weights: Value | None = None, minlength: Dim = 0) -> Value:
    bins = op.cast(x, DataType.INT64)
    count = op.size_from(op.ReduceMax(op.Concat(bins + 1, [maximum(minlength, 0)], axis=0)))
    return tally(op, bins, to_result(op, 1 if weights is None else weights), count)


def _outer_edges(op: Builder, x: Value, limits: Sequence[float] | None) -> tuple[Value, Value]:
    """`limits`, or else the extremes of `x`, moved apart by a half each if they are equal."""
    if limits is None and 0 not in x.dims:
        first, last = op.ReduceMin(x, keepdims=0), op.ReduceMax(x, keepdims=0)
    else:
        first, last = (op.tensor(limit, x.dtype) for limit in limits or (0, 1))
    margin = op.cast(op.Equal(first, last), x.dtype) * 0.5
    return first - margin, last + margin


@translates("aten::histc")
def histc(op: Builder, x: Value, bins: int = 100, low: Scalar = 0, high: Scalar = 0) -> Value:
    x = flat(op, widen(op, x))
    if 0 in x.dims:
        return op.full([bins], 0, result_dtype(op))
    first, last = widen(op, low), widen(op, high)
    if low == high or not (isinstance(low, int | float) and isinstance(high, int | float)):
        unset = op.Equal(first, last)
        first, last = op.Where(unset, op.ReduceMin(x), first), op.Where(unset, op.ReduceMax(x), last)
        margin = op.cast(op.Equal(first, last), x.dtype)
        first, last = first - margin, last + margin
    inside = (x >= first) & (x <= last)
    places = op.cast(op.Where(inside, (x - first) * bins / (last - first), 0), DataType.INT64)
    return to_result(op, tally(op, op.Min(places, bins - 1), op.cast(inside, DataType.INT64), bins))


@translates("aten::histogramdd")
def histogramdd(
    op: Builder,
    points: Value,
    bins: int | Sequence[int | Value],
    limits: Sequence[float] | None = None,
    weight: Value | None = None,
    density: bool = False,
) -> list[Value]:
    columns = [flat(op, op.Gather(widen(op, points), axis, axis=-1)) for axis in range(len(op.source.outputs) - 1)]
    cells, inside, all_edges = op.tensor(0), op.tensor(True), []
    for axis, column in enumerate(columns):
        edges = bins if isinstance(bins, int) else bins[axis]
        if not isinstance(edges, Value):
            first, last = _outer_edges(op, column, limits and limits[2 * axis : 2 * axis + 2])
            edges = evenly_spaced(op, first, last, edges + 1, column.dtype)
        edges = widen(op, edges)
        inner = op.slice(edges, 0, 1, -1)
        cells = cells * (edges.dims[0] - 1) + functions.search_sorted(op, inner, column, right=True)
        inside = inside & (column >= op.Gather(edges, 0)) & (column <= op.Gather(edges, -1))
        all_edges.append(edges)
    dims = [edges.dims[0] - 1 for edges in all_edges]
    weights = op.Where(inside, widen(op, 1 if weight is None else flat(op, weight)), 0)
    counts = op.reshape(tally(op, cells, weights, product(dims)), dims)
    if density:
        counts = counts / op.ReduceSum(counts)
        for axis, edges in enumerate(all_edges):
            counts = counts / along(op, op.slice(edges, 0, 1) - op.slice(edges, 0, None, -1), axis, len(dims))
    return [to_result(op, result) for result in (counts, *all_edges)]


@translates("aten::histogram")
def histogram(
    op: Builder,
    x: Value,
    bins: int | Value,
    *,
    range: Sequence[float] | None = None,
    weight: Value | None = None,
    density: bool = False,
) -> list[Value]:
    return histogramdd(op, op.Unsqueeze(x, [-1]), [bins], range, weight, density)


@translates("aten::segment_reduce", ignores=["unsafe"])
def segment_reduce(
    op: Builder,
    x: Value,
    reduce: str,
    *,
    lengths: Value | None = None,
    offsets: Value | None = None,
    axis: int = 0,
    initial: Scalar | None = None,
) -> Value:
    axis, initial = x.axis(axis), None if initial is None else fixed(initial, "its initial value")
    if offsets is not None:
        bounds = op.cast(offsets, DataType.INT64)
    elif lengths is not None:
        bounds = op.CumSum(op.Pad(op.cast(lengths, DataType.INT64), [1, 0], None, [-1]), -1)
    else:
        raise UnsupportedError("it needs lengths or offsets")
    leading, trailing = x.dims[: axis + 1], [1] * (x.rank - axis - 1)
    # What lies before the first bound or after the last one goes to a spare segment at either end.
    segments = functions.search_sorted(op, bounds, expand_to(op, op.arange(x.dims[axis]), leading), right=True)
    segments = expand_to(op, op.reshape(segments, [*leading, *trailing]), x.dims)
    name = {"max": "amax", "min": "amin", "mean": "sum"}.get(reduce, reduce)
    start = neutral(REDUCTIONS[name], x.dtype) if initial is None else initial
    result = op.full(with_size(x.dims, axis, bounds.dims[-1] + 1), start, x.dtype)
    if 0 not in x.dims:
        result = reduce_into(op, result, axis, segments, x, name, include_self=True)
    result = op.slice(result, axis, 1, -1)
    if reduce != "mean":
        return result
    counts = to_result(op, op.slice(bounds, -1, 1) - op.slice(bounds, -1, None, -1))
    counts = op.reshape(counts, [*counts.dims, *trailing])
    return op.Where(counts > 0, result / counts, math.nan if initial is None else initial)
