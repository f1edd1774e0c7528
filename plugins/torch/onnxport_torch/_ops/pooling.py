"""Pooling, with fixed and with adaptive windows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from onnx_ir import DataType

from onnxport import Builder, Value, functions, translates
from onnxport.plugin import Dim, ceil_divide, product
from onnxport_torch._ops.axes import along, expand_to, per_axis, with_size
from onnxport_torch._ops.outputs import is_used
from onnxport_torch._ops.promotion import to_result, widen
from onnxport_torch._ops.tables import rows


@dataclass(frozen=True)
class _Window:
    """How a window moves along one axis."""

    size: Dim
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    """With `ceil_mode`, this grows by what the last window needs. Opsets disagree on their own `ceil_mode`."""

    @property
    def extent(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def spare(self) -> Dim:
        return self.size + self.before + self.after - self.extent

    def starts(self, op: Builder) -> Value:
        return op.arange(self.spare // self.stride + 1) * self.stride - self.before

    def members(self, op: Builder) -> Value:
        """[window, element]: indices into the axis, where padding repeats the nearest element of its window."""
        starts = op.Unsqueeze(self.starts(op), [1])
        first, last = op.Mod(starts, self.dilation), op.Mod(starts - self.size, self.dilation) - self.dilation
        members = op.Min(op.Max(starts + op.arange(self.kernel) * self.dilation, first), last + self.size)
        return op.Max(members, 0)


def _windows(
    sizes: Sequence[Dim],
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    ceil_mode: bool,
) -> list[_Window]:
    settings = (per_axis(each, len(sizes)) for each in (kernel_size, stride or kernel_size, dilation, padding, padding))
    windows = [_Window(*each) for each in zip(sizes, *settings, strict=True)]
    return [_rounded_up(window) for window in windows] if ceil_mode else windows


def _rounded_up(window: _Window) -> _Window:
    # The last window must start before the padding does.
    longer = replace(window, after=min(window.after + window.stride - 1, window.extent - 1))
    unused = longer.spare % window.stride
    return replace(longer, after=max(longer.after - unused, window.after)) if isinstance(unused, int) else longer


def _pool(op: Builder, op_type: str, x: Value, windows: Sequence[_Window], **attributes: Any) -> Value:
    batched = x.rank == len(windows) + 2
    x = x if batched else op.Unsqueeze(x, [0])
    before, after = [window.before for window in windows], [window.after for window in windows]
    pads: list[int] | None = before + after
    if any(max(window.before, window.after) >= window.kernel for window in windows):
        # Only dilation gets here. Runtimes reject padding as wide as the kernel.
        x, pads = op.Pad(x, [0, 0, *before, 0, 0, *after], -math.inf), None
    kernel, strides = [window.kernel for window in windows], [window.stride for window in windows]
    (result,) = op.emit(op_type, x, kernel_shape=kernel, strides=strides, pads=pads, **attributes)
    return result if batched else op.Squeeze(result, [0])


def _largest(op: Builder, x: Value, members: Sequence[Value]) -> list[Value | None]:
    """Each window's first maximum or last NaN, and its flat index. `members` is [window, element] for each axis."""
    first = x.rank - len(members)
    sides = x.dims[first:]
    places = expand_to(op, op.reshape(op.arange(product(sides)), sides), x.dims)
    for axis, indices in reversed(list(enumerate(members, first))):
        x, places = op.Gather(x, indices, axis=axis), op.Gather(places, indices, axis=axis)
        best = op.ArgMax(x, axis=axis + 1)
        if x.dtype.is_floating_point():
            nans = op.cast(op.IsNaN(x), DataType.INT32)
            best = op.Where(
                op.ReduceMax(nans, [axis + 1]) > 0, op.ArgMax(nans, axis=axis + 1, select_last_index=1), best
            )
        x, places = (op.Squeeze(op.GatherElements(each, best, axis=axis + 1), [axis + 1]) for each in (x, places))
    return [x, places]


def _max_pool(count: int, op: Builder, x: Value, *settings: Any) -> list[Value | None]:
    windows = _windows(x.dims[-count:], *settings)
    if not is_used(op, 1) and x.dtype.is_floating_point():
        return [_pool(op, "MaxPool", x, windows, dilations=[window.dilation for window in windows]), None]
    for window in windows:
        op.require_at_least(window.size, window.dilation if window.kernel > 1 else 1, "a side under a dilated window")
    return _largest(op, x, [window.members(op) for window in windows])


def _average_pool(
    count: int,
    op: Builder,
    x: Value,
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: int | None = None,
) -> Value:
    windows = _windows(x.dims[-count:], kernel_size, stride, padding, [1], ceil_mode)
    counts_pads = count_include_pad and any(window.before for window in windows)
    overhangs = any(window.after != window.before for window in windows)
    is_float = x.dtype.is_floating_point()
    if is_float and divisor is None and not (counts_pads and overhangs):
        return _pool(op, "AveragePool", x, windows, count_include_pad=int(counts_pads))
    x = widen(op, x) if is_float else op.cast(x, DataType.DOUBLE)
    sums = _pool(op, "AveragePool", x, windows, count_include_pad=1) * math.prod(each.kernel for each in windows)
    divisors = op.tensor(divisor or 1)
    for axis, window in enumerate([] if divisor else windows, -count):
        starts, counted = window.starts(op), window.before * count_include_pad
        lengths = op.Min(starts + window.kernel, window.size + counted) - op.Max(starts, -counted)
        divisors = divisors * along(op, lengths, axis, count)
    return to_result(op, (sums if is_float else op.Round(sums)) / op.cast(divisors, x.dtype))


def _bins(op: Builder, size: Dim, count: Dim) -> tuple[Value, Value]:
    """[bin, element]: the indices that each adaptive window holds and more, and the last that it holds."""
    numbers = op.Unsqueeze(op.arange(count), [1])
    longest = ceil_divide(size, count) + (size % count != 0)
    return numbers * size / count + op.arange(longest), (numbers * size + (size - 1)) / count


def _even_windows(sizes: Sequence[Dim], counts: Sequence[Dim]) -> list[_Window] | None:
    kernels = [size // count for size, count in zip(sizes, counts, strict=True) if size % count == 0]
    fixed = [kernel for kernel in kernels if isinstance(kernel, int)]
    return _windows(sizes, fixed, [], [0], [1], False) if len(fixed) == len(sizes) else None


def _adaptive_average_pool(count: int, op: Builder, x: Value, output_size: Sequence[Dim]) -> Value:
    first, dims = x.rank - count, [*x.dims[:-count], *output_size]
    if tuple(dims) == x.dims or 0 in dims:
        return x if tuple(dims) == x.dims else op.full(dims, 0, x.dtype)
    if all(size == 1 for size in output_size):
        return op.GlobalAveragePool(x) if first == 2 else op.ReduceMean(x, list(range(first, x.rank)))
    if windows := _even_windows(x.dims[first:], output_size):
        return _pool(op, "AveragePool", x, windows)
    x = widen(op, x)
    for axis, bins in enumerate(output_size, first):
        if bins == 1:
            x = op.ReduceMean(x, [axis])
        elif bins != x.dims[axis]:
            members, last = _bins(op, x.dims[axis], bins)
            inside = op.reshape(members <= last, [*members.dims, *[1] * (x.rank - axis - 1)])
            terms = op.Where(inside, op.Gather(x, op.Min(members, last), axis=axis), 0)
            means = op.ReduceSum(terms, [axis + 1], keepdims=0) / op.ReduceSum(widen(op, inside), [1], keepdims=0)
            x = op.declare(means, with_size(x.dims, axis, bins))
    return to_result(op, x)


def _adaptive_max_pool(count: int, op: Builder, x: Value, output_size: Sequence[Dim]) -> list[Value | None]:
    first, dims = x.rank - count, [*x.dims[:-count], *output_size]
    if 0 in dims:
        return [op.full(dims, 0, x.dtype), op.full(dims, 0, DataType.INT64)]
    if not is_used(op, 1):
        if all(size == 1 for size in output_size):
            return [functions.reduce_max(op, x, range(first, x.rank), keepdims=True), None]
        if windows := _even_windows(x.dims[first:], output_size):
            return [_pool(op, "MaxPool", x, windows), None]
    return _largest(op, x, [op.Min(*_bins(op, *pair)) for pair in zip(x.dims[first:], output_size, strict=True)])


POOLS = [
    rows(template, {" ".join(name.format(count) for name in names): count for count in (1, 2, 3)})
    for template, *names in (
        (_max_pool, "max_pool{}d", "max_pool{}d_with_indices"),
        (_average_pool, "avg_pool{}d"),
        (_adaptive_average_pool, "adaptive_avg_pool{}d"),
        (_adaptive_max_pool, "adaptive_max_pool{}d"),
    )
]
INNER_POOLS = rows(_adaptive_average_pool, {"_adaptive_avg_pool2d": 2, "_adaptive_avg_pool3d": 3})


@translates("aten::max_unpool2d", "aten::max_unpool3d")
def max_unpool(op: Builder, x: Value, indices: Value, output_size: Sequence[Dim], *_pooling: object) -> Value:
    planes, area = x.dims[: -len(output_size)], product(output_size)
    op.expect_range(indices, 0, area - 1)
    dims = [*planes, product(x.dims[len(planes) :])]
    zeros = op.full([*planes, area], 0, x.dtype)
    spread = op.ScatterElements(zeros, op.reshape(indices, dims), op.reshape(x, dims), axis=len(planes))
    return op.reshape(spread, [*planes, *output_size])
