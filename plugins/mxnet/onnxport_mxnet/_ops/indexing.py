"""Ops that read or write at positions which a tensor holds. Positions may be floats, and are truncated."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Literal

from onnx_ir import DataType

from onnxport import Builder, InputError, Value, translates
from onnxport.plugin import Dim, minimum, product, static
from onnxport_mxnet._ops._tensors import along, truth
from onnxport_mxnet._symbols.attributes import AtMost, Length, Shape

# The shape of no tensor, so it may be as large as an index.
_IndexSpace = Annotated[tuple[int, ...], AtMost(2**63)]


def _positions(op: Builder, indices: Value, size: Dim, mode: str = "raise") -> Value:
    """`indices` as int64 positions in an axis of this size."""
    op.expect_range(indices, 0, size - 1)
    whole = op.cast(indices, DataType.INT64)
    if mode == "clip":
        return op.Clip(whole, 0, size - 1)
    return op.Mod(whole, size) if mode == "wrap" else whole


@translates("take")
def take(
    op: Builder, x: Value, indices: Value, *, axis: int = 0, mode: Literal["clip", "wrap", "raise"] = "clip"
) -> Value:
    axis = x.axis(axis)
    return op.Gather(x, _positions(op, indices, x.dims[axis], mode), axis=axis)


@translates("pick")
def pick(
    op: Builder,
    x: Value,
    indices: Value,
    *,
    axis: int | None = -1,
    keepdims: bool = False,
    mode: Literal["clip", "wrap"] = "clip",
) -> Value:
    if axis is None:
        raise InputError("it needs an axis")
    axis = x.axis(axis)
    positions = op.reshape(_positions(op, indices, x.dims[axis], mode), [*x.dims[:axis], 1, *x.dims[axis + 1 :]])
    picked = op.GatherElements(x, positions, axis=axis)
    return picked if keepdims or x.rank == 1 else op.Squeeze(picked, [axis])


@translates("batch_take")
def batch_take(op: Builder, x: Value, indices: Value) -> Value:
    return op.reshape(pick(op, x, indices, keepdims=True), indices.dims)


@translates("one_hot")
def one_hot(
    op: Builder,
    indices: Value,
    *,
    depth: Length,
    on_value: float = 1.0,
    off_value: float = 0.0,
    dtype: DataType = DataType.FLOAT,
) -> Value:
    """A negative index marks nothing, where ONNX's OneHot would count from the end."""
    marked = op.Equal(op.Unsqueeze(_positions(op, indices, depth), [-1]), op.arange(depth))
    if (on_value, off_value) == (1, 0):
        return op.cast(marked, dtype)
    return op.Where(marked, op.tensor(on_value, dtype), op.tensor(off_value, dtype))


def coordinates_last(op: Builder, indices: Value, dims: Sequence[Dim]) -> Value:
    """MXNet lists coordinates along the first axis, and ONNX along the last."""
    count = static(indices.dims[0], "the number of coordinates in an index")
    op.require_at_least(len(dims), count, "the rank of the indexed tensor")
    shortest = dims[0]
    for size in dims[1:count]:
        shortest = minimum(shortest, size)
    return op.move_axis(_positions(op, indices, shortest), 0, -1)


@translates("gather_nd", "_npi_advanced_indexing_multiple")
def gather_nd(op: Builder, x: Value, indices: Value) -> Value:
    return op.GatherND(x, coordinates_last(op, indices, x.dims))


@translates("_scatter_set_nd", ignores=["shape"])
def scatter_into(op: Builder, x: Value, values: Value, indices: Value) -> Value:
    coordinates = coordinates_last(op, indices, x.dims)
    count = static(coordinates.dims[-1], "the number of coordinates in an index")
    return op.ScatterND(x, coordinates, op.reshape(values, [*coordinates.dims[:-1], *x.dims[count:]]))


@translates("scatter_nd")
def scatter_nd(op: Builder, values: Value, indices: Value, *, shape: Shape) -> Value:
    return scatter_into(op, op.full(shape, 0, values.dtype), values, indices)


@translates("_contrib_index_copy")
def index_copy(op: Builder, x: Value, indices: Value, rows: Value) -> Value:
    return op.ScatterND(x, op.Unsqueeze(_positions(op, indices, x.dims[0]), [1]), rows)


@translates("_contrib_boolean_mask")
def boolean_mask(op: Builder, x: Value, mask: Value, *, axis: Literal[0] = 0) -> Value:
    op.require_equal(mask.dims[0], x.dims[0], "the length of the mask and the number of rows")
    op.expect_range(mask, 0, 1)
    return op.declare(op.Compress(x, truth(op, mask), axis=0), [None, *x.dims[1:]])


@translates("_npi_advanced_indexing")
def select(op: Builder, x: Value, key: Value) -> Value:
    return boolean_mask(op, x, key) if key.dtype == DataType.BOOL else take(op, x, key, mode="raise")


def _strides(shape: _IndexSpace) -> list[Dim]:
    return [product(shape[axis + 1 :]) for axis in range(len(shape))]


@translates("_ravel_multi_index")
def ravel_multi_index(op: Builder, coordinates: Value, *, shape: _IndexSpace | None = None) -> Value:
    if not shape:
        raise InputError("it needs a shape")
    op.require_equal(coordinates.dims[0], len(shape), "the number of coordinates and the length of `shape`")
    positions = _positions(op, coordinates, min((size for size in shape if size > 0), default=1))
    offsets = positions * along(op, op.tensor(_strides(shape)), 0, 2)
    return op.cast(op.ReduceSum(offsets, [0], keepdims=0), coordinates.dtype)


@translates("_unravel_index")
def unravel_index(op: Builder, indices: Value, *, shape: _IndexSpace | None = None) -> Value:
    """The first size is never read: it may be -1, and its coordinate does not wrap."""
    if not shape:
        raise InputError("it needs a shape")
    rest = _positions(op, indices, product((max(shape[0], 1), *shape[1:])))
    coordinates: list[Value] = []
    for size in shape[:0:-1]:
        quotient = rest / size
        coordinates.insert(0, rest - quotient * size)
        rest = quotient
    return op.cast(op.Concat(*(op.Unsqueeze(part, [0]) for part in (rest, *coordinates)), axis=0), indices.dtype)
