"""Ops that read an image between its pixels, from gathers."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx_ir import DataType

from onnxport._model.sizes import product, static
from onnxport._translate.building.rewrites import expands, lowers
from onnxport._translate.building.value import Value
from onnxport._translate.lowering.resize import cubic_weights
from onnxport._translate.lowering.windows import multiply_patches, windows_of

if TYPE_CHECKING:
    from onnxport._translate.building.builder import Builder

_GRID_SAMPLE_OPSET = 16
_OLD_MODES = {"linear": "bilinear", "cubic": "bicubic", "nearest": "nearest"}


def _confine(op: Builder, position: Value, size: Value, padding: str, align_corners: int) -> Value:
    if padding == "reflection":
        low, span = (0.0, op.Max(size - 1, 1)) if align_corners else (-0.5, size)
        position = span - op.Abs(op.Mod(op.Abs(position - low), span * 2, fmod=1) - span) + low
    return op.Min(op.Max(position, 0), size - 1)


def _taps(
    op: Builder, position: Value, size: Value, mode: str, padding: str, align_corners: int
) -> list[tuple[Value, Value]]:
    """Along one axis: the index and the weight of each pixel that contributes."""
    if padding != "zeros" and mode != "cubic":
        position = _confine(op, position, size, padding, align_corners)
    if mode == "nearest":
        pairs = [(op.Round(position), op.tensor(1, position.dtype))]
    else:
        floor = op.Floor(position)
        part = position - floor
        pairs = [(floor, 1 - part), (floor + 1, part)]
        if mode == "cubic":
            pairs = [(floor + step, cubic_weights(op, op.Abs(part - step), -0.75)) for step in range(-1, 3)]
    taps = []
    for pixel, weight in pairs:
        inside = _confine(op, pixel, size, padding, align_corners)
        kept = op.Where(op.Equal(inside, pixel), weight, 0) if padding == "zeros" else weight
        taps.append((op.cast(op.Where(op.IsNaN(inside), 0, inside), DataType.INT64), kept))
    return taps


def _sample(
    op: Builder, x: Value, positions: Sequence[Value], mode: str = "linear", padding: str = "zeros", align: int = 0
) -> Value:
    """[batch, channel, point], from each spatial axis's positions in pixels, [batch, 1, point]."""
    batch, channels, *sizes = x.dims
    flat, dims = op.reshape(x, [batch, channels, product(sizes)]), [batch, channels, positions[0].dims[2]]
    pairs = zip(positions, sizes, strict=True)
    taps = [_taps(op, position, op.tensor(size, position.dtype), mode, padding, align) for position, size in pairs]
    terms = []
    for corner in itertools.product(*taps):
        index, weight = corner[0]
        for (pixel, share), size in zip(corner[1:], sizes[1:], strict=True):
            index, weight = index * size + pixel, weight * share
        terms.append(op.GatherElements(flat, op.Expand(index, dims), axis=2) * op.cast(weight, x.dtype))
    return op.declare(functools.reduce(operator.add, terms), dims)


@expands("GridSample")
def _grid_sample(
    op: Builder, x: Value, grid: Value, *, mode: str = "linear", padding_mode: str = "zeros", align_corners: int = 0
) -> Value:
    places = grid.dims[1:-1]
    grid = op.cast(grid, DataType.DOUBLE if DataType.DOUBLE in (x.dtype, grid.dtype) else DataType.FLOAT)
    points = op.reshape(grid, [grid.dims[0], 1, product(places), x.rank - 2])
    positions = []
    for axis, size in enumerate(x.dims[2:]):
        shifted = op.Gather(points, x.rank - 3 - axis, axis=3) + 1
        positions.append(shifted / 2 * (size - 1) if align_corners else (shifted * size - 1) / 2)
    sampled = _sample(op, x, positions, mode.removeprefix("bi"), padding_mode, align_corners)
    return op.reshape(sampled, [*x.dims[:2], *places])


@lowers("GridSample", below=20)
def _older_grid_sample(op: Builder, x: Value, grid: Value, *, mode: str = "linear", **attributes: Any) -> Value:
    if op.opset < _GRID_SAMPLE_OPSET or x.rank != 4:
        return _grid_sample(op, x, grid, mode=mode, **attributes)
    result = op._emit_as_written("GridSample", [x, grid], {"mode": _OLD_MODES[mode], **attributes})[0]
    return op.declare(result, [*x.dims[:2], *grid.dims[1:-1]])


@expands("AffineGrid", below=20)
def _affine_grid(op: Builder, theta: Value, size: Value, *, align_corners: int = 0) -> Value:
    count = static(theta.dims[1], "the number of spatial axes")
    sizes = size.contents[2:] if size.contents else [op.size_from(op.Gather(size, 2 + axis)) for axis in range(count)]
    columns = [op.full([*sizes, 1], 1, theta.dtype)]
    for axis, length in enumerate(sizes):
        steps, total = op.arange(length, theta.dtype) * 2, op.tensor(length, theta.dtype)
        line = steps / op.Max(total - 1, 1) - 1 if align_corners else (steps + 1) / total - 1
        columns.insert(0, op.Expand(op.reshape(line, [length, *[1] * (count - axis)]), [*sizes, 1]))
    points = op.reshape(op.Concat(*columns, axis=-1), [product(sizes), count + 1])
    return op.reshape(op.MatMul(points, op.transpose(theta, [0, 2, 1])), [theta.dims[0], *sizes, count])


@expands("DeformConv", below=19)
def _deform_conv(
    op: Builder,
    x: Value,
    weight: Value,
    offset: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    **window: Any,
) -> Value:
    batch, channels, *sizes = x.dims
    kernel, places, images = weight.dims[2:], offset.dims[2:], batch * offset_group
    points = product([*kernel, *places])
    wide = DataType.DOUBLE if x.dtype == DataType.DOUBLE else DataType.FLOAT
    offset = op.reshape(op.cast(offset, wide), [images, product(kernel), len(sizes), *places])
    positions = []
    for axis, each in enumerate(windows_of(sizes, **{**window, "kernel_shape": kernel})):
        elements = np.indices([static(length, "the kernel") for length in kernel])[axis] * each.dilation - each.before
        starts = op.reshape(op.arange(places[axis], wide) * each.stride, [places[axis], *[1] * (len(sizes) - axis - 1)])
        regular = starts + elements.reshape(-1, *[1] * len(sizes))
        positions.append(op.reshape(op.Gather(offset, axis, axis=2) + regular, [images, 1, points]))
    patches = _sample(op, op.reshape(x, [images, channels // offset_group, *sizes]), positions)
    if mask is not None:
        patches = patches * op.reshape(mask, [images, 1, points])
    return multiply_patches(op, op.reshape(patches, [batch, channels, *kernel, *places]), weight, bias, group)
