"""Ops that sample an image on a grid, or rearrange its pixels."""

from __future__ import annotations

from collections.abc import Sequence

from onnxport import Builder, Value, translates
from onnxport.plugin import Dim, product
from onnxport_torch._ops.axes import per_axis
from onnxport_torch._ops.promotion import full_precision

_MODES = ("linear", "nearest", "cubic")
_PADDINGS = ("zeros", "border", "reflection")


@translates("aten::grid_sampler", "aten::grid_sampler_2d", "aten::grid_sampler_3d")
@full_precision
def grid_sample(op: Builder, x: Value, grid: Value, mode: int, padding: int, align_corners: bool) -> Value:
    result = op.GridSample(x, grid, mode=_MODES[mode], padding_mode=_PADDINGS[padding], align_corners=align_corners)
    return op.declare(result, [*x.dims[:2], *grid.dims[1:-1]])


@translates("aten::affine_grid_generator")
@full_precision
def affine_grid(op: Builder, theta: Value, size: Sequence[Dim], align_corners: bool) -> Value:
    """Not ONNX's AffineGrid, which puts an axis of one pixel at -1 with `align_corners`, where torch has 0."""
    batch, _, *sides = size
    columns = [op.full([*sides, 1], 1, theta.dtype)]
    for axis, side in enumerate(sides):
        span = op.Max(op.tensor(side - align_corners, theta.dtype), 1)
        line = (op.arange(side, theta.dtype) * 2 - (side - 1)) / span
        columns.insert(0, op.Expand(op.reshape(line, [side, *[1] * (len(sides) - axis)]), [*sides, 1]))
    points = op.reshape(op.Concat(*columns, axis=-1), [product(sides), len(columns)])
    return op.reshape(op.MatMul(points, op.move_axis(theta, 1, 2)), [batch, *sides, len(sides)])


@translates("aten::pixel_shuffle")
def pixel_shuffle(op: Builder, x: Value, factor: int) -> Value:
    *batch, channels, height, width = x.dims
    dims = [*batch, channels // factor**2, height * factor, width * factor]
    if factor == 1 or 0 in x.dims:
        return op.reshape(x, dims)
    images = op.reshape(x, [product(batch), channels, height, width])
    return op.reshape(op.DepthToSpace(images, blocksize=factor, mode="CRD"), dims)


@translates("aten::pixel_unshuffle")
def pixel_unshuffle(op: Builder, x: Value, factor: int) -> Value:
    *batch, channels, height, width = x.dims
    blocks = op.reshape(x, [product(batch), channels, height // factor, factor, width // factor, factor])
    dims = [*batch, channels * factor**2, height // factor, width // factor]
    return op.reshape(op.transpose(blocks, [0, 1, 3, 5, 2, 4]), dims)


@translates("aten::channel_shuffle", "aten::native_channel_shuffle")
def channel_shuffle(op: Builder, x: Value, groups: Dim) -> Value:
    grouped = op.reshape(x, [x.dims[0], groups, x.dims[1] // groups, *x.dims[2:]])
    return op.reshape(op.move_axis(grouped, 1, 2), x.dims)


@translates("aten::im2col")
def unfold(
    op: Builder,
    x: Value,
    kernel_size: Sequence[int],
    dilation: Sequence[int],
    padding: Sequence[int],
    stride: Sequence[int],
) -> Value:
    *batch, channels = x.dims[:-2]
    kernel, pads = per_axis(kernel_size, 2), per_axis(padding, 2)
    if any(pads):
        x = op.Pad(x, [*[0] * (x.rank - 2), *pads] * 2)
    first = x.rank - 2
    counts: list[Dim] = []
    for side, gap, step in zip(kernel, per_axis(dilation, 2), per_axis(stride, 2), strict=True):
        axis = first + 2 * len(counts)
        counts.append((x.dims[axis] - (side - 1) * gap - 1) // step + 1)
        x = op.Gather(x, op.Unsqueeze(op.arange(side) * gap, [1]) + op.arange(counts[-1]) * step, axis=axis)
    return op.reshape(op.move_axis(x, -2, -3), [*batch, channels * product(kernel), product(counts)])


@translates("aten::col2im")
def fold(
    op: Builder,
    columns: Value,
    output_size: Sequence[Dim],
    kernel_size: Sequence[int],
    dilation: Sequence[int],
    padding: Sequence[int],
    stride: Sequence[int],
) -> Value:
    *batch, height, length = columns.dims
    kernel = per_axis(kernel_size, 2)
    dims = [height // product(kernel), *output_size]
    if 0 in batch:
        return op.full([*batch, *dims], 0, columns.dtype)
    window = {"dilations": per_axis(dilation, 2), "pads": per_axis(padding, 2) * 2, "strides": per_axis(stride, 2)}
    images = op.Col2Im(op.reshape(columns, [product(batch), height, length]), output_size, kernel, **window)
    return op.reshape(op.declare(images, [product(batch), *dims]), [*batch, *dims])
