"""Sorting, and the statistics that follow from an order."""

from __future__ import annotations

import math

from onnx_ir import DataType

from onnxport import Builder, Value, functions, translates
from onnxport.plugin import Dim
from onnxport_torch._ops.arithmetic import interpolate
from onnxport_torch._ops.axes import at_least_1d, expand_to, flat, with_size
from onnxport_torch._ops.promotion import to_result
from onnxport_torch._ops.tables import rows


@translates("aten::sort.default", "aten::sort.stable", ignores=["stable"])
def sort(op: Builder, x: Value, dim: int = -1, descending: bool = False) -> tuple[Value, Value]:
    return functions.sort(op, x, dim, descending)


@translates("aten::argsort.default", "aten::argsort.stable", ignores=["stable"])
def argsort(op: Builder, x: Value, dim: int = -1, descending: bool = False) -> Value:
    return functions.sort(op, x, dim, descending)[1]


@translates("aten::topk")
def topk(
    op: Builder, x: Value, k: Dim, dim: int = -1, largest: bool = True, in_order: bool = True
) -> tuple[Value, Value]:
    if not in_order:
        op.note("topk with sorted=False gives its elements sorted; torch's order is arbitrary.")
    return functions.sort(op, x, dim, largest, k)


def _pick(op: Builder, x: Value, axis: int, index: Value, keepdim: bool) -> list[Value]:
    """The elements at `index`, which has the size 1 along `axis`, and the index."""
    results = [op.GatherElements(x, index, axis=axis), index]
    return results if keepdim else [op.Squeeze(result, [axis]) for result in results]


def _count(op: Builder, flags: Value, axis: int) -> Value:
    return op.ReduceSum(op.cast(flags, DataType.INT64), [axis])


@translates("aten::kthvalue.default")
def kthvalue(op: Builder, x: Value, k: Dim, dim: int = -1, keepdim: bool = False) -> list[Value]:
    if not x.rank:
        return [x, op.tensor(0)]
    return _pick(op, x, x.axis(dim), op.slice(functions.sort(op, x, dim, count=k)[1], dim, -1), keepdim)


def _median(ignore_nan: bool, op: Builder, x: Value, dim: int | None = None, keepdim: bool = False) -> list[Value]:
    if dim is None:
        if 0 in x.dims:
            return [to_result(op, math.nan)]
        x, dim = flat(op, x), 0
    if not x.rank or 0 in x.dims:
        dims = with_size(x.dims, dim, *[1] * keepdim) if x.rank else []
        return [op.reshape(x, dims), op.full(dims, 0, DataType.INT64)]
    axis = x.axis(dim)
    place = op.full(with_size(x.dims, axis, 1), (x.dims[axis] - 1) // 2, DataType.INT64)
    if x.dtype.is_floating_point():
        # NaNs sort last, so the first of them stands right after the numbers.
        numbers = _count(op, ~op.IsNaN(x), axis)
        if ignore_nan:
            place = op.Where(numbers > 0, (numbers - 1) / 2, place)
        else:
            place = op.Where(numbers < x.dims[axis], numbers, place)
    return _pick(op, x, axis, op.GatherElements(functions.sort(op, x, axis)[1], place, axis=axis), keepdim)


MEDIANS = rows(_median, {"median.default median.dim": False, "nanmedian.default nanmedian.dim": True})


def run_starts(op: Builder, x: Value, axis: int) -> Value:
    """Whether each element differs from the one before it. The first one does."""
    same = op.Equal(op.slice(x, axis, 1), op.slice(x, axis, None, -1))
    first = op.slice(x, axis, None, 1)
    starts = op.Concat(op.full(first.dims, True, DataType.BOOL), ~same, axis=axis)
    return op.declare(starts, x.dims)


@translates("aten::mode.default")
def mode(op: Builder, x: Value, dim: int = -1, keepdim: bool = False) -> list[Value]:
    if not x.rank or 0 in x.dims:
        return _median(False, op, x, dim, keepdim)
    axis = x.axis(dim)
    ordered, order = functions.sort(op, x, axis)
    runs = op.CumSum(op.cast(run_starts(op, ordered, axis), DataType.INT64), axis) - 1
    zeros = op.full(x.dims, 0, DataType.INT64)
    lengths = op.ScatterElements(zeros, runs, zeros + 1, axis=axis, reduction="add")
    # torch takes the last occurrence of the smallest among the most frequent values.
    last = op.GatherElements(op.CumSum(lengths, axis), op.ArgMax(lengths, axis=axis), axis=axis) - 1
    return _pick(op, x, axis, op.GatherElements(order, last, axis=axis), keepdim)


def _quantile(
    ignore_nan: bool,
    op: Builder,
    x: Value,
    q: Value | float,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Value:
    shares = to_result(op, q)
    op.expect_range(shares, 0, 1)
    ordered, _ = functions.sort(op, flat(op, x) if dim is None else op.move_axis(at_least_1d(op, x), dim, -1))
    last = op.cast(_count(op, ~op.IsNaN(ordered), -1) - 1, x.dtype)
    ranks = op.Max(last, 0) * at_least_1d(op, shares)
    if not ignore_nan:  # A NaN sorts last, and is every quantile.
        end = op.tensor(ordered.dims[-1] - 1, x.dtype)
        ranks = op.Where(last < end, end, ranks)
    ranks = expand_to(op, ranks, [*ordered.dims[:-1], *(shares.dims or [1])])

    def at(rounding: str) -> Value:
        return op.GatherElements(ordered, op.cast(op.emit(rounding, ranks)[0], DataType.INT64), axis=-1)

    if interpolation in ("linear", "midpoint"):
        weight = ranks - op.Floor(ranks) if interpolation == "linear" else op.tensor(0.5, x.dtype)
        result = interpolate(op, at("Floor"), at("Ceil"), weight)
    else:
        result = at({"lower": "Floor", "higher": "Ceil", "nearest": "Round"}[interpolation])
    kept = [1] * (x.rank * keepdim) if dim is None or not x.rank else with_size(x.dims, dim, *[1] * keepdim)
    return op.reshape(op.move_axis(result, -1, 0), [*shares.dims, *kept])


QUANTILES = rows(_quantile, {"quantile": False, "nanquantile": True})
