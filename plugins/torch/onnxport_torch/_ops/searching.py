"""Finding elements, their places in an order, and the distinct ones."""

from __future__ import annotations

from onnx_ir import DataType

from onnxport import Builder, UnsupportedError, Value, functions, translates
from onnxport.plugin import Dim, Step, product
from onnxport_torch._ops.axes import at_least_1d, expand_to, flat
from onnxport_torch._ops.indexing import index_into
from onnxport_torch._ops.promotion import Scalar, to_common, to_result
from onnxport_torch._ops.sorting import run_starts


def _coordinates(op: Builder, x: Value) -> Value:
    """A row for each axis, with a column for each element that is not zero."""
    return op.NonZero(op.cast(at_least_1d(op, x), DataType.BOOL))


@translates("aten::nonzero", "aten::argwhere")
def nonzero(op: Builder, x: Value) -> Value:
    return op.slice(op.Transpose(_coordinates(op, x), perm=[1, 0]), 1, None, x.rank)


@translates("aten::nonzero_numpy", "aten::where.default")
def nonzero_by_axis(op: Builder, x: Value) -> list[Value]:
    found = _coordinates(op, x)
    return [op.Gather(found, axis) for axis in range(max(x.rank, 1))]


@translates("aten::nonzero_static")
def nonzero_static(op: Builder, x: Value, *, size: Dim, fill_value: int = -1) -> Value:
    filler = op.full([size, x.rank], fill_value, DataType.INT64)
    if not x.rank or 0 in x.dims:
        return filler
    return op.declare(op.slice(op.Concat(nonzero(op, x), filler, axis=0), 0, None, size), filler.dims)


@translates("aten::searchsorted", ignores=["out_int32"])
def searchsorted(
    op: Builder,
    edges: Value,
    points: Scalar,
    *,
    right: bool = False,
    side: str | None = None,
    sorter: Value | None = None,
) -> Value:
    edges, points = to_common(op, edges, points)
    if sorter is not None:
        edges = op.GatherElements(edges, sorter, axis=-1)
    return to_result(op, functions.search_sorted(op, edges, points, right or side == "right"))


@translates("aten::bucketize", ignores=["out_int32"])
def bucketize(op: Builder, points: Scalar, edges: Value, *, right: bool = False) -> Value:
    return searchsorted(op, edges, points, right=right)


def tally(op: Builder, bins: Value, weights: Value, count: Dim) -> Value:
    """The total weight in each of `count` bins."""
    zeros = op.full([count], 0, weights.dtype)
    return (
        zeros if 0 in bins.dims else op.ScatterElements(zeros, bins, expand_to(op, weights, bins.dims), reduction="add")
    )


@translates("aten::one_hot")
def one_hot(op: Builder, x: Value, classes: Dim) -> Value:
    if classes == -1:
        raise UnsupportedError("the number of classes depends on the data; pass num_classes")
    return to_result(op, op.Equal(op.Unsqueeze(index_into(op, x, classes), [-1]), op.arange(classes)))


def _runs(op: Builder, items: Value) -> list[Value]:
    """Along the first axis: one item of each run of equal ones, each item's run, and each run's length."""
    starts = functions.reduce_any(op, run_starts(op, items, 0), range(1, items.rank))
    distinct = op.Compress(items, starts, axis=0)
    runs = op.CumSum(op.cast(starts, DataType.INT64), 0) - 1
    return [distinct, runs, tally(op, runs, op.tensor(1), distinct.dims[0])]


def _as_declared(op: Builder, results: list[Value]) -> list[Value]:
    """torch gives an empty tensor in the place of each result that was not asked for."""
    return [
        op.full([0], 0, result.dtype) if output.shape == [0] else result
        for result, output in zip(results, op.source.outputs, strict=False)
    ]


@translates("aten::unique_consecutive")
def unique_consecutive(op: Builder, x: Value, _inverse: bool, _counts: bool, dim: int | None = None) -> list[Value]:
    distinct, runs, lengths = _runs(op, flat(op, x) if dim is None else op.move_axis(at_least_1d(op, x), dim, 0))
    if dim is None:
        return _as_declared(op, [distinct, op.reshape(runs, x.dims), lengths])
    return _as_declared(op, [op.move_axis(distinct, 0, dim), runs, lengths])


@translates("aten::_unique", "aten::_unique2")
def unique(op: Builder, x: Value, *_flags: bool) -> list[Value]:
    # ONNX's Unique does not say where NaN goes.
    ordered, order = functions.sort(op, flat(op, x))
    distinct, runs, lengths = _runs(op, ordered)
    inverse = runs if 0 in x.dims else op.ScatterElements(runs, order, runs)
    return _as_declared(op, [distinct, op.reshape(inverse, x.dims), lengths])


@translates("aten::unique_dim")
def unique_along(op: Builder, x: Value, dim: int, *_flags: bool) -> list[Value]:
    items = op.move_axis(x, dim, 0)
    width = product(items.dims[1:])
    if width == 0:
        raise UnsupportedError("the slices that it compares along `dim` are empty")
    table = op.reshape(items, [items.dims[0], width])

    def sort_by_column(passes: Value, state: list[Value]) -> Step:
        keys = op.Gather(op.Gather(table, -1 - passes, axis=1), state[0])
        return Step([op.Gather(state[0], functions.sort(op, keys)[1])])

    # Stable sorts, from the last column to the first, give the lexicographic order.
    (order,) = op.loop(sort_by_column, [op.arange(items.dims[0])], count=width)
    distinct, runs, lengths = _runs(op, op.Gather(items, order))
    return _as_declared(op, [op.move_axis(distinct, 0, dim), op.ScatterElements(runs, order, runs), lengths])
