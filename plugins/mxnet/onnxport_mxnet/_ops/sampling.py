"""Ops that read a feature map at positions which are themselves computed."""

from __future__ import annotations

import itertools
from typing import Literal

import numpy as np
from onnx_ir import DataType

from onnxport import Builder, InputError, UnsupportedError, Value, translates
from onnxport.plugin import static
from onnxport_mxnet._ops._checks import require_positive, require_rank, require_shape, require_table
from onnxport_mxnet._ops._geometry import cell_positions
from onnxport_mxnet._ops._tensors import widened
from onnxport_mxnet._symbols.attributes import Count

# Each displacement is a few nodes. FlowNetC, the largest in use, has 441.
_MOST_DISPLACEMENTS = 10_000


def _grid_cells(op: Builder, like: Value) -> Value:
    """The x and the y of each cell of the map `like`, in the shape [2, height, width]."""
    return op.transpose(cell_positions(op, like.dims[2], like.dims[3], like.dtype), [2, 0, 1])


@translates("BilinearSampler", ignores=["cudnn_off"])
def bilinear_sampler(op: Builder, x: Value, grid: Value) -> Value:
    require_rank(x, 4, "data")
    require_shape(op, grid, "grid", [x.dims[0], 2, None, None])
    sampled = op.GridSample(x, op.transpose(grid, [0, 2, 3, 1]), align_corners=1)
    return op.declare(sampled, [*x.dims[:2], *grid.dims[2:]])


@translates("GridGenerator")
def grid_generator(
    op: Builder, x: Value, *, transform_type: Literal["affine", "warp"], target_shape: tuple[int, ...] = (0, 0)
) -> Value:
    dtype, x = x.dtype, widened(op, x)
    if transform_type == "warp":
        require_shape(op, x, "the flow", [None, 2, None, None])
        reach = op.reshape(op.tensor([x.dims[3] - 1, x.dims[2] - 1], x.dtype), [2, 1, 1]) * 0.5
        return op.cast((x + _grid_cells(op, x)) / reach - 1, dtype)
    require_shape(op, x, "the affine matrix", [None, 6])
    if len(target_shape) != 2 or min(target_shape) < 1:
        raise InputError(f"target_shape must be a height and a width, but is {target_shape}")
    batch, (height, width) = x.dims[0], target_shape
    across, down = (op.arange(size, x.dtype) * 2 / (size - 1) - 1 for size in (width, height))
    by_x, by_y, shift = (op.slice(op.reshape(x, [batch, 2, 1, 3]), 3, column, column + 1) for column in range(3))
    return op.cast(by_x * across + by_y * op.Unsqueeze(down, [1]) + shift, dtype)


@translates("SpatialTransformer", ignores=["cudnn_off"])
def spatial_transformer(
    op: Builder,
    x: Value,
    matrix: Value,
    *,
    transform_type: Literal["affine"],
    sampler_type: Literal["bilinear"],
    target_shape: tuple[int, ...] = (0, 0),
) -> Value:
    return bilinear_sampler(op, x, grid_generator(op, matrix, transform_type=transform_type, target_shape=target_shape))


@translates("Correlation")
def correlation(
    op: Builder,
    first: Value,
    second: Value,
    *,
    kernel_size: int = 1,
    max_displacement: Count = 1,
    stride1: int = 1,
    stride2: int = 1,
    pad_size: int = 0,
    is_multiply: bool = True,
) -> Value:
    require_positive(kernel_size=kernel_size, stride1=stride1, stride2=stride2)
    require_rank(first, 4, "data1")
    require_shape(op, second, "data2", first.dims)
    starts = range(max_displacement % stride2, 2 * max_displacement + 1, stride2)
    if not 0 < len(starts) ** 2 <= _MOST_DISPLACEMENTS:
        raise UnsupportedError(f"it compares {len(starts) ** 2} displacements, and the limit is {_MOST_DISPLACEMENTS}")
    height, width = (size + 2 * (pad_size - max_displacement) for size in first.dims[2:])
    for size in (height, width):
        op.require_at_least(size, kernel_size, "a padded side less twice max_displacement")

    def window(x: Value, top: int, left: int) -> Value:
        # Ends counted from the back are the same at every size.
        ends = [start - 2 * max_displacement or np.iinfo(np.int64).max for start in (top, left)]
        return op.declare(op.Slice(x, [top, left], ends, [2, 3]), [*first.dims[:2], height, width])

    if pad_size:
        first, second = (op.Pad(x, [0, 0, pad_size, pad_size] * 2) for x in (first, second))
    center = window(first, max_displacement, max_displacement)
    costs = []
    for top, left in itertools.product(starts, starts):
        moved = window(second, top, left)
        costs.append(op.ReduceMean(center * moved if is_multiply else op.Abs(center - moved), [1]))
    volume = op.Concat(*costs, axis=1)
    if kernel_size == stride1 == 1:
        return volume
    return op.AveragePool(volume, kernel_shape=[kernel_size] * 2, strides=[stride1] * 2)


@translates(
    "_contrib_DeformableConvolution",
    "_npx_deformable_convolution",
    "_contrib_ModulatedDeformableConvolution",
    "_npx_modulated_deformable_convolution",
    ignores=["workspace", "im2col_step"],
)
def deformable_convolution(
    op: Builder,
    x: Value,
    offsets: Value,
    *others: Value,
    kernel: tuple[int, ...],
    num_filter: int,
    stride: tuple[int, ...] = (),
    dilate: tuple[int, ...] = (),
    pad: tuple[int, ...] = (),
    num_group: int = 1,
    num_deformable_group: int = 1,
    no_bias: bool = False,
    layout: Literal["NCHW"] | None = None,
) -> Value:
    modulated = "modulated" in op.source.op_type.lower()
    stride, dilate, pad = stride or (1, 1), dilate or (1, 1), pad or (0, 0)
    if {len(kernel), len(stride), len(dilate), len(pad)} != {2}:
        raise InputError("kernel, stride, dilate and pad must each be a height and a width")
    if len(others) != modulated + 2 - no_bias:
        raise InputError(f"it needs {modulated + 4 - no_bias} inputs, but has {len(others) + 2}")
    require_positive(stride=min(stride), num_group=num_group, num_deformable_group=num_deformable_group)
    weight, bias = others[modulated], None if no_bias else others[-1]
    require_shape(op, weight, "the weight", [num_filter, None, *kernel])
    require_shape(op, x, "data", [None, weight.dims[1] * num_group, None, None])
    sides = [
        (x.dims[2 + axis] + 2 * pad[axis] - dilate[axis] * (kernel[axis] - 1) - 1) // stride[axis] + 1
        for axis in range(2)
    ]
    taps = num_deformable_group * kernel[0] * kernel[1]
    require_shape(op, offsets, "the offsets", [x.dims[0], 2 * taps, *sides])
    if modulated:
        mask = others[0]
        require_shape(op, mask, "the mask", [x.dims[0], taps, *sides])
    else:
        offsets, mask = _hard_border(op, x, offsets, kernel, stride, dilate, pad)
    result = op.DeformConv(
        *(x, weight, offsets, bias, mask),
        kernel_shape=kernel,
        strides=stride,
        dilations=dilate,
        pads=pad * 2,
        group=num_group,
        offset_group=num_deformable_group,
    )
    return op.declare(result, [x.dims[0], num_filter, *sides])


def _hard_border(
    op: Builder,
    x: Value,
    offsets: Value,
    kernel: tuple[int, ...],
    stride: tuple[int, ...],
    dilate: tuple[int, ...],
    pad: tuple[int, ...],
) -> tuple[Value, Value]:
    """Offsets and a mask that give ONNX's DeformConv the border of MXNet's first, unmodulated, version.

    ONNX fades to zero over one pixel. MXNet reads zero before the first pixel, and repeats the last for one more.
    """
    batch, channels, height, width = offsets.dims
    taps = static(channels, "the number of offsets") // 2
    pairs = op.reshape(widened(op, offsets), [batch, taps, 2, height, width])
    require_table(taps)
    tap_positions = np.array(list(np.ndindex(*kernel))) * dilate - pad
    tap_positions = np.tile(tap_positions, (taps // len(tap_positions), 1))[..., None, None]
    rows_and_columns = op.Gather(_grid_cells(op, op.Gather(pairs, 0, axis=2)), [1, 0], axis=0)
    regular = rows_and_columns * np.reshape(stride, (2, 1, 1)) + tap_positions
    limits = op.reshape(op.tensor(x.dims[2:], pairs.dtype), [2, 1, 1])
    positions = pairs + regular
    inside = op.cast((positions >= 0) & (positions < limits), DataType.FLOAT)
    held = op.reshape(op.Min(pairs, limits - 1 - regular), [batch, 2 * taps, height, width])
    return op.cast(held, x.dtype), op.cast(op.ReduceMin(inside, [2], keepdims=0), x.dtype)
