"""Cutting tensors into parts, joining parts, and replacing a part."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from onnx_ir import DataType

from onnxport import Builder, Value, translates
from onnxport.plugin import Dim, Size, ceil_divide, minimum
from onnxport_torch._ops.axes import expand_to, with_size
from onnxport_torch._ops.promotion import to_result


@translates("aten::slice.Tensor", "aten::slice_copy.Tensor")
def slice_(
    op: Builder, x: Value, dim: int = 0, start: Dim | None = None, end: Dim | None = None, step: Dim = 1
) -> Value:
    # torch writes an open end as the largest int64.
    return op.slice(x, dim, start, None if end == 2**63 - 1 else end, step)


@translates("aten::select.int", "aten::select_copy.int")
def select(op: Builder, x: Value, dim: int, index: Dim) -> Value:
    return op.Gather(x, index, axis=x.axis(dim))


@translates("aten::narrow", "aten::narrow_copy")
def narrow(op: Builder, x: Value, dim: int, start: Dim | Value, length: Dim) -> Value:
    if isinstance(start, int):
        first = start + x.dims[dim] if start < 0 else start
        return op.slice(x, dim, first, first + length)
    # The start may turn out negative, which Gather counts from the end.
    return op.Gather(x, op.arange(length) + op.tensor(start, DataType.INT64), axis=x.axis(dim))


@translates("aten::split_with_sizes", "aten::split_with_sizes_copy", "aten::unsafe_split_with_sizes")
@translates("aten::split.sizes")
def split_with_sizes(op: Builder, x: Value, sizes: Sequence[Dim], dim: int = 0) -> list[Value]:
    return [x] if len(sizes) == 1 else op.emit("Split", x, list(sizes), axis=x.axis(dim), outputs=len(sizes))


@translates("aten::split.Tensor", "aten::split_copy.Tensor", "aten::unsafe_split.Tensor")
def split(op: Builder, x: Value, split_size: Dim, dim: int = 0) -> list[Value]:
    whole_parts = len(op.source.outputs) - 1
    # The last part is bounded too, so that a size that needs more parts fails instead of giving one that is too long.
    last = x.dims[dim] - whole_parts * split_size
    sizes = [*[split_size] * whole_parts, minimum(last, split_size) if isinstance(last, Size) else last]
    return split_with_sizes(op, x, sizes, dim)


@translates("aten::chunk", "aten::unsafe_chunk")
def chunk(op: Builder, x: Value, chunks: int, dim: int = 0) -> list[Value]:
    size, whole_parts = ceil_divide(x.dims[dim], chunks), len(op.source.outputs) - 1
    return split_with_sizes(op, x, [*[size] * whole_parts, x.dims[dim] - whole_parts * size], dim)


@translates("aten::tensor_split.sections")
def split_evenly(op: Builder, x: Value, count: int, dim: int = 0) -> list[Value]:
    return split_with_sizes(op, x, [ceil_divide(x.dims[dim] - part, count) for part in range(count)], dim)


@translates("aten::tensor_split.indices")
def split_at(op: Builder, x: Value, cuts: Sequence[Dim], dim: int = 0) -> list[Value]:
    return [op.slice(x, dim, start, stop) for start, stop in itertools.pairwise([None, *cuts, None])]


@translates("aten::unbind.int", "aten::unbind_copy.int")
def unbind(op: Builder, x: Value, dim: int = 0) -> list[Value]:
    count = len(op.source.outputs)
    return [op.Squeeze(part, [x.axis(dim)]) for part in split_with_sizes(op, x, [1] * count, dim)] if count else []


@translates("aten::cat.default", "aten::concat.default", "aten::concatenate.default")
def cat(op: Builder, tensors: Sequence[Value], dim: int = 0) -> Value:
    # torch skips a tensor of shape [0], whatever the rank of the others.
    parts = [tensor for tensor in tensors if tensor.dims != (0,)] or [tensors[0]]
    parts = [
        to_result(op, part) for part in [part for part in parts if part.dims[parts[0].axis(dim)] != 0] or parts[:1]
    ]
    return parts[0] if len(parts) == 1 else op.Concat(*parts, axis=parts[0].axis(dim))


@translates("aten::stack.default")
def stack(op: Builder, tensors: Sequence[Value], dim: int = 0) -> Value:
    axis = tensors[0].axis(dim, extra=1)
    return cat(op, [op.Unsqueeze(tensor, [axis]) for tensor in tensors], axis)


@translates("aten::slice_scatter")
def slice_scatter(
    op: Builder, x: Value, source: Value, dim: int = 0, start: Dim | None = None, end: Dim | None = None, step: Dim = 1
) -> Value:
    axis, source = x.axis(dim), to_result(op, source)
    if source.dims == x.dims:
        return source
    places = slice_(op, op.arange(x.dims[axis]), 0, start, end, step)
    return replace_along(op, x, axis, places, source)


@translates("aten::select_scatter")
def select_scatter(op: Builder, x: Value, source: Value, dim: int, index: Dim) -> Value:
    axis = x.axis(dim)
    return replace_along(op, x, axis, op.tensor([index]), op.Unsqueeze(to_result(op, source), [axis]))


def replace_along(op: Builder, x: Value, axis: int, places: Value, source: Value) -> Value:
    """`x` with its slices at `places`, a 1-D tensor of indices along `axis`, replaced by those of `source`."""
    if 0 in source.dims:
        return x
    if axis == 0:
        return op.ScatterND(x, op.Unsqueeze(places, [1]), source)
    column = op.reshape(places, with_size([1] * x.rank, axis, places.dims[0]))
    return op.ScatterElements(x, expand_to(op, column, with_size(source.dims, axis, places.dims[0])), source, axis=axis)
