"""Cropping and resizing of images in the layout [batch,] height, width, channels. MXNet resizes with OpenCV."""

from __future__ import annotations

from typing import Literal

import numpy as np
from onnx_ir import DataType

from onnxport import Builder, InputError, Value, translates
from onnxport.plugin import Dim, ceil_divide, minimum, refuses
from onnxport_mxnet._ops._checks import require_positive
from onnxport_mxnet._ops._tensors import widened

Interpolation = Literal[0, 1, 2, 3, 4]
_NEAREST, _LINEAR, _CUBIC, _AREA, _LANCZOS = range(5)
_FIXED_POINT_ONE = 2048

RANDOM_RESIZED_CROP = refuses(
    "_image_random_resized_crop",
    "_npx__image_random_resized_crop",
    reason="it augments training images by trial and error; export the transforms that are used for evaluation",
)


def image_sides(x: Value) -> tuple[Dim, Dim]:
    if x.rank not in (3, 4):
        raise InputError(f"an image or a batch of images has 3 or 4 axes, but the input has the shape {x.shape}")
    return x.dims[-3], x.dims[-2]


class _Axis:
    """Where each new pixel along one axis lies among the old ones. OpenCV works this out in float64."""

    def __init__(self, op: Builder, x: Value, axis: int, new: Dim) -> None:
        self.op, self.axis, self.old, self.new = op, x.axis(axis), x.dims[axis], new
        self.growth = op.tensor(new, DataType.DOUBLE) / op.tensor(self.old, DataType.DOUBLE)
        self.step = 1 / self.growth
        self.pixels = op.Unsqueeze(op.arange(new, DataType.DOUBLE), [1])

    def centers(self) -> Value:
        return self.op.cast((self.pixels + 0.5) * self.step - 0.5, DataType.FLOAT)

    def read(self, x: Value, positions: Value) -> Value:
        """The old pixels at `positions` [new, taps], with the taps on a new axis after this one."""
        clamped = self.op.Clip(self.op.cast(positions, DataType.INT64), 0, self.old - 1)
        return self.op.Gather(x, clamped, axis=self.axis)

    def weighted(self, x: Value, positions: Value, weights: Value) -> Value:
        weights = self.op.Unsqueeze(self.op.cast(weights, x.dtype), list(range(2, x.rank - self.axis + 1)))
        return self.read(x, positions) * weights

    def total(self, taps: Value) -> Value:
        return self.op.ReduceSum(taps, [self.axis + 1], keepdims=0)


def _linear_bytes(op: Builder, x: Value, rows: _Axis, columns: _Axis) -> Value:
    """Bilinear interpolation in OpenCV's fixed-point arithmetic, since bytes show every difference in rounding."""

    def taps(x: Value, axis: _Axis, centers: Value) -> Value:
        first = op.Floor(centers)
        weights = op.Round(op.Concat(1 - (centers - first), centers - first, axis=1) * _FIXED_POINT_ONE)
        return axis.weighted(x, first + np.arange(2), weights)

    across = columns.total(taps(op.cast(x, DataType.INT32), columns, op.Clip(columns.centers(), 0, columns.old - 1)))
    return op.cast((rows.total(taps(across / 2**4, rows, rows.centers()) / 2**16) + 2) / 4, DataType.UINT8)


def _area_taps(op: Builder, axis: _Axis, shrinks: Value) -> tuple[Value, Value]:
    """Averages what each new pixel covers, unless a side grows. Then both sides blend two pixels."""
    start = axis.pixels * axis.step
    first, taps = op.Floor(start), op.arange(ceil_divide(axis.old, axis.new) + 1, DataType.DOUBLE)
    covered = op.Max(op.Min(first + taps + 1, start + axis.step) - op.Max(first + taps, start), 0) / axis.step
    beyond = op.Max(axis.pixels + 1 - (first + 1) * axis.growth, 0)
    blended = op.Max(1 - op.Abs(taps - (beyond - op.Floor(beyond))), 0)
    return first + taps, op.Where(shrinks, covered, blended)


def _cubic_taps(op: Builder, axis: _Axis) -> tuple[Value, Value]:
    """ONNX's Resize has this filter too, but ONNX Runtime fails on it between two transpositions."""
    centers = axis.centers()
    positions = op.Floor(centers) + np.arange(-1, 3)
    gap = op.Abs(positions - centers)
    return positions, op.Where(gap < 1, (1.25 * gap - 2.25) * gap * gap + 1, -0.75 * (gap - 1) * (gap - 2) * (gap - 2))


def _lanczos_taps(op: Builder, axis: _Axis) -> tuple[Value, Value]:
    centers = axis.centers()
    positions = op.Floor(centers) + np.arange(-3, 5)
    angles = op.Max(op.Abs(positions - centers), 1e-6) * np.pi
    weights = op.Sin(angles) * op.Sin(angles / 4) / (angles * angles)
    return positions, weights / op.ReduceSum(weights, [1])


def _resized(op: Builder, x: Value, height: Dim, width: Dim, interp: Interpolation) -> Value:
    dims = [*x.dims[:-3], height, width, x.dims[-1]]
    if tuple(dims) == x.dims:
        return x
    rows, columns = _Axis(op, x, -3, height), _Axis(op, x, -2, width)
    if interp == _NEAREST:
        for axis in (rows, columns):
            x = axis.read(x, op.Squeeze(axis.pixels * axis.step, [1]))
        return op.declare(x, dims)
    if interp == _LINEAR and x.dtype == DataType.UINT8:
        return op.declare(_linear_bytes(op, x, rows, columns), dims)

    result = widened(op, x)
    if interp == _LINEAR:
        planes = op.move_axis(result, -1, -3) if x.rank == 4 else op.Unsqueeze(op.move_axis(result, -1, 0), [0])
        planes = op.Resize(planes, None, None, [*planes.dims[:2], height, width], mode="linear")
        result = op.reshape(op.move_axis(planes, 1, -1), dims)
    else:
        shrinks = (rows.step >= 1) & (columns.step >= 1)
        taps = {_CUBIC: _cubic_taps, _LANCZOS: _lanczos_taps}.get(interp)
        for axis in (columns, rows):
            result = axis.total(axis.weighted(result, *(taps(op, axis) if taps else _area_taps(op, axis, shrinks))))
    if x.dtype == DataType.UINT8:
        op.note("With this interpolation, a resized byte may differ by 1 from OpenCV's.")
        result = op.Round(op.Clip(result, 0, 255))
    return op.declare(op.cast(result, x.dtype), dims)


@translates("_image_resize", "_npx__image_resize")
def resize_image(
    op: Builder, x: Value, *, size: tuple[int, ...] = (), keep_ratio: bool = False, interp: Interpolation = 1
) -> Value:
    height, width = image_sides(x)
    if len(size) not in (1, 2) or min(size) < 1:
        raise InputError(f"size must be one length, or a width and a height, but is {size}")
    if len(size) == 1 and keep_ratio:
        shorter = minimum(height, width)
        return _resized(op, x, height * size[0] // shorter, width * size[0] // shorter, interp)
    return _resized(op, x, size[-1], size[0], interp)


def _cropped(op: Builder, x: Value, top: Dim, left: Dim, height: Dim, width: Dim) -> Value:
    cut = op.Slice(x, [top, left], [top + height, left + width], [x.rank - 3, x.rank - 2])
    return op.declare(cut, [*x.dims[:-3], height, width, x.dims[-1]])


@translates("_image_crop", "_npx__image_crop")
def crop_image(op: Builder, image: Value, *, x: int, y: int, width: int, height: int) -> Value:
    require_positive(width=width, height=height)
    if min(x, y) < 0:
        raise InputError(f"x and y must not be negative, but are {x} and {y}")
    for side, end in zip(image_sides(image), (y + height, x + width), strict=True):
        op.require_at_least(side, end, "a side of the image, to hold the crop,")
    return _cropped(op, image, y, x, height, width)


def uniform(op: Builder, low: float, high: float) -> Value:
    """One random number, or a constant if there is no choice."""
    return op.tensor(float(low)) if low == high else op.RandomUniform(shape=[1], low=float(low), high=float(high))


@translates("_image_random_crop", "_npx__image_random_crop")
def random_crop(
    op: Builder,
    x: Value,
    *,
    width: int,
    height: int,
    xrange: tuple[float, float] = (0.0, 1.0),
    yrange: tuple[float, float] = (0.0, 1.0),
    interp: Interpolation = 1,
) -> Value:
    """Gluon's CenterCrop is this op with both ranges at a half. A crop that does not fit is shrunk, then resized."""
    require_positive(width=width, height=height)
    rows, columns = image_sides(x)
    cut_height = minimum(rows, height)
    cut_width = minimum(columns, width * cut_height // height)
    top, left = (
        op.size_from(uniform(op, *shares) * op.tensor(room, DataType.FLOAT))
        for room, shares in ((rows - cut_height, yrange), (columns - cut_width, xrange))
    )
    return _resized(op, _cropped(op, x, top, left, cut_height, cut_width), height, width, interp)
