"""Reading and writing elements by tensors of indices or by masks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from onnx_ir import DataType

from onnxport import Builder, Value, translates
from onnxport.plugin import Dim, product
from onnxport_torch._ops.axes import along, at_least_1d, broadcast_dims, expand_to, flat, inverse_order, with_size
from onnxport_torch._ops.promotion import Scalar, to_result, widen

_MASKS = (DataType.BOOL, DataType.UINT8)


def index_into(op: Builder, index: Value, size: Dim) -> Value:
    """`index` as int64, noted as having to lie within an axis of this size."""
    op.expect_range(index, 0, size - 1)
    return op.cast(index, DataType.INT64)


def from_front(op: Builder, index: Value, size: Dim) -> Value:
    """`index` with its negative entries counted from the front."""
    return op.Where(index < 0, index + size, index)


@dataclass
class _Selection:
    """What `x[indices]` picks, with masks turned into integers."""

    indices: dict[int, Value]
    """By axis."""
    dims: list[Dim]
    """The shape that the indices broadcast to."""
    others: list[int]
    """The axes that are taken whole."""
    place: int
    """Where in the result the indices' axes stand: where they were, if they are neighbours, or else in front."""

    @staticmethod
    def of(op: Builder, x: Value, given: Sequence[Value | None]) -> _Selection:
        indices, axis = {}, 0
        for index in given:
            parts = [index]
            if index is not None and index.dtype in _MASKS:
                found = op.NonZero(op.cast(index, DataType.BOOL))
                parts = [op.Gather(found, row) for row in range(index.rank)]
            for part in parts:
                if part is not None:
                    indices[axis] = index_into(op, part, x.dims[axis])
                axis += 1
        dims = broadcast_dims(*(index.dims for index in indices.values()))
        place = min(indices) if max(indices) - min(indices) < len(indices) else 0
        return _Selection(indices, dims, [axis for axis in range(x.rank) if axis not in indices], place)

    @property
    def order(self) -> list[int]:
        return [*self.indices, *self.others]

    @property
    def result_order(self) -> list[int]:
        """From the indices' axes followed by the others, to the axes of the result."""
        count = len(self.dims)
        rest = list(range(count, count + len(self.others)))
        return [*rest[: self.place], *range(count), *rest[self.place :]]

    def coordinates(self, op: Builder) -> Value:
        columns = [op.Unsqueeze(expand_to(op, index, self.dims), [-1]) for index in self.indices.values()]
        return columns[0] if len(columns) == 1 else op.Concat(*columns, axis=-1)


@translates("aten::index.Tensor", "aten::_unsafe_index.Tensor")
def index(op: Builder, x: Value, indices: Sequence[Value | None]) -> Value:
    selection = _Selection.of(op, x, indices)
    if len(selection.indices) == 1:
        ((axis, only),) = selection.indices.items()
        return op.Gather(x, only, axis=axis)
    picked = op.GatherND(op.transpose(x, selection.order), selection.coordinates(op))
    return op.transpose(picked, selection.result_order)


@translates("aten::index_put", "aten::_unsafe_index_put", "aten::_index_put_impl")
def index_put(
    op: Builder,
    x: Value,
    indices: Sequence[Value | None],
    values: Value,
    accumulate: bool = False,
    _unsafe: bool = False,
) -> Value:
    values = to_result(op, values)
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if len(given) == 1 and given[0][1].dtype in _MASKS and not accumulate and product(values.dims) == 1:
        ((axis, mask),) = given
        mask = op.reshape(op.cast(mask, DataType.BOOL), [*mask.dims, *[1] * (x.rank - axis - mask.rank)])
        return op.Where(mask, op.reshape(values, []), x)

    selection = _Selection.of(op, x, indices)
    other_dims = [x.dims[axis] for axis in selection.others]
    update_dims = [*selection.dims, *other_dims]
    if 0 in update_dims:
        return x
    values = op.reshape(values, values.dims[max(values.rank - len(update_dims), 0) :])
    values = expand_to(op, values, [update_dims[axis] for axis in selection.result_order])
    updates, target = op.transpose(values, inverse_order(selection.result_order)), op.transpose(x, selection.order)
    if not accumulate:
        return op.transpose(op.ScatterND(target, selection.coordinates(op), updates), inverse_order(selection.order))

    # ONNX Runtime's ScatterND adds on several threads, which loses updates to a repeated index.
    (first_axis, rows), *later = selection.indices.items()
    row_count = x.dims[first_axis]
    for axis, column in later:
        rows, row_count = rows * x.dims[axis] + from_front(op, column, x.dims[axis]), row_count * x.dims[axis]
    updates = op.reshape(widen(op, updates), [product(selection.dims), *other_dims])
    rows = expand_to(op, along(op, flat(op, rows), 0, updates.rank), updates.dims)
    total = op.ScatterElements(op.reshape(widen(op, target), [row_count, *other_dims]), rows, updates, reduction="add")
    return op.transpose(op.reshape(to_result(op, total), target.dims), inverse_order(selection.order))


@translates("aten::_unsafe_masked_index")
def masked_index(op: Builder, x: Value, mask: Value, indices: Sequence[Value | None], fill: Scalar) -> Value:
    """Where the mask is false, an index may be out of range."""
    if 0 in x.dims:
        x = op.full(
            [1 if axis < len(indices) and indices[axis] else size for axis, size in enumerate(x.dims)], fill, x.dtype
        )
    bounded = [
        None if each is None else op.Min(op.Max(each, -size), size - 1)
        for each, size in zip(indices, x.dims, strict=False)
    ]
    return op.Where(mask, index(op, x, bounded), to_result(op, fill))


@translates("aten::index_select.default")
def index_select(op: Builder, x: Value, dim: int, index: Value) -> Value:
    return op.Gather(x, at_least_1d(op, index), axis=x.axis(dim)) if x.rank else x


@translates("aten::gather.default", ignores=["sparse_grad"])
def gather(op: Builder, x: Value, dim: int, index: Value) -> Value:
    if 0 in index.dims:
        return op.full(index.dims, 0, x.dtype)
    picked = op.GatherElements(at_least_1d(op, x), at_least_1d(op, index), axis=x.axis(dim))
    return op.reshape(picked, index.dims)


@translates("aten::take")
def take(op: Builder, x: Value, index: Value) -> Value:
    return op.Gather(flat(op, x), index)


@translates("aten::take_along_dim")
def take_along_dim(op: Builder, x: Value, index: Value, dim: int | None = None) -> Value:
    if dim is None:
        return take(op, x, flat(op, index))
    dims = broadcast_dims(with_size(x.dims, dim, 1), index.dims)
    index = op.Mod(op.cast(index, DataType.INT64), x.dims[dim])  # torch wraps around here, unlike in gather.
    return gather(op, expand_to(op, x, with_size(dims, dim, x.dims[dim])), dim, expand_to(op, index, dims))


@translates("aten::put")
def put(op: Builder, x: Value, index: Value, source: Value, accumulate: bool = False) -> Value:
    return op.reshape(index_put(op, flat(op, x), [flat(op, index)], flat(op, source), accumulate), x.dims)


@translates("aten::masked_fill")
def masked_fill(op: Builder, x: Value, mask: Value, value: Scalar) -> Value:
    return op.Where(op.cast(mask, DataType.BOOL), to_result(op, value), x)


@translates("aten::masked_select")
def masked_select(op: Builder, x: Value, mask: Value) -> Value:
    dims = broadcast_dims(x.dims, mask.dims)
    return op.Compress(flat(op, expand_to(op, x, dims)), flat(op, expand_to(op, mask, dims)), axis=0)


@translates("aten::masked_scatter")
def masked_scatter(op: Builder, x: Value, mask: Value, source: Value) -> Value:
    dims = broadcast_dims(x.dims, mask.dims)
    places = op.Transpose(op.NonZero(flat(op, expand_to(op, mask, dims))), perm=[1, 0])
    updates = op.declare(op.slice(flat(op, source), 0, None, places.dims[0]), places.dims[:1])
    return op.reshape(op.ScatterND(flat(op, expand_to(op, x, dims)), places, updates), dims)


@translates("aten::index_fill")
def index_fill(op: Builder, x: Value, dim: int, index: Value, value: Scalar) -> Value:
    rows, axis = at_least_1d(op, x), x.axis(dim)
    places = index_into(op, at_least_1d(op, index), rows.dims[axis])
    chosen = op.ScatterElements(op.full([rows.dims[axis]], False, DataType.BOOL), places, places >= places)
    return op.reshape(op.Where(along(op, chosen, axis, rows.rank), to_result(op, value), rows), x.dims)


@translates("aten::repeat_interleave.Tensor")
def repeated_indices(op: Builder, repeats: Value, *, output_size: Dim | None = None) -> Value:
    """0 as often as the first count says, then 1, and so on."""
    counts = op.cast(repeats, DataType.INT64)
    total = op.size_from(op.ReduceSum(counts)) if output_size is None else output_size
    # Each run's end adds one to all later places.
    ones = op.full(counts.dims, 1, DataType.INT64)
    steps = op.ScatterElements(op.full([total + 1], 0, DataType.INT64), op.CumSum(counts, 0), ones, reduction="add")
    return op.declare(op.slice(op.CumSum(steps, 0), 0, None, -1), [total])


@translates("aten::repeat_interleave.self_int", "aten::repeat_interleave.self_Tensor")
def repeat_interleave(
    op: Builder, x: Value, repeats: Value | Dim, dim: int | None = None, *, output_size: Dim | None = None
) -> Value:
    x, axis = (flat(op, x), 0) if dim is None else (at_least_1d(op, x), x.axis(dim))
    size = x.dims[axis]
    if isinstance(repeats, Value):
        return op.Gather(x, repeated_indices(op, expand_to(op, repeats, [size]), output_size=output_size), axis=axis)
    copies = expand_to(op, op.Unsqueeze(x, [axis + 1]), with_size(x.dims, axis, size, repeats))
    return op.reshape(copies, with_size(x.dims, axis, size * repeats))


@translates("aten::tril")
def tril(op: Builder, x: Value, diagonal: Dim = 0) -> Value:
    return op.Trilu(x, None if diagonal == 0 else diagonal, upper=0)


@translates("aten::triu")
def triu(op: Builder, x: Value, diagonal: Dim = 0) -> Value:
    return op.Trilu(x, None if diagonal == 0 else diagonal)
