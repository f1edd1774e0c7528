"""Conversions between real numbers and quantized levels."""

from __future__ import annotations

from typing import Literal

import numpy as np
from onnx_ir import DataType

from onnxport import Builder, Value, translates
from onnxport_mxnet._ops._levels import (
    INT32_LEVELS,
    LEVELS,
    ONE,
    WHOLE_LEVELS,
    Quantized,
    Range,
    calibrated,
    levels_per_unit,
    outputs,
    quantized_outputs,
    range_of,
    reach,
    to_levels,
)

OutType = Literal["auto", "int8", "uint8"]


def _level_dtype(out_type: OutType, bounds: Range | None) -> DataType:
    never_negative = bounds is not None and bool(bounds[0] >= 0)
    return DataType.UINT8 if out_type == "uint8" or (out_type == "auto" and never_negative) else DataType.INT8


def _measured(op: Builder, x: Value) -> Range:
    x = op.cast(x, DataType.FLOAT)
    return op.reshape(op.ReduceMin(x), [1]), op.reshape(op.ReduceMax(x), [1])


def _symmetric(op: Builder, bounds: Range) -> Range:
    high = reach(op, bounds)
    return -high, high


def _quantize(op: Builder, x: Value, bounds: Range, dtype: DataType, levels: float) -> list[Value]:
    # A measured extreme lands halfway between two levels, where a product and a quotient may round apart.
    scaled = x * op.reshape(op.tensor(levels_per_unit(op, levels, reach(op, bounds))), [])
    return outputs(op, to_levels(op, scaled, dtype), bounds if dtype == DataType.UINT8 else _symmetric(op, bounds))


@translates("_contrib_quantize", "_npx_contrib_quantize")
def quantize(
    op: Builder, x: Value, low: Value, high: Value, *, out_type: Literal["int8", "uint8"] = "uint8"
) -> list[Value]:
    dtype = _level_dtype(out_type, None)
    return _quantize(op, x, range_of(op, low, high), dtype, WHOLE_LEVELS[dtype])


@translates("_contrib_quantize_v2", "_npx_contrib_quantize_v2")
def quantize_v2(
    op: Builder,
    x: Value,
    *,
    out_type: OutType = "int8",
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
) -> list[Value]:
    bounds = calibrated(min_calib_range, max_calib_range)
    if x.dtype in WHOLE_LEVELS:
        high = ONE * LEVELS[x.dtype]
        return outputs(op, x, bounds or (-high if x.dtype == DataType.INT8 else 0 * ONE, high))
    dtype, x = _level_dtype(out_type, bounds), op.cast(x, DataType.FLOAT)
    if bounds is None:
        return _quantize(op, x, _measured(op, x), dtype, LEVELS[dtype])
    return quantized_outputs(op, x, dtype, bounds if dtype == DataType.UINT8 else _symmetric(op, bounds))


@translates("_contrib_quantize_asym")
def quantize_asymmetric(
    op: Builder, x: Value, *, min_calib_range: float | None = None, max_calib_range: float | None = None
) -> list[Value]:
    """Gives the levels, their scale and their shift."""
    if x.dtype in WHOLE_LEVELS:
        offset = 128 if x.dtype == DataType.INT8 else 0
        return outputs(op, op.cast(op.cast(x, DataType.INT32) + offset, DataType.UINT8), (ONE, ONE * offset))
    low, high = calibrated(min_calib_range, max_calib_range) or _measured(op, x)
    scale = levels_per_unit(op, 255, high - low)
    shift = 255 - high * scale
    return outputs(op, to_levels(op, x * scale + shift, DataType.UINT8), (scale, shift))


@translates("_contrib_dequantize")
def dequantize(op: Builder, x: Value, low: Value, high: Value, *, out_type: Literal["float32"] = "float32") -> Value:
    return Quantized.of(op, x, low, high).real()


@translates("_contrib_requantize", "_npx_requantize")
def requantize(
    op: Builder,
    x: Value,
    low: Value,
    high: Value,
    *,
    out_type: OutType = "int8",
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
) -> list[Value]:
    sums, bounds = Quantized.of(op, x, low, high), calibrated(min_calib_range, max_calib_range)
    dtype, step = _level_dtype(out_type, bounds), reach(op, sums.bounds) / np.float32(INT32_LEVELS)
    largest = reach(op, bounds) if bounds else reach(op, _measured(op, x)) * step
    levels = sums.rescaled(step * levels_per_unit(op, WHOLE_LEVELS[dtype], largest), dtype)
    return outputs(op, levels, (-largest if dtype == DataType.INT8 else 0 * ONE, largest))
