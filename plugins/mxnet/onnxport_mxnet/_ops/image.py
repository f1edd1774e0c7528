"""Gluon's transforms of an image's layout and colours."""

from __future__ import annotations

import numpy as np
from onnx_ir import DataType

from onnxport import Builder, InputError, Value, translates
from onnxport.plugin import Operand, Step, static
from onnxport_mxnet._ops._checks import require_rank
from onnxport_mxnet._ops._tensors import is_mxnet_2, widened
from onnxport_mxnet._ops.image_resize import image_sides, uniform

_LUMA = np.array([0.299, 0.587, 0.114])
# The principal components of ImageNet's colours, as columns, each times its eigenvalue.
_LIGHTING = np.array([[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]])
_LIGHTING = _LIGHTING * [55.46, 4.794, 1.148]


@translates("_image_to_tensor", "_npx__image_to_tensor")
def to_tensor(op: Builder, x: Value) -> Value:
    image_sides(x)
    return op.cast(op.move_axis(x, -1, -3), DataType.FLOAT) / 255


@translates("_image_normalize", "_npx__image_normalize")
def normalize(
    op: Builder,
    x: Value,
    *,
    mean: tuple[float, ...] = (0.0, 0.0, 0.0, 0.0),
    std: tuple[float, ...] = (1.0, 1.0, 1.0, 1.0),
) -> Value:
    image_sides(x)
    result = widened(op, x)
    for op_type, numbers in (("Sub", mean), ("Div", std)):
        channels = 1 if len(set(numbers)) == 1 else static(x.dims[-3], "the number of channels")
        if len(numbers) < channels:
            raise InputError(f"the image has {channels} channels, but there are numbers for {len(numbers)}")
        result = op.emit(op_type, result, np.array(numbers[:channels], np.float32).reshape(-1, 1, 1))[0]
    return op.cast(result, x.dtype)


@translates("_image_flip_left_right", "_npx__image_flip_left_right")
def flip_left_right(op: Builder, x: Value) -> Value:
    return op.slice(x, 1, step=-1)


@translates("_image_flip_top_bottom", "_npx__image_flip_top_bottom")
def flip_top_bottom(op: Builder, x: Value) -> Value:
    return op.slice(x, 0, step=-1)


@translates(
    "_image_random_flip_left_right",
    "_npx__image_random_flip_left_right",
    "_image_random_flip_top_bottom",
    "_npx__image_random_flip_top_bottom",
)
def random_flip(op: Builder, x: Value, *, p: float = 0.5) -> Value:
    flipped = flip_left_right(op, x) if op.source.op_type.endswith("left_right") else flip_top_bottom(op, x)
    # MXNet 2 compares `p` with a normal draw, so it is not the probability that it is meant to be.
    threshold = p if is_mxnet_2(op) else 0
    return op.Where(op.RandomNormal(shape=[1]) > threshold, x, flipped)


def _is_gray(op: Builder, x: Value) -> bool:
    require_rank(x, 3, "the image")
    if x.dims[2] != 1:
        op.require_equal(x.dims[2], 3, "the channels of a colour image and 3")
    return x.dims[2] == 1


def _pixels(op: Builder, x: Value) -> Value:
    return op.cast(x, DataType.FLOAT)


def _stored_like(op: Builder, pixels: Value, x: Value) -> Value:
    return op.cast(op.Clip(pixels, 0, 255) if x.dtype == DataType.UINT8 else pixels, x.dtype)


def _brightness(op: Builder, x: Value, factor: Value) -> Value:
    return _stored_like(op, _pixels(op, x) * factor, x)


def _contrast(op: Builder, x: Value, factor: Value) -> Value:
    pixels = _pixels(op, x)
    gray = op.ReduceMean(pixels if _is_gray(op, x) else op.MatMul(pixels, _LUMA), keepdims=0)
    return _stored_like(op, pixels * factor + (1 - factor) * gray, x)


def _saturation(op: Builder, x: Value, factor: Value) -> Value:
    if _is_gray(op, x):
        return x
    pixels = _pixels(op, x)
    gray = op.slice(pixels, 2, 2) * _LUMA[2]  # MXNet's sum over the channels keeps only its last term.
    return _stored_like(op, gray * (1 - factor) + pixels * factor, x)


def _hue(op: Builder, x: Value, turns: Value) -> Value:
    """Turning the hue keeps each pixel's largest and smallest channel."""
    if _is_gray(op, x):
        return x
    pixels = _pixels(op, x)
    red, green, blue = (op.slice(pixels, 2, channel, channel + 1) for channel in range(3))
    high = op.ReduceMax(pixels, [2])
    spread = high - op.ReduceMin(pixels, [2])
    from_green_or_blue = op.Where(op.Equal(high, green), blue - red + 2 * spread, red - green + 4 * spread)
    sixths = op.Where(op.Equal(high, red), green - blue, from_green_or_blue) / op.Where(spread > 0, spread, 1)
    phases = sixths + turns * 6 + np.array([5, 3, 1])
    phases = phases - op.Floor(phases / 6) * 6
    return _stored_like(op, high - spread * op.Clip(op.Min(phases, 4 - phases), 0, 1), x)


_ADJUSTMENTS = {"brightness": _brightness, "contrast": _contrast, "saturation": _saturation, "hue": _hue}


@translates(*(f"{prefix}_image_random_{kind}" for prefix in ("", "_npx_") for kind in _ADJUSTMENTS))
def random_adjustment(op: Builder, x: Value, *, min_factor: float, max_factor: float) -> Value:
    return _ADJUSTMENTS[op.source.op_type.rpartition("_")[2]](op, x, uniform(op, min_factor, max_factor))


@translates("_image_random_color_jitter", "_npx__image_random_color_jitter")
def color_jitter(op: Builder, x: Value, *, brightness: float, contrast: float, saturation: float, hue: float) -> Value:
    """Applies the adjustments in a random order."""
    limits = np.array([brightness, contrast, saturation, hue])
    if not any(limits > 0):
        return x
    # One node draws all, since ONNX Runtime's streams for neighbouring nodes are correlated.
    draws = op.RandomUniform(shape=[2, 4], low=-1.0, high=1.0)
    amounts = op.Gather(draws, 0) * limits + np.array([1, 1, 1, 0])
    steps = [(adjust, op.Gather(amounts, at)) for at, adjust in enumerate(_ADJUSTMENTS.values()) if limits[at] > 0]
    _, order = op.emit("TopK", op.slice(op.Gather(draws, 1), 0, 0, len(steps)), [len(steps)])

    def apply(image: list[Value], turn: list[Value]) -> Step:
        results = op.Concat(*(op.Unsqueeze(adjust(op, image[0], amount), [0]) for adjust, amount in steps), axis=0)
        return Step([op.Gather(results, turn[0], axis=0)])

    return op.scan(apply, [x], [order])[0]


def _lighting(op: Builder, x: Value, strengths: Operand) -> Value:
    if _is_gray(op, x):
        return x
    return _stored_like(op, _pixels(op, x) + op.MatMul(op.tensor(strengths, DataType.FLOAT), _LIGHTING.T), x)


@translates("_image_adjust_lighting", "_npx__image_adjust_lighting")
def adjust_lighting(op: Builder, x: Value, *, alpha: tuple[float, float, float]) -> Value:
    return _lighting(op, x, alpha)


@translates("_image_random_lighting", "_npx__image_random_lighting")
def random_lighting(op: Builder, x: Value, *, alpha_std: float = 0.05) -> Value:
    return _lighting(op, x, op.RandomNormal(shape=[3], scale=alpha_std))
