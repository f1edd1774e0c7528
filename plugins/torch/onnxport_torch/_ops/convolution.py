"""Convolutions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx_ir import DataType

from onnxport import Builder, UnsupportedError, Value, translates
from onnxport_torch._ops.axes import per_axis
from onnxport_torch._ops.promotion import result_dtype, to_result


@translates("aten::convolution", "aten::_convolution")
def convolution(
    op: Builder,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Sequence[int],
    padding: Sequence[int] | str,
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
    *_backend_flags: bool,
) -> Value:
    count, batched = weight.rank - 2, x.rank == weight.rank
    kernel, dilations, strides = weight.dims[2:], per_axis(dilation, count), per_axis(stride, count)
    dtype = result_dtype(op) if result_dtype(op).is_floating_point() else DataType.DOUBLE
    x, extra = op.cast(x if batched else op.Unsqueeze(x, [0]), dtype), per_axis(output_padding, count)
    if isinstance(padding, str):
        totals = [(size - 1) * gap if padding == "same" else 0 for size, gap in zip(kernel, dilations, strict=True)]
        pads = [total // 2 for total in totals] + [total - total // 2 for total in totals]
    else:
        pads = [*per_axis(padding, count)] * 2
    if not all(isinstance(amount, int) for amount in pads):
        x, pads = op.Pad(x, [0, 0, *pads[:count], 0, 0, *pads[count:]]), [0] * len(pads)
    if transposed and any(amount >= step for amount, step in zip(extra, strides, strict=True)):
        # torch allows that up to the dilation, and ONNX Runtime does not. A zero more in the input adds a stride.
        zeros = [amount // step for amount, step in zip(extra, strides, strict=True)]
        x = op.Pad(x, [*[0] * (count + 4), *zeros])
        extra = [amount % step for amount, step in zip(extra, strides, strict=True)]
    (result,) = op.emit(
        "ConvTranspose" if transposed else "Conv",
        x,
        op.cast(weight, dtype),
        None if bias is None else op.cast(bias, dtype),
        kernel_shape=kernel if all(isinstance(size, int) for size in kernel) else None,
        strides=strides,
        pads=pads,
        dilations=dilations,
        group=groups,
        output_padding=extra if transposed else None,
    )
    return to_result(op, result if batched else op.Squeeze(result, [0]))


@translates("aten::conv1d", "aten::conv2d", "aten::conv3d")
def conv(
    op: Builder,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Sequence[int],
    padding: Sequence[int] | str,
    dilation: Sequence[int],
    groups: int,
) -> Value:
    return convolution(op, x, weight, bias, stride, padding, dilation, False, [0], groups)


@translates("aten::conv_transpose1d", "aten::conv_transpose2d", "aten::conv_transpose3d")
def conv_transpose(
    op: Builder,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Sequence[int],
    padding: Sequence[int],
    output_padding: Sequence[int],
    groups: int,
    dilation: Sequence[int],
) -> Value:
    return convolution(op, x, weight, bias, stride, padding, dilation, True, output_padding, groups)


@translates("aten::convolution_backward")
def input_gradient(
    op: Builder, gradient: Value, x: Value, weight: Value, _bias_sizes: object, *settings: Any
) -> list[Value | None]:
    """For a model that takes a gradient as it runs."""
    stride, padding, dilation, transposed, _, groups, wanted = settings
    if any(wanted[1:]):
        raise UnsupportedError("a model may take the gradient of a convolution's input, but not of its weights")
    if transposed:
        return [convolution(op, gradient, weight, None, stride, padding, dilation, False, [0], groups), None, None]
    count = x.rank - 2
    # Windows may stop short of the end, by less than a stride.
    extra = [step - 1 for step in per_axis(stride, count)]
    result = convolution(op, gradient, weight, None, stride, padding, dilation, True, extra, groups)
    return [op.declare(op.Slice(result, [0] * count, list(x.dims[2:]), list(range(2, x.rank))), x.dims), None, None]


@translates("aten::conv_tbc")
def conv_time_batch_channel(op: Builder, x: Value, weight: Value, bias: Value, padding: int = 0) -> Value:
    result = conv(op, op.transpose(x, [1, 2, 0]), op.transpose(weight, [2, 1, 0]), bias, [1], [padding], [1], 1)
    return op.transpose(result, [2, 0, 1])
