"""Ops that pool each region of interest to a fixed size.

Pairs of coordinates are (x, y) throughout, as in MXNet's regions.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Annotated

import numpy as np
from onnx_ir import DataType

from onnxport import Builder, Value, functions, translates
from onnxport.plugin import Array, Dim, Operand, Step, static
from onnxport_mxnet._ops._checks import require_positive, require_rank, require_shape
from onnxport_mxnet._ops._geometry import halves
from onnxport_mxnet._ops._tensors import widened
from onnxport_mxnet._symbols.attributes import AtMost
from onnxport_mxnet._symbols.limits import MAX_COUNT

_Bins = Annotated[tuple[int, int], AtMost(MAX_COUNT)]
_Side = Annotated[int, AtMost(math.isqrt(MAX_COUNT))]

# A region this far outside the map reads nothing, and so gives zeros.
_OUTSIDE = np.array([-16.0, -16.0, -8.0, -8.0])
# From this opset on, ONNX Runtime has no MaxRoiPool.
_OPSET_WITHOUT_MAX_ROI_POOL = 22


def _images_and_boxes(op: Builder, x: Value, regions: Value, numbers: int = 4) -> tuple[Value, Value]:
    """Each region's position in the batch, and its other numbers."""
    require_rank(x, 4, "data")
    require_shape(op, regions, "rois", [None, numbers + 1])
    return op.cast(op.Gather(regions, 0, axis=1), DataType.INT64), widened(op, op.slice(regions, 1, 1))


def _map_size(op: Builder, x: Value, dtype: DataType) -> Value:
    return op.tensor([x.dims[3], x.dims[2]], dtype)


def _bins(pooled_size: Sequence[int]) -> Array:
    """The (column, row) of each bin, in the shape [rows, columns, 2]."""
    require_positive(pooled_size=min(pooled_size))
    return np.moveaxis(np.indices(pooled_size)[::-1], 0, -1)


def _per_region(op: Builder, pool: Callable[..., Value], inputs: Sequence[Value], dims: Sequence[Dim]) -> Value:
    """Stacks what `pool` gives for one row of each input, so that time and memory follow each region's own size."""

    def body(index: Value, _: list[Value]) -> Step:
        return Step([], [op.declare(pool(*(op.Gather(rows, index, axis=0) for rows in inputs)), dims)])

    count = inputs[0].dims[0]
    return op.Reshape(op.loop(body, [], count=count)[0], [count, *dims], allowzero=1)


class _Planes:
    """A map whose channels are `outputs * groups`, from which each bin reads the outputs of its own group."""

    def __init__(self, op: Builder, x: Value, outputs: Dim, groups: int) -> None:
        self.op, self.groups = op, groups
        batch, _, self.height, self.width = x.dims
        self.size = _map_size(op, x, x.dtype)
        if x.dims[1] != outputs * groups:
            op.require_at_least(x.dims[1], outputs * groups, "the number of channels")
            x = op.slice(x, 1, 0, outputs * groups)
        pixels = groups * self.height * self.width
        channels_last = op.transpose(op.reshape(x, [batch, outputs, pixels]), [0, 2, 1])
        self.table = op.reshape(channels_last, [batch * pixels, outputs])

    def read(self, image: Value, group: Operand, column: Value, row: Value) -> Value:
        """The outputs at whole positions. Arguments broadcast, and end in an axis of size 1 that the outputs fill."""
        column, row = self.op.cast(column, DataType.INT64), self.op.cast(row, DataType.INT64)
        index = ((image * self.groups + group) * self.height + row) * self.width + column
        return self.op.Gather(self.table, self.op.Squeeze(index, [-1]), axis=0)

    def interpolate(self, image: Value, group: Operand, points: Value, margin: float) -> tuple[Value, Value]:
        """Values at `points`, and which are inside. Up to `margin` past the outer pixels, those pixels are read."""
        op, last = self.op, self.size - 1
        inside_x, inside_y = _x_and_y(op, (points >= -margin) & (points <= last + margin))
        inside = inside_x & inside_y
        points = op.Where(inside, op.Min(op.Relu(points), last), 0)
        low = op.Floor(points)
        (left, top), (right, bottom) = _x_and_y(op, low), _x_and_y(op, op.Ceil(points))
        across, down = _x_and_y(op, points - low)
        counted = op.cast(inside, points.dtype)
        terms = [
            self.read(image, group, column, row) * (column_share * row_share * counted)
            for row, row_share in ((top, 1 - down), (bottom, down))
            for column, column_share in ((left, 1 - across), (right, across))
        ]
        return op.Sum(*terms), counted


def _x_and_y(op: Builder, pairs: Value) -> tuple[Value, Value]:
    return op.slice(pairs, -1, 0, 1), op.slice(pairs, -1, 1, 2)


def _groups(pooled_size: int, group_size: int) -> Array:
    """The group of channels that each bin reads, in the shape [rows, columns, 1]."""
    groups: Array = _bins([pooled_size] * 2) * group_size // pooled_size @ np.array([[1], [group_size]])
    return groups


@translates("ROIPooling", "_npx_roi_pooling")
def roi_pooling(op: Builder, x: Value, regions: Value, *, pooled_size: _Bins, spatial_scale: float) -> Value:
    require_positive(pooled_size=min(pooled_size), spatial_scale=spatial_scale)
    images, boxes = _images_and_boxes(op, x, regions)
    known = (images >= 0) & (images < x.dims[0])
    images = op.Where(known, images, 0)
    boxes = op.Where(op.Unsqueeze(known, [1]), boxes, _OUTSIDE / spatial_scale)
    dims = [x.dims[1], *pooled_size]
    if x.dtype == DataType.FLOAT and op.opset < _OPSET_WITHOUT_MAX_ROI_POOL:
        regions = op.Concat(op.Unsqueeze(op.cast(images, x.dtype), [1]), boxes, axis=1)
        pooled = op.MaxRoiPool(x, regions, pooled_shape=pooled_size, spatial_scale=spatial_scale)
        return op.declare(pooled, [regions.dims[0], *dims])

    def as_stored(value: Value) -> Value:
        """Rounds as MXNet's arithmetic in the map's dtype does, which decides where bins end."""
        return widened(op, op.cast(value, x.dtype))

    low, high = halves(op, functions.round_half_away(op, boxes * np.float32(spatial_scale)))
    bin_sizes = as_stored(op.Max(high - low + 1, 1) / np.array(pooled_size[::-1]))
    bounds = []
    for axis, count in zip((2, 3), pooled_size, strict=True):
        start, bin_size = (op.slice(pairs, 1, 3 - axis, 4 - axis) for pairs in (low, bin_sizes))
        edges = as_stored(np.arange(count + 1) * bin_size)
        for edge in (op.Floor(op.slice(edges, 1, 0, -1)), op.Ceil(op.slice(edges, 1, 1))):
            bounds.append(op.cast(op.Clip(edge + start, 0, x.dims[axis]), DataType.INT64))

    def pool(image: Value, tops: Value, bottoms: Value, lefts: Value, rights: Value) -> Value:
        pooled = op.Gather(x, image, axis=0)
        for axis, starts, ends in ((1, tops, bottoms), (2, lefts, rights)):
            # A bin that is shorter than the longest reads its last pixel again.
            longest = op.Max(op.ReduceMax(ends - starts, keepdims=0), 1)
            pixels = op.Min(op.Unsqueeze(starts, [1]) + op.Range(0, longest, 1), op.Unsqueeze(op.Max(ends, 1) - 1, [1]))
            pooled = op.ReduceMax(op.Gather(pooled, pixels, axis=axis), [axis + 1], keepdims=0)
        return op.Where(op.Unsqueeze(bottoms > tops, [1]) & (rights > lefts), pooled, 0)

    return _per_region(op, pool, [images, *bounds], dims)


def _average_of_samples(
    op: Builder,
    planes: _Planes,
    group: Operand,
    pooled_size: tuple[int, int],
    samples_per_side: int,
    regions: Sequence[Value],
    place: Callable[..., Value],
) -> Value:
    """Averages a grid of points in each bin. `regions` lists images, sizes, and the further arguments of `place`.

    `place` moves points that are measured from the region's corner onto the map.
    """
    bins = _bins(pooled_size)

    def pool(image: Value, size: Value, *placement: Value) -> Value:
        bin_size = size / np.array(pooled_size[::-1])
        counts = op.tensor([samples_per_side] * 2, size.dtype) if samples_per_side > 0 else op.Ceil(bin_size)
        counts = op.Max(counts, 1)
        across, down = (op.Gather(op.cast(counts, DataType.INT64), axis) for axis in range(2))
        numbers = op.Unsqueeze(op.Range(0, across * down, 1), [1, 2, 3])
        samples = op.cast(op.Concat(op.Mod(numbers, across), numbers / across, axis=3), size.dtype)
        points = place(bins * bin_size + (samples + 0.5) * bin_size / counts, *placement)
        return op.transpose(op.ReduceMean(planes.interpolate(image, group, points, 1)[0], [0], keepdims=0), [2, 0, 1])

    return _per_region(op, pool, regions, [planes.table.dims[1], *pooled_size])


@translates("_contrib_ROIAlign")
def roi_align(
    op: Builder,
    x: Value,
    regions: Value,
    *,
    pooled_size: _Bins,
    spatial_scale: float,
    sample_ratio: int = -1,
    position_sensitive: bool = False,
    aligned: bool = False,
) -> Value:
    require_positive(pooled_size=min(pooled_size), spatial_scale=spatial_scale)
    images, boxes = _images_and_boxes(op, x, regions)
    op.expect_range(images, 0, x.dims[0] - 1)
    # A negative image marks a region as padding.
    boxes = op.Where(op.Unsqueeze(images < 0, [1]), _OUTSIDE / spatial_scale, boxes)
    images = op.Max(images, 0)
    if not position_sensitive:
        pooled = op.RoiAlign(
            *(widened(op, x), boxes, images),
            output_height=pooled_size[0],
            output_width=pooled_size[1],
            sampling_ratio=max(sample_ratio, 0),
            spatial_scale=spatial_scale,
            coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
        )
        return op.cast(op.declare(pooled, [regions.dims[0], x.dims[1], *pooled_size]), x.dtype)
    low, high = halves(op, boxes * np.float32(spatial_scale) - 0.5 * aligned)
    bin_count = pooled_size[0] * pooled_size[1]
    planes = _Planes(op, widened(op, x), x.dims[1] // bin_count, bin_count)
    placed = [images, high - low if aligned else op.Max(high - low, 1), low]
    group = np.arange(bin_count).reshape(*pooled_size, 1)
    return op.cast(_average_of_samples(op, planes, group, pooled_size, sample_ratio, placed, op.Add), x.dtype)


@translates("_contrib_RROIAlign")
def rotated_roi_align(
    op: Builder,
    x: Value,
    regions: Value,
    *,
    pooled_size: _Bins,
    spatial_scale: float,
    sampling_ratio: int = -1,
) -> Value:
    images, boxes = _images_and_boxes(op, x, regions, numbers=5)
    op.expect_range(images, 0, x.dims[0] - 1)
    centers, sizes = halves(op, boxes * np.float32(spatial_scale))
    sizes, angles = op.Max(sizes, 1), op.slice(boxes, 1, 4) * (np.pi / 180)

    def place(points: Value, size: Value, center: Value, cosine: Value, sines: Value) -> Value:
        points = points - size * 0.5
        return points * cosine + op.Gather(points, [1, 0], axis=-1) * sines + center

    planes = _Planes(op, widened(op, x), x.dims[1], 1)
    placed = [images, sizes, sizes, centers, op.Cos(angles), op.Sin(angles) * np.array([1, -1])]
    return op.cast(_average_of_samples(op, planes, 0, pooled_size, sampling_ratio, placed, place), x.dtype)


def _start_and_size(op: Builder, boxes: Value, spatial_scale: float, shift: float) -> tuple[Value, Value]:
    """For R-FCN's pooling, which rounds a region to pixels of the image and counts both ends."""
    low, high = halves(
        op, (functions.round_half_away(op, boxes) + np.array([0, 0, 1, 1])) * np.float32(spatial_scale) - shift
    )
    return low, op.Max(high - low, 0.1)


@translates("_contrib_PSROIPooling")
def position_sensitive_pooling(
    op: Builder,
    x: Value,
    regions: Value,
    *,
    spatial_scale: float,
    output_dim: int,
    pooled_size: _Side,
    group_size: int = 0,
) -> Value:
    group_size = group_size or pooled_size
    images, boxes = _images_and_boxes(op, x, regions)
    op.expect_range(images, 0, x.dims[0] - 1)
    start, size = (op.Unsqueeze(pairs, [1, 2]) for pairs in _start_and_size(op, boxes, spatial_scale, 0))
    bins, bin_size, limits = _bins([pooled_size] * 2), size / pooled_size, _map_size(op, x, boxes.dtype)
    low = op.Min(op.Relu(op.Floor(bins * bin_size + start)), limits)
    high = op.Min(op.Relu(op.Ceil((bins + 1) * bin_size + start)), limits)

    # Four reads of running sums give any bin's sum. Float32 would lose a small bin in the difference of large sums.
    sums = op.Pad(op.CumSum(op.CumSum(op.cast(x, DataType.DOUBLE), 2), 3), [0, 0, 1, 1, 0, 0, 0, 0])
    planes = _Planes(op, sums, output_dim, group_size**2)
    images, group = op.Unsqueeze(images, [1, 2, 3]), _groups(pooled_size, group_size)
    (left, top), (right, bottom) = _x_and_y(op, low), _x_and_y(op, high)
    above, through = (
        planes.read(images, group, right, row) - planes.read(images, group, left, row) for row in (top, bottom)
    )
    area = op.Max((right - left) * (bottom - top), 1)
    return op.transpose(op.cast(op.cast(through - above, area.dtype) / area, x.dtype), [0, 3, 1, 2])


@translates("_contrib_DeformablePSROIPooling")
def deformable_position_sensitive_pooling(
    op: Builder,
    x: Value,
    regions: Value,
    shifts: Value | None = None,
    *,
    spatial_scale: float,
    output_dim: int,
    group_size: int,
    pooled_size: _Side,
    part_size: int = 0,
    sample_per_part: _Side = 1,
    trans_std: float = 0.0,
    no_trans: bool = False,
) -> Value:
    require_positive(group_size=group_size, sample_per_part=sample_per_part)
    part_size = part_size or pooled_size
    images, boxes = _images_and_boxes(op, x, regions)
    op.expect_range(images, 0, x.dims[0] - 1)
    count, bins = regions.dims[0], _bins([pooled_size] * 2)
    start, size = _start_and_size(op, boxes, spatial_scale, 0.5)
    bin_size = size / pooled_size
    # The axes are region, class, row, column and coordinate. Each class of outputs has shifts of its own.
    corners, classes = bins * op.Unsqueeze(bin_size, [1, 2, 3]) + op.Unsqueeze(start, [1, 2, 3]), 1
    if shifts is not None and not no_trans:
        require_shape(op, shifts, "trans", [count, None, part_size, part_size])
        classes = static(shifts.dims[1], "the number of channels of trans") // 2
        require_positive(classes=classes)
        op.require_equal(output_dim % classes, 0, "the remainder of output_dim over the classes of trans, and zero,")
        ordinal = np.arange(pooled_size).astype(boxes.dtype.numpy())
        parts = (ordinal / ordinal.dtype.type(pooled_size) * ordinal.dtype.type(part_size)).astype(np.int64)
        shifts = op.transpose(op.reshape(shifts, [count, classes, 2, part_size, part_size]), [0, 1, 3, 4, 2])
        shifts = widened(op, op.Gather(op.Gather(shifts, parts, axis=2), parts, axis=3))
        corners = corners + shifts * np.float32(trans_std) * op.Unsqueeze(size, [1, 2, 3])

    batch, _, height, width = x.dims
    channels = output_dim * group_size**2
    op.require_at_least(x.dims[1], channels, "the number of channels")
    per_class = op.reshape(op.slice(x, 1, 0, channels), [batch * classes, channels // classes, height, width])
    planes = _Planes(op, widened(op, per_class), output_dim // classes, group_size**2)
    samples = _bins([sample_per_part] * 2).reshape(-1, 1, 1, 1, 2)

    def pool(image: Value, bin_corners: Value, step: Value) -> Value:
        image = image * classes + np.arange(classes).reshape(-1, 1, 1, 1)
        values, counted = planes.interpolate(image, _groups(pooled_size, group_size), bin_corners + samples * step, 0.5)
        means = op.ReduceSum(values, [0], keepdims=0) / op.Max(op.ReduceSum(counted, [0], keepdims=0), 1)
        return op.reshape(op.transpose(means, [0, 3, 1, 2]), dims)

    dims = [output_dim, pooled_size, pooled_size]
    return op.cast(_per_region(op, pool, [images, corners, bin_size / sample_per_part], dims), x.dtype)
