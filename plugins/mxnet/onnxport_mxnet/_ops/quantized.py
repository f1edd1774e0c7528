"""The quantized layers that `quantize_model` and `quantize_net` put in a graph, apart from the fused ones."""

from __future__ import annotations

from typing import Literal

import numpy as np
from onnx_ir import DataType

from onnxport import Builder, UnsupportedError, Value, translates
from onnxport_mxnet._ops._checks import require_positive
from onnxport_mxnet._ops._levels import (
    LEVELS,
    ONE,
    Numbers,
    Quantized,
    calibrated,
    compute,
    from_levels,
    from_weight_levels,
    known,
    levels_per_unit,
    note_rounding,
    outputs,
    product_range,
    reach,
    to_levels,
    with_ranges,
)
from onnxport_mxnet._ops._tensors import along
from onnxport_mxnet._ops._windows import TUNING, Layout
from onnxport_mxnet._ops.convolution import convolution
from onnxport_mxnet._ops.dense import embedding, fully_connected
from onnxport_mxnet._ops.layout import transpose
from onnxport_mxnet._ops.pooling import pooling
from onnxport_mxnet._ops.reshape import extended_reshape, reshape
from onnxport_mxnet._symbols.attributes import Shape


def _weighted_inputs(op: Builder, inputs: tuple[Value, ...], no_bias: bool) -> list[Quantized]:
    """The data, the weight and any bias, from those tensors followed by their ranges."""
    note_rounding(op)
    return with_ranges(op, inputs, 3 - no_bias)


@translates("_contrib_quantized_conv", "_npx_quantized_conv", ignores=TUNING)
def quantized_convolution(
    op: Builder,
    *inputs: Value,
    kernel: tuple[int, ...],
    num_filter: int,
    stride: tuple[int, ...] = (),
    dilate: tuple[int, ...] = (),
    pad: tuple[int, ...] = (),
    num_group: int = 1,
    no_bias: bool = False,
    layout: Layout = None,
) -> list[Value]:
    x, weight, *bias = _weighted_inputs(op, inputs, no_bias)
    if x.levels.dtype != DataType.UINT8:
        raise UnsupportedError(
            "MXNet runs it on int8 data only on a GPU, whose kernels use other scales; "
            "quantize the model for the CPU, or export the float model"
        )
    # MXNet adds the bias without rescaling it, and works out the range as if the data were int8.
    sums = convolution(
        *(op, from_levels(op, x.levels), from_weight_levels(op, known(weight.levels), ONE)),
        *(op.cast(term.levels, DataType.FLOAT) for term in bias),
        kernel=kernel,
        num_filter=num_filter,
        stride=stride,
        dilate=dilate,
        pad=pad,
        num_group=num_group,
        layout=layout,
    )
    return outputs(op, to_levels(op, sums, DataType.INT32), product_range(op, x.bounds, weight.bounds, DataType.INT8))


@translates("_contrib_quantized_fully_connected", "_npx_quantized_fully_connected")
def quantized_fully_connected(
    op: Builder, *inputs: Value, num_hidden: int, no_bias: bool = False, flatten: bool = True
) -> list[Value]:
    x, weight, *bias = _weighted_inputs(op, inputs, no_bias)
    factors = from_levels(op, x.levels), from_weight_levels(op, known(weight.levels), ONE)
    sums = to_levels(op, fully_connected(op, *factors, num_hidden=num_hidden, flatten=flatten), DataType.INT32)
    for term in bias:
        factor = x.scale * weight.scale * reach(op, term.bounds) / LEVELS[DataType.INT8]
        sums += op.cast(from_levels(op, term.levels, factor), DataType.INT32)
    return outputs(op, sums, product_range(op, x.bounds, weight.bounds, x.levels.dtype))


@translates("_contrib_quantized_pooling", "_npx_quantized_pooling", ignores=["cudnn_off", "p_value"])
def quantized_pooling(
    op: Builder,
    x: Value,
    low: Value,
    high: Value,
    *,
    kernel: tuple[int, ...] = (),
    pool_type: Literal["max", "avg"] = "max",
    global_pool: bool = False,
    pooling_convention: Literal["valid", "full"] = "valid",
    stride: tuple[int, ...] = (),
    pad: tuple[int, ...] = (),
    count_include_pad: bool | None = None,
    layout: Layout = None,
    output_size: tuple[int, ...] | None = None,
) -> list[Value]:
    pooled = pooling(
        *(op, from_levels(op, x)),
        kernel=kernel,
        pool_type=pool_type,
        global_pool=global_pool,
        pooling_convention=pooling_convention,
        stride=stride,
        pad=pad,
        count_include_pad=count_include_pad,
        layout=layout,
        output_size=output_size,
    )
    return [to_levels(op, pooled, x.dtype), low, high]


@translates("_contrib_quantized_act", "_npx_quantized_act")
def quantized_activation(op: Builder, x: Value, low: Value, high: Value, *, act_type: Literal["relu"]) -> list[Value]:
    if x.dtype != DataType.INT8:
        raise UnsupportedError("MXNet mislabels its result as int8 when the input is uint8; leave this layer in float")
    return [op.Max(x, 0), low, high]


@translates("_contrib_quantized_flatten", "_npx_quantized_flatten")
def quantized_flatten(op: Builder, x: Value, low: Value, high: Value) -> list[Value]:
    return [op.Flatten(x), low, high]


@translates("_contrib_quantized_reshape", "quantized_reshape")
def quantized_reshape(
    op: Builder,
    x: Value,
    *bounds: Value,
    shape: Shape = (),
    reverse: bool = False,
    target_shape: Shape = (),
    keep_highest: bool = False,
) -> list[Value]:
    return [reshape(op, x, shape=shape, reverse=reverse, target_shape=target_shape, keep_highest=keep_highest), *bounds]


@translates("_npx_quantized_reshape")
def quantized_extended_reshape(
    op: Builder, x: Value, *bounds: Value, newshape: Shape, reverse: bool = False, order: Literal["C"] = "C"
) -> list[Value]:
    return [extended_reshape(op, x, newshape=newshape, reverse=reverse), *bounds]


@translates("_contrib_quantized_transpose", "quantized_transpose", "_npx_quantized_transpose")
def quantized_transpose(op: Builder, x: Value, *bounds: Value, axes: tuple[int, ...] | None = None) -> list[Value]:
    return [transpose(op, x, axes=axes), *bounds]


@translates("_contrib_quantized_embedding", "_npx_quantized_embedding", ignores=["dtype", "sparse_grad"])
def quantized_embedding(
    op: Builder, indices: Value, weight: Value, low: Value, high: Value, *, input_dim: int, output_dim: int
) -> list[Value]:
    return [embedding(op, indices, weight, input_dim=input_dim, output_dim=output_dim), low, high]


@translates("_contrib_quantized_concat")
def quantized_concat(op: Builder, *inputs: Value, num_args: int, dim: int | None = 1) -> list[Value]:
    require_positive(num_args=num_args)
    parts = with_ranges(op, inputs, num_args)
    dtype = DataType.INT8 if any(part.levels.dtype == DataType.INT8 for part in parts) else DataType.UINT8
    low: Numbers = 0 * ONE
    high = low
    for part in parts:
        low, high = compute(op, "Min", low, part.bounds[0]), compute(op, "Max", high, part.bounds[1])
    scale = levels_per_unit(op, LEVELS[dtype], reach(op, (low, high)))

    def aligned(part: Quantized) -> Value:
        factor = scale / part.scale
        unchanged = part.levels.dtype == dtype and not isinstance(factor, Value) and factor == 1
        return part.levels if unchanged else part.rescaled(factor, dtype)

    return outputs(op, op.Concat(*map(aligned, parts), axis=dim or 0), (low, high))


@translates("_contrib_quantized_elemwise_add", "_npx_quantized_elemwise_add")
def quantized_add(
    op: Builder,
    *inputs: Value,
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
) -> list[Value]:
    terms, (first, second) = with_ranges(op, inputs, 2), inputs[:2]
    mixed = first.dtype != second.dtype
    bounds, dtype = calibrated(min_calib_range, max_calib_range), DataType.INT8 if mixed else first.dtype
    if bounds is None:
        high = reach(op, terms[0].bounds) + reach(op, terms[1].bounds)
        bounds, dtype = (-high, high), DataType.INT32
    scale = levels_per_unit(op, LEVELS[dtype], reach(op, bounds))

    def in_output_levels(term: Quantized) -> Value:
        if mixed and term.levels.dtype == DataType.UINT8:
            return from_levels(op, term.rescaled(scale / term.scale, DataType.INT8))
        return from_levels(op, term.levels, scale / term.scale)

    return outputs(op, to_levels(op, in_output_levels(terms[0]) + in_output_levels(terms[1]), dtype), bounds)


@translates("_contrib_quantized_elemwise_mul", "_npx_quantized_elemwise_mul")
def quantized_multiply(
    op: Builder,
    *inputs: Value,
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
    enable_float_output: bool = False,
) -> list[Value]:
    left, right = with_ranges(op, inputs, 2)
    products = op.cast(left.levels, DataType.INT32) * op.cast(right.levels, DataType.INT32)
    if enable_float_output:
        return [from_levels(op, products, 1 / left.scale / right.scale)]
    bounds = calibrated(min_calib_range, max_calib_range)
    if bounds is None:
        return outputs(op, products, product_range(op, left.bounds, right.bounds, DataType.INT8))
    factor = levels_per_unit(op, LEVELS[DataType.INT8], reach(op, bounds)) / left.scale / right.scale
    # This kernel alone cuts off the fraction, and wraps around.
    return outputs(op, op.cast(op.cast(from_levels(op, products, factor), DataType.INT32), DataType.INT8), bounds)


# Quantizing has already set gamma to 1 where it is fixed, and the kernel reads it as it is.
@translates(
    "_contrib_quantized_batch_norm",
    ignores=["momentum", "fix_gamma", "use_global_stats", "output_mean_var", "cudnn_off"],
)
def quantized_batch_norm(
    op: Builder,
    x: Value,
    gamma: Value,
    beta: Value,
    mean: Value,
    variance: Value,
    low: Value,
    high: Value,
    *,
    eps: float = 1e-3,
    axis: int = 1,
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
) -> list[Value]:
    data, bounds = Quantized.of(op, x, low, high), calibrated(min_calib_range, max_calib_range)
    if bounds is None or x.axis(axis) != 1:
        raise UnsupportedError("MXNet runs it only along axis 1 and with a calibrated range")
    if x.dtype == DataType.UINT8:
        x = data.rescaled(ONE * LEVELS[DataType.INT8] / LEVELS[DataType.UINT8], DataType.INT8)
    largest: Numbers = reach(op, bounds)
    gain = gamma * (1 / op.Sqrt(variance + eps))
    slope, shift = gain * reach(op, data.bounds) / largest, (beta - mean * gain) * LEVELS[DataType.INT8] / largest
    slope /= np.sqrt(1 + eps)  # The kernel normalises once more, with a variance of 1.
    slope, shift = (along(op, op.reshape(term, [x.dims[1]]), 1, x.rank) for term in (slope, shift))
    return outputs(op, to_levels(op, from_levels(op, x) * slope + shift, DataType.INT8), bounds)
