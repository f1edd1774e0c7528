"""`F.interpolate`: one Resize where that gives torch's pixels, and gathers along each axis elsewhere."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx_ir import DataType

from onnxport import Builder, UnsupportedError, Value, functions
from onnxport.plugin import Dim, ceil_divide, maximum
from onnxport_torch._ops.axes import with_size
from onnxport_torch._ops.promotion import compute_dtype, to_result
from onnxport_torch._ops.tables import rows

_RADIUS = {"linear": 1, "cubic": 2, "lanczos": 3}
# A float32 product of a side and a fraction with a numerator up to this is exact.
_EXACT_NUMERATOR = 256
# The side up to which a dynamic axis is checked for rounding that differs from torch's.
_LONGEST_SIDE = 4096
# torch has a kernel of its own for results whose sides add up to no more than this.
_SMALL_IMAGE = 128


@dataclass(frozen=True)
class _Axis:
    index: int
    old: Dim
    new: Dim
    scale: float | None
    """The user's scale, where it places the pixels otherwise than the sizes would."""

    def step(self, op: Builder, dtype: DataType, align_corners: bool = False) -> Value:
        """The distance between new pixels, in old ones."""
        if align_corners:
            return op.tensor(self.old - 1, dtype) * op.cast(op.tensor(self.new) > 1, dtype) / maximum(self.new - 1, 1)
        return op.tensor(1 / self.scale, dtype) if self.scale else op.tensor(self.old, dtype) / self.new

    @property
    def factor(self) -> float | None:
        """A constant for Resize's `scales` that gives this axis's size and positions at every size."""
        if self.scale is None:
            whole = self.new // self.old if self.old != 0 else None
            return whole if isinstance(whole, int) and whole * self.old == self.new else None
        may_keep_size = 1 < self.scale < 1.5
        return self.scale if self.new == _scaled_exactly(self.old, self.scale) and not may_keep_size else None


def _scaled_exactly(size: Dim, scale: float) -> Dim | None:
    numerator, denominator = float(scale).as_integer_ratio()
    return size * numerator // denominator if numerator <= _EXACT_NUMERATOR else None


def _scaled(op: Builder, size: Dim, scale: float) -> Dim:
    if isinstance(size, int):
        return int(size * scale)
    exact = _scaled_exactly(size, scale)
    return op.size_from(op.tensor(size, DataType.DOUBLE) * scale) if exact is None else exact


def _axes(op: Builder, x: Value, sizes: Sequence[Dim] | None, scales: Sequence[Any], aligned: bool) -> list[_Axis]:
    """`scales` is one list in the `vec` overloads, and one argument for each axis in the others."""
    if len(scales) == 1 and not isinstance(scales[0], int | float):
        scales = scales[0] or [None] * (x.rank - 2)
    if any(isinstance(scale, Value) for scale in scales):
        raise UnsupportedError("its scale_factor is only known at run time; pass size= instead")
    axes = []
    for index, (old, scale) in enumerate(zip(x.dims[2:], scales, strict=True), 2):
        new = _scaled(op, old, scale) if sizes is None else sizes[index - 2]
        numerator, denominator = float(scale or 0).as_integer_ratio()
        redundant = not scale or aligned or (numerator <= _EXACT_NUMERATOR and old * numerator == new * denominator)
        axes.append(_Axis(index, old, new, None if redundant else scale))
    return axes


def _resize(op: Builder, x: Value, axes: Sequence[_Axis], **attributes: Any) -> Value | None:
    dims, factors = [*x.dims[:2], *(axis.new for axis in axes)], [axis.factor for axis in axes]
    if None not in factors:
        return op.declare(op.Resize(x, None, np.array([1, 1, *factors], np.float32), **attributes), dims)
    return None if any(axis.scale for axis in axes) else op.Resize(x, None, None, dims, **attributes)


def _resize_picks_the_same(axis: _Axis, offset: float) -> bool:
    """torch multiplies by one rounded ratio and Resize divides by another, so they can land on different pixels."""
    if isinstance(axis.old, int) and isinstance(axis.new, int):
        old, new = axis.old, axis.new
    elif factor := axis.factor:
        old, new = _LONGEST_SIDE, int(_LONGEST_SIDE * factor)
    else:
        return False
    if axis.scale and (axis.factor is None or 2 < axis.scale < 2.5):
        return False
    places, step = np.arange(new) + offset, 1 / axis.scale if axis.scale else old / new
    rounded, shift = places * float(np.float32(step)), np.float32(offset)
    resized = places.astype(np.float32) / np.float32(axis.scale or new / old)
    ways = [places * step, rounded, (rounded - offset).astype(np.float32) + shift]
    return all(np.array_equal(np.floor(resized), np.floor(way.astype(np.float32))) for way in ways)


def _nearest_pixels(op: Builder, axis: _Axis, offset: float, dtype: DataType, small: Value | None) -> Value:
    """Rounds step by step as torch's kernels do. `small` says whether torch takes its kernel for small images."""
    exact = (op.arange(axis.new, DataType.DOUBLE) + offset) * op.cast(axis.step(op, dtype), DataType.DOUBLE)
    places = op.cast(op.cast(exact - offset, dtype) + offset if offset else exact, DataType.FLOAT)
    if small is not None:
        step = axis.step(op, DataType.FLOAT)
        if axis.scale and not offset:
            ignored = op.Equal(axis.new, axis.old) | op.Equal(axis.new, 2 * axis.old)
            step = op.Where(ignored, op.tensor(axis.old, step.dtype) / axis.new, step)
        places = op.Where(small, (op.arange(axis.new, step.dtype) + offset) * step, places)
    return op.Min(op.cast(places, DataType.INT64), axis.old - 1)


def _nearest(offset: float, op: Builder, x: Value, sizes: Sequence[Dim] | None, *scales: Any) -> Value:
    axes = _axes(op, x, sizes, scales, aligned=False)
    if all(_resize_picks_the_same(axis, offset) for axis in axes):
        coordinates, rounding = ("half_pixel", "round_prefer_ceil") if offset else ("asymmetric", "floor")
        if resized := _resize(op, x, axes, coordinate_transformation_mode=coordinates, nearest_mode=rounding):
            return resized
    dtype = DataType.DOUBLE if x.dtype == DataType.DOUBLE else DataType.FLOAT
    rounds_otherwise = offset or dtype == DataType.DOUBLE or any(axis.scale for axis in axes)
    small = op.tensor(axes[0].new + axes[1].new) <= _SMALL_IMAGE if len(axes) == 2 and rounds_otherwise else None
    for axis in reversed(axes):
        if axis.old != axis.new or axis.scale:
            x = op.Gather(x, _nearest_pixels(op, axis, offset, dtype, small), axis=axis.index)
    return x


def _kernel(op: Builder, mode: str, distance: Value, antialias: bool) -> Value:
    if mode == "linear":
        return op.Max(1 - distance, 0)
    if mode == "cubic":
        return op.Where(distance < 2, functions.cubic_weights(op, distance, -0.5 if antialias else -0.75), 0)
    angle = distance * math.pi
    lobes = op.Where(distance < 3, op.Sin(angle) * op.Sin(angle / 3) * 3 / (angle * angle), 0)
    return op.Where(op.Equal(distance, 0), 1, lobes)


def _taps(op: Builder, axis: _Axis, mode: str, dtype: DataType, aligned: bool) -> tuple[Value, Value]:
    """[new pixel, tap]: the old pixels that are read, and their weights."""
    step, places = axis.step(op, dtype, aligned), op.Unsqueeze(op.arange(axis.new, dtype), [1])
    if axis.scale and mode == "linear":
        step = op.Where(op.Equal(op.tensor(axis.new), axis.old), 1, step)
    centres = places * step if aligned else (places + 0.5) * step - 0.5
    centres = op.Max(centres, 0) if mode == "linear" else centres
    pixels = op.Floor(centres) + np.arange(1 - _RADIUS[mode], 1 + _RADIUS[mode])
    return op.Min(op.Max(pixels, 0), axis.old - 1), _kernel(op, mode, op.Abs(pixels - centres), antialias=False)


def _antialias_taps(op: Builder, axis: _Axis, mode: str, dtype: DataType, aligned: bool) -> tuple[Value, Value]:
    """Like `_taps`, with a kernel that widens as the image shrinks and is cut off at the border."""
    step = axis.step(op, dtype, aligned)
    if axis.scale:
        step = op.Where(op.Equal(op.tensor(axis.new), axis.old), 1, step)
    longest_step = math.ceil(1 / axis.scale) if axis.scale else ceil_divide(axis.old, maximum(axis.new - aligned, 1))
    stretch, centres = op.Max(step, 1), (op.Unsqueeze(op.arange(axis.new, dtype), [1]) + 0.5) * step
    first = op.Max(op.Floor(centres - stretch * _RADIUS[mode] + 0.5), 0)
    last = op.Min(op.Floor(centres + stretch * _RADIUS[mode] + 0.5), axis.old) - 1
    pixels = first + op.arange(2 * _RADIUS[mode] * longest_step + 1, dtype)
    weights = op.Where(pixels > last, 0, _kernel(op, mode, op.Abs(pixels - centres + 0.5) / stretch, antialias=True))
    total = op.ReduceSum(weights, [1])
    return op.Min(pixels, last), weights / op.Where(op.Equal(total, 0), 1, total)


def _blend(op: Builder, x: Value, axis: int, pixels: Value, weights: Value) -> Value:
    gathered = op.Gather(x, op.cast(pixels, DataType.INT64), axis=axis)
    weights = op.reshape(weights, [*weights.dims, *[1] * (x.rank - axis - 1)])
    return op.ReduceSum(gathered * weights, [axis + 1], keepdims=0)


def _blend_bytes(op: Builder, x: Value, axis: _Axis, pixels: Value, weights: Value) -> Value:
    """torch blends uint8 pixels with 16-bit fixed-point weights, and rounds after each axis."""
    hits = op.cast(op.Equal(op.Unsqueeze(pixels, [2]), op.arange(axis.old, pixels.dtype)), weights.dtype)
    matrix = op.Squeeze(op.MatMul(op.Unsqueeze(weights, [1]), hits), [1])
    units = op.tensor(2.0 ** np.arange(23))
    unit = op.ReduceMax(op.Where(op.ReduceMax(matrix, keepdims=0) * units + 0.5 < 2**15, units, 1), keepdims=0)
    matrix = functions.round_half_away(op, matrix * unit) / unit
    blended = op.MatMul(matrix, x) if axis.index == 2 else op.MatMul(x, op.Transpose(matrix))
    return op.Clip(op.Floor(blended + 0.5), 0, 255)


def _smooth(
    kind: tuple[str, bool], op: Builder, x: Value, sizes: Sequence[Dim] | None, aligned: bool, *scales: Any
) -> Value:
    (mode, antialias), axes = kind, _axes(op, x, sizes, scales, aligned)
    is_bytes = not x.dtype.is_floating_point()
    if is_bytes and (x.dtype != DataType.UINT8 or x.rank != 4):
        raise UnsupportedError(f"torch does not interpolate {x.dtype} in this mode")
    if not antialias and not is_bytes:
        coordinates = "align_corners" if aligned else "half_pixel"
        if resized := _resize(op, x, axes, mode=mode, coordinate_transformation_mode=coordinates):
            return resized
    x = op.cast(x, DataType.DOUBLE if is_bytes else compute_dtype(x.dtype))
    for axis in reversed(axes):
        if axis.old == axis.new and (not axis.scale or is_bytes):
            continue
        pixels, weights = (_antialias_taps if antialias else _taps)(op, axis, mode, x.dtype, aligned)
        blended = _blend_bytes(op, x, axis, pixels, weights) if is_bytes else _blend(op, x, axis.index, pixels, weights)
        x = op.declare(blended, with_size(x.dims, axis.index, axis.new))
    return to_result(op, x)


INTERPOLATIONS = [
    rows(_nearest, {f"upsample_nearest{count}d": 0.0 for count in (1, 2, 3)}),
    rows(_nearest, {f"_upsample_nearest_exact{count}d": 0.5 for count in (1, 2, 3)}),
    rows(
        _smooth,
        {
            "upsample_linear1d upsample_bilinear2d upsample_trilinear3d": ("linear", False),
            "upsample_bicubic2d": ("cubic", False),
            "_upsample_bilinear2d_aa": ("linear", True),
            "_upsample_bicubic2d_aa": ("cubic", True),
            "_upsample_lanczos2d_aa": ("lanczos", True),
        },
    ),
]
