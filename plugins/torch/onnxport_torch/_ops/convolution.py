"""Convolutions."""

from __future__ import annotations

from collections.abc import Sequence

from onnxport import Builder, Value, translates
from onnxport.plugin import static
from onnxport_torch._ops.axes import per_axis
from onnxport_torch._ops.promotion import to_result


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
    if isinstance(padding, str):
        reach = ((size - 1) * gap * (padding == "same") for size, gap in zip(kernel, dilations, strict=True))
        totals = [static(total, "the kernel") for total in reach]
        pads = [total // 2 for total in totals] + [total - total // 2 for total in totals]
    else:
        pads = per_axis(padding, count) * 2
    x, extra = to_result(op, x if batched else op.Unsqueeze(x, [0])), per_axis(output_padding, count)
    if transposed and any(amount >= step for amount, step in zip(extra, strides, strict=True)):
        # torch allows that up to the dilation, and ONNX Runtime does not. A zero more in the input adds a stride.
        zeros = [amount // step for amount, step in zip(extra, strides, strict=True)]
        x = op.Pad(x, [*[0] * (count + 4), *zeros])
        extra = [amount % step for amount, step in zip(extra, strides, strict=True)]
    (result,) = op.emit(
        "ConvTranspose" if transposed else "Conv",
        x,
        to_result(op, weight),
        None if bias is None else to_result(op, bias),
        kernel_shape=kernel if all(isinstance(size, int) for size in kernel) else None,
        strides=strides,
        pads=pads,
        dilations=dilations,
        group=groups,
        output_padding=extra if transposed else None,
    )
    return result if batched else op.Squeeze(result, [0])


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


@translates("aten::conv_tbc")
def conv_time_batch_channel(op: Builder, x: Value, weight: Value, bias: Value, padding: int = 0) -> Value:
    result = conv(op, op.transpose(x, [1, 2, 0]), op.transpose(weight, [2, 1, 0]), bias, [1], [padding], [1], 1)
    return op.transpose(result, [2, 0, 1])
