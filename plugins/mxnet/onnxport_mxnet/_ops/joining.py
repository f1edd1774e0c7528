"""Ops that join tensors, and ops that split one."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from onnxport import Builder, InputError, Value, translates
from onnxport.plugin import Dim, static
from onnxport_mxnet._ops._checks import require_positive
from onnxport_mxnet._ops._tensors import (
    expand,
    flat,
    has_numpy_shapes,
    has_open_sizes,
    is_mxnet_2,
    of_one_dtype,
    promote,
    unsqueeze,
    without_0d,
)
from onnxport_mxnet._ops.reshape import atleast_1d, atleast_2d, atleast_3d, numpy_squeeze
from onnxport_mxnet._symbols.attributes import Count
from onnxport_mxnet._symbols.limits import MAX_UNROLLED


def _join(op: Builder, parts: Sequence[Value], axis: int) -> Value:
    if len({part.rank for part in parts}) > 1:
        raise InputError(f"tensors of shapes {' and '.join(str(part.shape) for part in parts)} cannot be joined")
    axis = parts[0].axis(axis)
    if has_open_sizes(op):
        columns = zip(*(part.dims for part in parts), strict=True)
        common = [next((size for size in sizes if size != 1), 1) for sizes in columns]
        parts = [expand(op, part, [*common[:axis], part.dims[axis], *common[axis + 1 :]]) for part in parts]
    return parts[0] if len(parts) == 1 else op.Concat(*of_one_dtype(op, *parts), axis=axis)


@translates("Concat", "_npi_concatenate", ignores=["num_args"])
def concat(op: Builder, *parts: Value, dim: int | None = 1, axis: int | str | None = "") -> Value:
    """The numpy form reads `axis`, which the registry does not list. In MXNet 1.9 that defaults to 0."""
    default = 0 if op.source.op_type == "_npi_concatenate" and not is_mxnet_2(op) else dim
    chosen = default if isinstance(axis, str) else axis
    if has_numpy_shapes(op):
        parts = tuple(promote(op, *parts))
    return _join(op, [flat(op, part) for part in parts], 0) if chosen is None else _join(op, parts, chosen)


@translates("stack", "_npi_stack", ignores=["num_args"])
def stack(op: Builder, *parts: Value, axis: int = 0) -> Value:
    axis = parts[0].axis(axis, extra=1)
    return _join(op, [op.Unsqueeze(part, [axis]) for part in parts], axis)


@translates("_npi_vstack", ignores=["num_args"])
def vstack(op: Builder, *parts: Value) -> Value:
    return _join(op, atleast_2d(op, *parts), 0)


@translates("_npi_hstack", ignores=["num_args", "dim"])
def hstack(op: Builder, *parts: Value) -> Value:
    return _join(op, atleast_1d(op, *parts), int(parts[0].rank > 1))


@translates("_npi_dstack", ignores=["num_args", "dim"])
def dstack(op: Builder, *parts: Value) -> Value:
    return _join(op, atleast_3d(op, *parts), 2)


@translates("_npi_column_stack", ignores=["num_args"])
def column_stack(op: Builder, *parts: Value) -> Value:
    return _join(op, [unsqueeze(op, part, range(part.rank, 2)) for part in parts], 1)


def _split(op: Builder, x: Value, axis: int, sizes: Sequence[Dim], squeeze: bool) -> list[Value]:
    axis = x.axis(axis)
    # The parts after the last one that is read stay together.
    used = len(op.source.outputs)
    if len(sizes) > used + 1:
        sizes = [*sizes[:used], x.dims[axis] - sum(sizes[:used])]
    parts = [x] if len(sizes) == 1 else op.emit("Split", x, list(sizes), axis=axis, outputs=len(sizes))[:used]
    return [numpy_squeeze(op, part, axis=(axis,)) for part in parts] if squeeze else parts


@translates("SliceChannel")
def split_evenly(
    op: Builder, x: Value, *, num_outputs: Count, axis: int = 1, squeeze_axis: bool = False
) -> list[Value]:
    require_positive(num_outputs=num_outputs)
    length = x.dims[x.axis(axis)]
    size = 1 if squeeze_axis else length // num_outputs
    op.require_equal(length, size * num_outputs, "the size of the split axis and the sum of its equal parts")
    return [without_0d(op, part) for part in _split(op, x, axis, [size] * num_outputs, squeeze_axis)]


@translates("_split_v2", "_npi_dsplit")
def split(
    op: Builder, x: Value, *, indices: tuple[int, ...], axis: int = 1, squeeze_axis: bool = False, sections: Count = 0
) -> list[Value]:
    """`indices` holds the start of every part, the first one included."""
    length = x.dims[x.axis(axis)]
    if sections > MAX_UNROLLED:
        static(length, f"an axis that is split into more than {MAX_UNROLLED:,} sections")
    if sections > 0:
        sizes = [(length + sections - 1 - index) // sections for index in range(sections)]
        # ONNX could not tell that these add up to the length.
        sizes[-1] = length - sum(sizes[:-1])
        return _split(op, x, axis, sizes, squeeze_axis)
    if not indices or list(indices) != sorted(indices) or indices[0] < 0:
        raise InputError(f"the starts of the parts must rise from 0, but are {indices}")
    op.require_at_least(length, indices[-1], "the size of the split axis")
    starts: list[Dim] = [*indices, length]
    sizes = [end - start for start, end in itertools.pairwise(starts)]
    return _split(op, op.slice(x, axis, indices[0]), axis, sizes, squeeze_axis)


@translates("_npi_hsplit", ignores=["axis"])
def hsplit(
    op: Builder, x: Value, *, indices: tuple[int, ...], squeeze_axis: bool = False, sections: Count = 0
) -> list[Value]:
    return split(op, x, indices=indices, axis=int(x.rank > 1), squeeze_axis=squeeze_axis, sections=sections)
