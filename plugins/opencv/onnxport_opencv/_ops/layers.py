"""Convolutions, pools, resizing, normalisation and recurrent layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from onnxport import Builder, UnsupportedError, Value
from onnxport_opencv._rules import EVER, FIVE, OPS, Expand

# Up to this many steps, a recurrent layer is written out. Longer ones are left to OpenCV's own.
_MOST_STEPS = 32


def _are_constant(*values: Value | None) -> bool:
    return all(value is None or value.const_value is not None for value in values)


def _is_even(pads: Sequence[int]) -> bool:
    return pads[: len(pads) // 2] == pads[len(pads) // 2 :]


@OPS.add("Conv")
def _conv(
    op: Builder, node: ir.Node, x: Value, weight: Value, bias: Value | None = None, **window: Any
) -> Value | None:
    if not _are_constant(weight, bias):
        raise Expand
    if "kernel_shape" not in window:
        return op.Conv(x, weight, bias, kernel_shape=weight.dims[2:], **window)
    return None


@OPS.add("ConvTranspose")
def _conv_transpose(
    op: Builder, node: ir.Node, x: Value, weight: Value, bias: Value | None = None, **window: Any
) -> Value | None:
    is_plain = set(window.get("dilations", ())) <= {1} and _is_even(window.get("pads", ()))
    is_plain = is_plain and not any(window.get("output_padding", ())) and window.get("group", 1) == 1
    if x.rank != 4 or not is_plain or not _are_constant(weight, bias):
        raise Expand
    if "kernel_shape" not in window:
        return op.ConvTranspose(x, weight, bias, kernel_shape=weight.dims[2:], **window)
    return None


@OPS.add("AveragePool Conv MaxPool")
def _as_an_image(op: Builder, node: ir.Node, x: Value, *weights: Value | None, **window: Any) -> Value | None:
    """Along a single axis, it misreads the padding."""
    if x.rank != 3 or len(node.outputs) > 1:
        return None
    window |= {name: [1, *window[name]] for name in ("dilations", "kernel_shape", "strides") if name in window}
    if "pads" in window:
        window["pads"] = [0, window["pads"][0], 0, window["pads"][1]]
    images = [op.Unsqueeze(each, [2]) for each in (x, *weights[:1])]
    return op.Squeeze(op.emit(node.op_type, *images, *weights[1:], **window)[0], [2])


@OPS.add("GlobalAveragePool GlobalMaxPool")
def _global_pool(op: Builder, node: ir.Node, x: Value) -> None:
    if x.rank != 4:
        raise Expand


@OPS.add("AveragePool")
def _average_pool(op: Builder, node: ir.Node, x: Value, **window: Any) -> None:
    if (window.get("count_include_pad") and window.get("ceil_mode")) or window.get("auto_pad") == "SAME_LOWER":
        raise Expand


@OPS.add("MaxPool")
def _max_pool(op: Builder, node: ir.Node, x: Value, *, dilations: Sequence[int] = (), **window: Any) -> Value | None:
    """It ignores the dilation."""
    if set(dilations) <= {1} or len(node.outputs) > 1 or window.get("ceil_mode") or "auto_pad" in window:
        return None
    count, pads = len(dilations), window.get("pads", [0] * 2 * len(dilations))
    x = op.Pad(x, [0, 0, *pads[:count], 0, 0, *pads[count:]], x.dtype.min)
    settings = zip(window["kernel_shape"], window.get("strides", [1] * count), dilations, strict=True)
    for axis, (kernel, stride, dilation) in enumerate(settings, 2):
        end = x.dims[axis] - (kernel - 1) * dilation
        x = op.Max(*(op.slice(x, axis, tap * dilation, end + tap * dilation, stride) for tap in range(kernel)))
    return x


@OPS.add("Resize")
def _resize(
    op: Builder,
    node: ir.Node,
    x: Value,
    roi: Value | None,
    scales: Value | None,
    sizes: Value | None = None,
    **how: Any,
) -> Value | None:
    """It is sure of images that grow by whole factors."""
    factors = None if scales is None or scales.array is None else scales.array.tolist()
    grows = x.rank == 4 and factors and factors[:2] == [1, 1] and all(each % 1 == 0 for each in factors)
    mode, coordinates = how.get("mode", "nearest"), how.get("coordinate_transformation_mode", "half_pixel")
    if mode == "nearest":
        is_known = (coordinates, how.get("nearest_mode")) == ("asymmetric", "floor")
    else:
        is_known = mode == "linear" and coordinates == "half_pixel"
    if not (grows and is_known):
        raise Expand
    if not how.keys() >= {"mode", "coordinate_transformation_mode"}:  # It has other defaults.
        return op.Resize(x, roi, scales, **{**how, "mode": mode, "coordinate_transformation_mode": coordinates})
    return None


@OPS.add("Resize", since=FIVE, below=EVER)
def _with_its_mode(op: Builder, node: ir.Node, *inputs: Value | None, **how: Any) -> Value | None:
    """It has no defaults."""
    usual = {"mode": "nearest", "coordinate_transformation_mode": "half_pixel"}
    return None if how.keys() >= usual.keys() else op.Resize(*inputs, **usual | how)


@OPS.add("BatchNormalization")
def _batch_normalisation(
    op: Builder, node: ir.Node, x: Value, *statistics: Value, epsilon: float = 1e-5, **_: Any
) -> Value | None:
    if _are_constant(*statistics):
        return None
    scale, shift, mean, variance = (op.reshape(each, [-1, *[1] * (x.rank - 2)]) for each in statistics)
    return (x - mean) * (scale / op.Sqrt(variance + epsilon)) + shift


@OPS.add("LSTM GRU")
def _recurrent(op: Builder, node: ir.Node, x: Value, *inputs: Value | None, **attributes: Any) -> None:
    if isinstance(x.dims[0], int) and x.dims[0] <= _MOST_STEPS and isinstance(x.dims[1], int):
        raise Expand


@OPS.add("RoiAlign", since=FIVE, below=EVER)
def _adaptive_regions(op: Builder, node: ir.Node, *inputs: Value, sampling_ratio: int = 0, **how: Any) -> None:
    if sampling_ratio <= 0 and how.get("coordinate_transformation_mode") != "output_half_pixel":
        raise UnsupportedError("it gets aligned regions wrong without a sampling ratio")


@OPS.add("InstanceNormalization LpPool RNN RoiAlign")
@OPS.add("GlobalLpPool MaxUnpool", below=EVER)
def _expanded(op: Builder, node: ir.Node, *inputs: Value | None, **attributes: Any) -> None:
    raise Expand
