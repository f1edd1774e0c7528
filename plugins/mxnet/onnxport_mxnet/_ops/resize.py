"""Ops that change the size of an image: upsampling, resizing, cropping and padding."""

from __future__ import annotations

import functools
import operator
from typing import Literal

import numpy as np
from onnx_ir import DataType

from onnxport import Builder, InputError, Value, translates
from onnxport.plugin import Dim
from onnxport_mxnet._ops._checks import require_positive, require_rank
from onnxport_mxnet._ops.convolution import deconvolution
from onnxport_mxnet._symbols.attributes import Count, Length

# A float32 product of an image's side and a fraction with a numerator up to this is exact.
_EXACT_NUMERATOR = 256


def _sides(op: Builder, image: Value) -> tuple[Dim, ...]:
    require_rank(image, 4, "an image")
    return image.dims[2:]


def _repeat_pixels(op: Builder, x: Value, height: Dim, width: Dim) -> Value:
    factor = height // _sides(op, x)[0]
    for side, target in zip(x.dims[2:], (height, width), strict=True):
        op.require_equal(side * factor, target, "the sides of the upsampled inputs")
    if factor == 1:
        return x
    resize = functools.partial(op.Resize, coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    if isinstance(factor, int):
        return resize(x, None, np.array([1, 1, factor, factor], np.float32))
    return resize(x, None, None, [height, width], axes=[2, 3])


@translates("UpSampling", ignores=["num_args", "workspace"])
def upsampling(
    op: Builder,
    *inputs: Value,
    scale: Count,
    sample_type: Literal["nearest", "bilinear"],
    num_filter: int = 0,
    multi_input_mode: Literal["concat", "sum"] = "concat",
) -> Value:
    require_positive(scale=scale)
    height, width = (side * scale for side in _sides(op, inputs[0]))
    if sample_type == "bilinear":
        # It is bilinear only while the weight keeps its initial value.
        op.require_equal(len(inputs), 2, "the number of inputs and 2")
        kernel, stride, pad = ((side, side) for side in (2 * scale - scale % 2, scale, scale // 2))
        return deconvolution(
            op, *inputs, kernel=kernel, stride=stride, pad=pad, num_filter=num_filter, num_group=num_filter
        )
    images = [_repeat_pixels(op, x, height, width) for x in inputs]
    if multi_input_mode == "sum" or len(images) == 1:
        return functools.reduce(operator.add, images)
    return op.Concat(*images, axis=1)


def _scaled(op: Builder, side: Dim, scale: float | None) -> Dim:
    """`side * scale`, in float32 and truncated, as MXNet computes it."""
    if scale is None:
        raise InputError("it needs both scale_height and scale_width")
    factor = np.float32(scale)
    if isinstance(side, int):
        return int(factor * np.float32(side))
    numerator, denominator = float(factor).as_integer_ratio()
    if numerator <= _EXACT_NUMERATOR:
        return side * numerator // denominator
    return op.size_from(op.tensor(side, DataType.FLOAT) * factor)


@translates("_contrib_BilinearResize2D")
def bilinear_resize(
    op: Builder,
    x: Value,
    like: Value | None = None,
    *,
    height: Length = 1,
    width: Length = 1,
    scale_height: float | None = None,
    scale_width: float | None = None,
    mode: Literal["size", "like", "odd_scale", "to_even_down", "to_even_up", "to_odd_down", "to_odd_up"] = "size",
    align_corners: bool = True,
) -> Value:
    def resized(side: Dim, size: int, scale: float | None) -> Dim:
        if mode == "size":
            return size if scale_height is None else _scaled(op, side, scale)
        if mode == "odd_scale":
            return _scaled(op, side // 2 * 2, scale) + side % 2
        change = side % 2 if "even" in mode else 1 - side % 2
        return side + change if mode.endswith("up") else side - change

    if mode != "like":
        sizes = tuple(map(resized, _sides(op, x), (height, width), (scale_height, scale_width)))
    elif like is None:
        raise InputError("mode='like' needs a second input")
    else:
        sizes = _sides(op, like)
    if sizes == _sides(op, x):
        return x
    for size in sizes:
        op.require_at_least(size, 1, "a side of the resized image")
    coordinates = "align_corners" if align_corners else "pytorch_half_pixel"
    return op.Resize(x, None, None, sizes, axes=[2, 3], mode="linear", coordinate_transformation_mode=coordinates)


@translates("Crop", ignores=["num_args"])
def crop(
    op: Builder,
    x: Value,
    like: Value | None = None,
    *,
    offset: tuple[int, int] = (0, 0),
    h_w: tuple[int, int] = (0, 0),
    center_crop: bool = False,
) -> Value:
    sizes = h_w if like is None else _sides(op, like)
    starts, ends = [], []
    for side, size, given in zip(_sides(op, x), sizes, offset, strict=True):
        op.require_at_least(side, size if center_crop else size + given, "a side of the image to crop")
        starts.append((side - size) // 2 if center_crop else given)
        ends.append(starts[-1] + size)
    return op.declare(op.Slice(x, starts, ends, [2, 3]), [*x.dims[:2], *sizes])


@translates("Pad", "pad", "_npx_pad")
def pad(
    op: Builder,
    x: Value,
    *,
    mode: Literal["constant", "edge", "reflect"],
    pad_width: tuple[int, ...],
    constant_value: float = 0,
) -> Value:
    op.require_equal(len(pad_width), 2 * x.rank, "the length of pad_width and twice the number of axes")
    before, after = pad_width[::2], pad_width[1::2]
    if mode == "reflect":
        for side, widest in zip(x.dims, map(max, before, after), strict=True):
            if widest:
                op.require_at_least(side, widest + 1, "a side that is padded by reflection")
    fill = op.tensor(constant_value, x.dtype) if mode == "constant" and constant_value else None
    return op.Pad(x, before + after, fill, mode=mode)
