"""The products of two activations that MXNet's oneDNN backend fuses, in float or quantized."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from onnx_ir import DataType

from onnxport import Builder, UnsupportedError, Value, translates
from onnxport_mxnet._ops._checks import require_positive
from onnxport_mxnet._ops._levels import (
    Range,
    calibrated,
    from_levels,
    note_rounding,
    outputs,
    product_range,
    quantized_outputs,
    to_levels,
    with_ranges,
)
from onnxport_mxnet._ops.attention import self_attention_context, self_attention_scores
from onnxport_mxnet._ops.fused import is_from_2_0
from onnxport_mxnet._ops.matrix_products import batch_dot


def _product(
    op: Builder,
    multiply: Callable[..., Value],
    inputs: Sequence[Value],
    quantized: bool,
    bounds: Range | None,
    float_output: bool,
    range_dtype: DataType,
) -> list[Value]:
    """A product of activations. If `quantized`, the `inputs` are its operands followed by their ranges."""
    if not quantized:
        return [multiply(*inputs)]
    note_rounding(op)
    operands = with_ranges(op, inputs, len(inputs) // 3)
    if bounds is None and not float_output:
        if len(operands) == 1:
            raise UnsupportedError("without calibration, MXNet gives its result an empty range; calibrate the model")
        sums = multiply(*(from_levels(op, operand.levels) for operand in operands))
        sums_range = product_range(op, operands[0].bounds, operands[1].bounds, range_dtype)
        return outputs(op, to_levels(op, sums, DataType.INT32), sums_range)
    result = multiply(*(operand.real() for operand in operands))
    return [result] if bounds is None or float_output else quantized_outputs(op, result, DataType.INT8, bounds)


def _heads(op: Builder, projections: Value, part: int, heads: int) -> Value:
    """The queries, keys or values in [batch, length, 3 * width], as [batch, heads, length, width of a head]."""
    require_positive(heads=heads)
    batch, length, total = projections.dims
    parts = op.reshape(projections, [batch, length, 3, heads, total // (3 * heads)])
    return op.transpose(op.Gather(parts, part, axis=2), [0, 2, 1, 3])


@translates("_sg_mkldnn_selfatt_qk", "_sg_onednn_selfatt_qk", ignores=["subgraphs"])
def fused_attention_scores(
    op: Builder,
    *inputs: Value,
    heads: int,
    quantized: bool = False,
    enable_float_output: bool = False,
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
) -> list[Value]:
    def multiply(projections: Value) -> Value:
        if not is_from_2_0(op):
            return self_attention_scores(op, projections, heads=heads)
        queries, keys = (_heads(op, projections, part, heads) for part in range(2))
        return op.MatMul(queries, op.transpose(keys, [0, 1, 3, 2]))

    bounds = calibrated(min_calib_range, max_calib_range)
    return _product(op, multiply, inputs, quantized, bounds, enable_float_output, DataType.INT8)


@translates("_sg_mkldnn_selfatt_valatt", "_sg_onednn_selfatt_valatt", ignores=["subgraphs"])
def fused_attention_values(
    op: Builder,
    *inputs: Value,
    heads: int,
    quantized: bool = False,
    enable_float_output: bool = False,
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
) -> list[Value]:
    def multiply(first: Value, second: Value) -> Value:
        if not is_from_2_0(op):
            return self_attention_context(op, first, second, heads=heads)
        mixed = op.transpose(op.MatMul(first, _heads(op, second, 2, heads)), [0, 2, 1, 3])
        return op.reshape(mixed, [*second.dims[:2], second.dims[2] // 3])

    bounds = calibrated(min_calib_range, max_calib_range)
    range_dtype = DataType.INT8 if is_from_2_0(op) else DataType.UINT8
    return _product(op, multiply, inputs, quantized, bounds, enable_float_output, range_dtype)


@translates("_sg_onednn_batch_dot", ignores=["subgraphs", "forward_stype"])
def fused_batch_dot(
    op: Builder,
    *inputs: Value,
    transpose_a: bool = False,
    transpose_b: bool = False,
    quantized: bool = False,
    enable_float_output: bool = False,
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
) -> list[Value]:
    multiply = functools.partial(batch_dot, op, transpose_a=transpose_a, transpose_b=transpose_b)
    bounds = calibrated(min_calib_range, max_calib_range)
    return _product(op, multiply, inputs, quantized, bounds, enable_float_output, inputs[0].dtype)
