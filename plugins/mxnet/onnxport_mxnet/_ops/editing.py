"""numpy's ops that insert, delete, pad or overwrite parts of a tensor."""

from __future__ import annotations

from typing import Literal

from onnx_ir import DataType

from onnxport import Builder, InputError, Value, functions, translates
from onnxport.plugin import Dim, maximum, product, static
from onnxport_mxnet._ops._tensors import along, expand, flat, truth, unsqueeze, with_rank
from onnxport_mxnet._ops.indexing import coordinates_last


def _with_axis(op: Builder, x: Value, axis: int | None) -> tuple[Value, int]:
    return (flat(op, x), 0) if axis is None else (x, x.axis(axis))


def _resized(x: Value, axis: int, size: Dim | None) -> list[Dim | None]:
    return [*x.dims[:axis], size, *x.dims[axis + 1 :]]


def _slab(op: Builder, values: Value, x: Value, axis: int, thickness: Dim) -> Value:
    """`values` broadcast so that it can be joined to `x` along `axis`."""
    return expand(op, values, [*x.dims[:axis], thickness, *x.dims[axis + 1 :]])


@translates("_npi_insert_scalar", "_npi_insert_slice", "_npi_insert_tensor")
def insert(
    op: Builder,
    x: Value,
    *tensors: Value,
    val: float | None = None,
    start: int | None = None,
    stop: int | None = None,
    step: int | None = None,
    int_ind: int | None = None,
    axis: int | None = None,
) -> Value:
    """`tensors` are the values unless `val` is given, and then the places unless `int_ind` or a slice is."""
    x, axis = _with_axis(op, x, axis)
    size, values = x.dims[axis], op.tensor(tensors[0] if val is None else val, x.dtype)
    values = with_rank(op, op.reshape(values, values.dims[-x.rank :]), x.rank)
    if int_ind is not None:
        op.require_at_least(size, abs(int_ind), "the size of the axis")
        added = _slab(op, op.move_axis(values, 0, axis), x, axis, values.dims[0])
        joined = op.Concat(op.slice(x, axis, 0, int_ind), added, op.slice(x, axis, int_ind), axis=axis)
        return op.declare(joined, _resized(x, axis, size + values.dims[0]))
    if step is not None:
        places = op.slice(op.arange(size), 0, start, stop, step)
    else:
        op.expect_range(tensors[-1], 0, size)
        places = op.cast(tensors[-1], DataType.INT64)
        places = op.Where(places < 0, places + size, places)
        if not places.rank:
            # MXNet sizes the result by one of these, and fills it by the other.
            op.require_equal(values.dims[0], values.dims[axis], "the sizes of the values at the front and on the axis")
            values = op.move_axis(values, 0, axis)
    count = product(places.dims) if values.dims[axis] == 1 else values.dims[axis]
    # A stable sort puts each new element before the old one at its place.
    _, order = functions.sort(op, op.Concat(expand(op, places, [count]), op.arange(size), axis=0))
    return op.Gather(op.Concat(_slab(op, values, x, axis, count), x, axis=axis), order, axis=axis)


def _marked(op: Builder, places: Value, size: Dim) -> Value:
    """Which of `size` positions are among `places`. Places outside mark nothing."""
    places = flat(op, op.cast(places, DataType.INT64))
    places = op.Where((places >= 0) & (places < size), places, size)
    marks = op.ScatterElements(op.full([size + 1], 0, places.dtype), places, op.full(places.dims, 1, places.dtype))
    return op.declare(truth(op, op.slice(marks, 0, 0, -1)), [size])


@translates("_npi_delete")
def delete(
    op: Builder,
    x: Value,
    places: Value | None = None,
    *,
    start: int | None = None,
    stop: int | None = None,
    step: int | None = None,
    int_ind: int | None = None,
    axis: int | None = None,
) -> Value:
    x, axis = _with_axis(op, x, axis)
    size, left = x.dims[axis], None
    if places is not None:
        op.expect_range(places, 0, size - 1)
    elif int_ind is not None:
        op.require_at_least(size, max(int_ind + 1, -int_ind), "the size of the axis")
        places, left = op.tensor([int_ind + size if int_ind < 0 else int_ind]), size - 1
    else:
        places = op.slice(op.arange(size), 0, start, stop, step)
        left = size - places.dims[0]
    kept = op.declare(op.Compress(op.arange(size), ~_marked(op, places, size), axis=0), [left])
    return op.Gather(x, kept, axis=axis)


@translates("_sparse_retain")
def retain_rows(op: Builder, x: Value, rows: Value) -> Value:
    op.expect_range(rows, 0, x.dims[0] - 1)
    return op.Where(along(op, _marked(op, rows, x.dims[0]), 0, x.rank), x, 0)


def _pad_axis(op: Builder, x: Value, axis: int, before: int, after: int, mode: str) -> Value:
    size = x.dims[axis]
    if mode in ("maximum", "minimum"):
        extreme = functions.reduce(op, "ReduceMax" if mode == "maximum" else "ReduceMin", x, [axis], keepdims=True)
        return op.Concat(_slab(op, extreme, x, axis, before), x, _slab(op, extreme, x, axis, after), axis=axis)
    # ONNX's Pad has no symmetric mode, and reflects only once.
    repeats_edge = int(mode == "symmetric")
    period = maximum(2 * (size - 1 + repeats_edge), 1)
    phase = op.Mod(op.arange(before + size + after) - before, period)
    return op.Gather(x, op.Min(phase, op.tensor(period - repeats_edge) - phase), axis=axis)


# MXNet reflects evenly whatever `reflect_type` says.
@translates("_npi_pad", ignores=["reflect_type"])
def pad(
    op: Builder,
    x: Value,
    *,
    pad_width: tuple[tuple[int, ...], ...],
    mode: Literal["constant", "edge", "maximum", "minimum", "reflect", "symmetric"] = "constant",
    constant_value: float = 0.0,
    constant_values: float = 0.0,
) -> Value:
    """MXNet 2 renamed `constant_value`. The widths of a vector are `((before,), (after,))`."""
    widths = [tuple(side[0] for side in pad_width if side)] if x.rank == 1 else pad_width
    if len(widths) != x.rank or any(len(pair) != 2 or min(pair) < 0 for pair in widths):
        raise InputError(f"{pad_width} are not valid padding widths for a tensor of shape {x.shape}")
    if mode in ("constant", "edge"):
        fill = op.tensor(constant_value or constant_values, x.dtype) if mode == "constant" else None
        return op.Pad(x, [pair[side] for side in range(2) for pair in widths], fill, mode=mode)
    for axis, (before, after) in enumerate(widths):
        x = _pad_axis(op, x, axis, before, after, mode) if before or after else x
    return x


def _scatter(op: Builder, x: Value, indices: Value, values: Value, reduction: str) -> Value:
    coordinates = coordinates_last(op, with_rank(op, indices, 2), x.dims)
    count = static(coordinates.dims[1], "the number of coordinates in an index")
    updates = expand(op, op.cast(values, x.dtype), [coordinates.dims[0], *x.dims[count:]])
    return op.ScatterND(x, coordinates, updates, reduction=reduction)


@translates("_npx_index_add")
def index_add(op: Builder, x: Value, indices: Value, values: Value) -> Value:
    return _scatter(op, x, indices, values, "add")


@translates("_npx_index_update")
def index_update(op: Builder, x: Value, indices: Value, values: Value) -> Value:
    return _scatter(op, x, indices, values, "none")


@translates("_npi_boolean_mask_assign_scalar", "_npi_boolean_mask_assign_tensor")
def assign_by_mask(
    op: Builder, x: Value, mask: Value, values: Value | None = None, *, value: float = 0.0, start_axis: int = 0
) -> Value:
    """`x[..., mask] = values`, where the mask covers the axes from `start_axis` on."""
    op.expect_range(mask, 0, 1)
    mask, end = truth(op, mask), start_axis + mask.rank
    values = op.tensor(value if values is None else values, x.dtype)
    if product(values.dims) == 1:
        values = op.reshape(values, [])
    else:
        values = with_rank(op, values, x.rank - mask.rank + 1)
        order = op.CumSum(op.cast(flat(op, mask), DataType.INT64), 0, exclusive=1)
        order = op.Min(op.reshape(order, mask.dims), values.dims[start_axis] - 1)
        values = op.Gather(values, order, axis=start_axis)
    return op.Where(unsqueeze(op, mask, range(mask.rank, mask.rank + x.rank - end)), values, x)
