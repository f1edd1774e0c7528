"""Convolutions and pools, from gathered windows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from onnxport._model.sizes import Dim, ceil_divide, maximum, minimum, product
from onnxport._translate.building.rewrites import expands, lowers
from onnxport._translate.building.value import Value

if TYPE_CHECKING:
    from onnxport._translate.building.builder import Builder


def pad_axis(op: Builder, x: Value, axis: int, before: Dim, after: Dim, fill: float = 0) -> Value:
    if before == 0 and after == 0:
        return x
    pads: list[Dim] = [0] * (2 * x.rank)
    pads[axis], pads[axis + x.rank] = before, after
    return op.Pad(x, pads, fill or None)


@dataclass(frozen=True)
class Window:
    """How a window moves along one axis."""

    kernel: Dim
    stride: int = 1
    dilation: int = 1
    before: Dim = 0
    after: Dim = 0
    overhang: Dim = 0
    """How far the last window reaches beyond the padding, when sizes are rounded up."""

    @property
    def extent(self) -> Dim:
        return (self.kernel - 1) * self.dilation + 1

    def count(self, size: Dim) -> Dim:
        return (size + self.before + self.after + self.overhang - self.extent) // self.stride + 1

    def positions(self, op: Builder, size: Dim) -> Value:
        """[window, element]: indices into the padded axis."""
        return op.Unsqueeze(op.arange(self.count(size)) * self.stride, [1]) + op.arange(self.kernel) * self.dilation

    def gather(self, op: Builder, x: Value, axis: int) -> Value:
        """`x` with `axis` replaced by two: the window, and the element in it."""
        padded = pad_axis(op, x, axis, self.before, self.after + self.overhang)
        return op.Gather(padded, self.positions(op, x.dims[axis]), axis=axis)


def windows_of(
    sizes: Sequence[Dim],
    *,
    kernel_shape: Sequence[Dim],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> list[Window]:
    windows = []
    for axis, (size, kernel) in enumerate(zip(sizes, kernel_shape, strict=True)):
        before, after = pads[axis :: len(sizes)] if pads else (0, 0)
        window = Window(kernel, strides[axis] if strides else 1, dilations[axis] if dilations else 1, before, after)
        if auto_pad.startswith("SAME"):
            total = maximum((ceil_divide(size, window.stride) - 1) * window.stride + window.extent - size, 0)
            first = (total + int(auto_pad == "SAME_LOWER")) // 2
            window = replace(window, before=first, after=total - first)
        elif ceil_mode:
            spare = size + before + after - window.extent
            last = minimum(ceil_divide(spare, window.stride), (size + before - 1) // window.stride)
            window = replace(window, overhang=last * window.stride - spare)
        windows.append(window)
    return windows


def _window_sums(op: Builder, x: Value, windows: Sequence[Window]) -> Value:
    for axis, window in enumerate(windows, start=x.rank - len(windows)):
        x = op.ReduceSum(window.gather(op, x, axis), [axis + 1], keepdims=0)
    return x


def multiply_patches(op: Builder, patches: Value, weight: Value, bias: Value | None, group: int) -> Value:
    """The convolution whose windows are `patches`: [batch, channel, *kernel, *position]."""
    batch, filters, places = patches.dims[0], weight.dims[0], patches.dims[weight.rank :]
    inner = product(weight.dims[1:])
    columns = op.reshape(patches, [batch, group, inner, product(places)])
    result = op.MatMul(op.reshape(weight, [group, filters // group, inner]), columns)
    result = op.reshape(result, [batch, filters, *places])
    return result if bias is None else result + op.reshape(bias, [filters, *[1] * len(places)])


@expands("Conv")
def _conv(op: Builder, x: Value, weight: Value, bias: Value | None = None, *, group: int = 1, **window: Any) -> Value:
    for index, each in enumerate(windows_of(x.dims[2:], **{**window, "kernel_shape": weight.dims[2:]})):
        x = each.gather(op, x, 2 + 2 * index)
    patches = op.transpose(x, [0, 1, *range(3, x.rank, 2), *range(2, x.rank, 2)])
    return multiply_patches(op, patches, weight, bias, group)


@expands("ConvTranspose")
def _conv_transpose(
    op: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    group: int = 1,
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    **window: Any,
) -> Value | None:
    """A plain convolution, with the weight mirrored, of the input with zeros between its elements."""
    if output_shape or auto_pad.startswith("SAME"):
        return None
    channels, filters, *kernel = weight.dims
    for axis, each in enumerate(windows_of(x.dims[2:], **{**window, "kernel_shape": kernel}), start=2):
        if each.stride > 1:
            spread = pad_axis(op, op.Unsqueeze(x, [axis + 1]), axis + 1, 0, each.stride - 1)
            x = op.reshape(spread, [*x.dims[:axis], x.dims[axis] * each.stride, *x.dims[axis + 1 :]])
        before = each.extent - 1 - each.before
        after = each.extent - each.stride - each.after + (output_padding[axis - 2] if output_padding else 0)
        x = pad_axis(op, x, axis, maximum(before, 0), maximum(after, 0))
        x = op.slice(x, axis, maximum(-before, 0), x.dims[axis] + minimum(after, 0))
        weight = op.slice(weight, axis, step=-1)
    weight = op.move_axis(op.reshape(weight, [group, channels // group, filters, *kernel]), 2, 1)
    weight = op.reshape(weight, [group * filters, channels // group, *kernel])
    return op.Conv(x, weight, bias, group=group, dilations=window.get("dilations"))


@expands("AveragePool")
def _average_pool(op: Builder, x: Value, *, count_include_pad: int = 0, **window: Any) -> Value:
    windows = windows_of(x.dims[2:], **window)
    sums = _window_sums(op, x, windows)
    if count_include_pad:
        sizes = [size + each.before + each.after for size, each in zip(x.dims[2:], windows, strict=True)]
        windows = [replace(each, before=0, after=0) for each in windows]
    else:
        sizes = list(x.dims[2:])
    return op.declare(sums / _window_sums(op, op.full(sizes, 1, x.dtype), windows), sums.dims)


@expands("LpPool")
def _lp_pool(op: Builder, x: Value, *, p: int = 2, **window: Any) -> Value:
    powers = op.Pow(op.Abs(x), op.tensor(p, x.dtype))
    return op.Pow(_window_sums(op, powers, windows_of(x.dims[2:], **window)), op.tensor(1 / p, x.dtype))


@lowers("AveragePool", below=19)
def _dilated_average_pool(op: Builder, x: Value, *, dilations: Sequence[int] = (), **others: Any) -> Value:
    if any(dilation != 1 for dilation in dilations):
        return _average_pool(op, x, dilations=dilations, **others)
    return op._emit_as_written("AveragePool", [x], others)[0]


@lowers("LpPool", below=18)
def _dilated_lp_pool(op: Builder, x: Value, *, dilations: Sequence[int] = (), **others: Any) -> Value:
    if others.get("ceil_mode") or any(dilation != 1 for dilation in dilations):
        return _lp_pool(op, x, dilations=dilations, **others)
    return op._emit_as_written("LpPool", [x], others)[0]


@expands("GlobalAveragePool")
def _global_average_pool(op: Builder, x: Value) -> Value:
    return op.ReduceMean(x, list(range(2, x.rank)))


@expands("GlobalMaxPool")
def _global_max_pool(op: Builder, x: Value) -> Value:
    return op.ReduceMax(x, list(range(2, x.rank)))


@expands("GlobalLpPool")
def _global_lp_pool(op: Builder, x: Value, *, p: int = 2) -> Value:
    powers = op.Pow(op.Abs(x), op.tensor(p, x.dtype))
    return op.Pow(op.ReduceSum(powers, list(range(2, x.rank))), op.tensor(1 / p, x.dtype))


@expands("MaxUnpool")
def _max_unpool(op: Builder, x: Value, indices: Value, shape: Value | None = None, **window: Any) -> Value:
    if shape is None:
        pairs = zip(x.dims[2:], windows_of(x.dims[2:], **window), strict=True)
        sizes = [(size - 1) * each.stride + each.kernel - each.before - each.after for size, each in pairs]
        shape = op.tensor([*x.dims[:2], *sizes])
    zeros = op.Reshape(op.Expand(op.tensor(0, x.dtype), shape), [-1])
    return op.Reshape(op.ScatterElements(zeros, op.Reshape(indices, [-1]), op.Reshape(x, [-1])), shape)


@expands("Col2Im", below=18)
def _col2im(op: Builder, columns: Value, image: Value, block: Value, **window: Any) -> Value | None:
    """A transposed convolution that puts each element of a block in its place."""
    if image.contents is None or block.array is None:
        return None
    kernel, sizes = block.array.tolist(), image.contents
    windows, area = windows_of(sizes, kernel_shape=kernel, **window), int(block.array.prod())
    counts = [each.count(size) for each, size in zip(windows, sizes, strict=True)]
    batch, channels = columns.dims[0], columns.dims[1] // area
    result = op.ConvTranspose(
        op.reshape(columns, [batch * channels, area, *counts]),
        np.eye(area).reshape(area, 1, *kernel),
        strides=window.get("strides"),
        dilations=window.get("dilations"),
    )
    for axis, (each, size) in enumerate(zip(windows, sizes, strict=True), start=2):
        result = op.slice(pad_axis(op, result, axis, 0, each.stride - 1), axis, each.before, each.before + size)
    return op.reshape(result, [batch, channels, *sizes])
