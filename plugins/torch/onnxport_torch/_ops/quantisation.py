"""Quantisation: fake (QAT), decomposed (PT2E), and the integer ops that converted models are captured as."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx_ir import DataType

from onnxport import Builder, UnsupportedError, Value, translates
from onnxport.plugin import Operand
from onnxport_torch._ops.promotion import to_result
from onnxport_torch._stand_ins.quantised.tensors import WEIGHT_ZERO

_BYTES = (DataType.UINT8, DataType.INT8)


def _grid(op: Builder, scale: Operand, zero_point: Operand, dtype: DataType, axis: int | None) -> list[Value]:
    dims = [] if axis is None else [-1]
    return [op.reshape(op.tensor(scale, DataType.FLOAT), dims), op.reshape(op.tensor(zero_point, dtype), dims)]


def _along(op: Builder, x: Value, parameter: Operand, axis: int | None) -> Value:
    dims = [] if axis is None else [-1, *[1] * (x.rank - x.axis(axis) - 1)]
    return op.reshape(op.tensor(parameter, DataType.FLOAT), dims)


def _steps(op: Builder, x: Value, scale: Operand, axis: int | None) -> Value:
    """torch multiplies by the inverse of the scale. QuantizeLinear divides, and rounds some values the other way."""
    inverse = 1 / op.tensor(scale, None if isinstance(scale, Value) else DataType.DOUBLE)
    return op.Round(op.cast(x, DataType.FLOAT) * _along(op, x, inverse, axis))


def _levels(op: Builder, x: Value, scale: Operand, zero_point: Operand, axis: int | None, low: Any, high: Any) -> Value:
    """In floats, for a grid that QuantizeLinear does not have."""
    limits = [op.reshape(op.tensor(each, DataType.FLOAT), []) for each in (low, high)]
    return op.Clip(_steps(op, x, scale, axis) + _along(op, x, zero_point, axis), *limits)


def _quantise(
    op: Builder, x: Value, scale: Operand, zero_point: Operand, axis: int | None, low: Any, high: Any, dtype: DataType
) -> Value:
    if not dtype.is_integer():
        raise UnsupportedError(f"only quantisation to integers can be exported, not to {dtype}")
    if dtype not in _BYTES:
        return op.cast(_levels(op, x, scale, zero_point, axis, low, high), dtype)
    if (low, high) == (dtype.min, dtype.max):
        steps = _steps(op, x, scale, axis)
    else:
        steps = _levels(op, x, scale, zero_point, axis, low, high) - _along(op, x, zero_point, axis)
    # Rounding first also keeps ONNX Runtime from fusing the layer before, for which it would round that one's bias.
    on_grid = steps * _along(op, x, scale, axis)
    return op.QuantizeLinear(on_grid, *_grid(op, scale, zero_point, dtype, axis), axis=axis)


def _dequantise(op: Builder, levels: Value, scale: Operand, zero_point: Operand | None, axis: int | None) -> Value:
    if zero_point is None:
        zero_point = op.full(op.tensor(scale).dims, 0, levels.dtype)
    if levels.dtype in _BYTES:
        return to_result(op, op.DequantizeLinear(levels, *_grid(op, scale, zero_point, levels.dtype, axis), axis=axis))
    step, zero = (_along(op, levels, each, axis) for each in (scale, zero_point))
    return to_result(op, (op.cast(levels, DataType.FLOAT) - zero) * step)


@translates("aten::fake_quantize_per_channel_affine", "stand_in::fake_quantise")
def fake_by_channel(
    op: Builder, x: Value, scale: Operand, zero_point: Operand, axis: int | None, low: int, high: int
) -> Value:
    if isinstance(zero_point, Value) and zero_point.dtype.is_floating_point():
        raise UnsupportedError("its zero points are floats, and ONNX's are whole numbers")
    for dtype in _BYTES:
        if dtype.min <= low and high <= dtype.max:
            return _dequantise(op, _quantise(op, x, scale, zero_point, axis, low, high, dtype), scale, zero_point, axis)
    return _dequantise(op, _levels(op, x, scale, zero_point, axis, low, high), scale, zero_point, axis)


@translates("aten::fake_quantize_per_tensor_affine")
def fake(op: Builder, x: Value, scale: Operand, zero_point: Operand, low: int, high: int) -> Value:
    return fake_by_channel(op, x, op.tensor(scale, DataType.FLOAT), zero_point, None, low, high)


@translates("quantized_decomposed::quantize_per_tensor")
def quantise(op: Builder, x: Value, scale: Operand, zero_point: Operand, low: Any, high: Any, dtype: DataType) -> Value:
    return _quantise(op, x, scale, zero_point, None, low, high, dtype)


@translates("quantized_decomposed::quantize_per_channel")
def quantise_by_channel(op: Builder, x: Value, *settings: Any) -> Value:
    return _quantise(op, x, *settings)


@translates("quantized_decomposed::dequantize_per_tensor", "stand_in::dequantise", ignores=["out_dtype"])
def dequantise(op: Builder, levels: Value, scale: Operand, zero_point: Operand, *_range: Any) -> Value:
    return _dequantise(op, levels, scale, zero_point, None)


@translates("quantized_decomposed::dequantize_per_channel", ignores=["out_dtype"])
def dequantise_by_channel(
    op: Builder, levels: Value, scale: Value, zero_point: Value | None, axis: int, *_range: Any
) -> Value:
    return _dequantise(op, levels, scale, zero_point, axis)


def _chosen(op: Builder, scale: Value, zero_point: Operand) -> list[Value]:
    return [op.reshape(to_result(op, each, index), [1]) for index, each in enumerate((scale, op.tensor(zero_point)))]


@translates("quantized_decomposed::choose_qparams")
def choose_grid(op: Builder, x: Value, low: int, high: int, eps: float, _dtype: DataType) -> list[Value]:
    least, most = op.Min(op.ReduceMin(x, keepdims=0), 0), op.Max(op.ReduceMax(x, keepdims=0), 0)
    scale = op.Max(op.cast((most - least) / (high - low), DataType.FLOAT), eps)
    return _chosen(op, scale, op.Clip(low - op.Round(op.cast(least, DataType.FLOAT) / scale), low, high))


@translates("quantized_decomposed::choose_qparams_symmetric")
def choose_symmetric_grid(op: Builder, x: Value, low: int, high: int, eps: float, dtype: DataType) -> list[Value]:
    scale = op.cast(op.ReduceMax(op.Abs(x), keepdims=0) / ((high - low) / 2), DataType.FLOAT)
    return _chosen(op, op.Max(scale, eps), 128 if dtype == DataType.UINT8 else 0)


@translates("stand_in::quantise")
def round_steps(op: Builder, steps: Value, zero_point: Value) -> Value:
    return op.QuantizeLinear(steps, 1.0, zero_point)


@translates("stand_in::integer_product")
def integer_product(op: Builder, x: Value, x_zero: Value, y: Value, y_zero: Value) -> Value:
    return op.MatMulInteger(x, y, x_zero, y_zero)


@translates("stand_in::integer_convolution")
def integer_convolution(
    op: Builder,
    x: Value,
    zero_point: Value,
    weight: Value,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
) -> Value:
    return op.ConvInteger(
        x,
        weight,
        zero_point,
        np.uint8(WEIGHT_ZERO),
        strides=stride,
        pads=[*padding] * 2,
        dilations=dilation,
        group=groups,
    )
