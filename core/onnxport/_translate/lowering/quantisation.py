"""QuantizeLinear and DequantizeLinear: their older forms, and their arithmetic."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from onnx_ir import DataType

from onnxport._model.errors import UnsupportedError
from onnxport._model.sizes import product
from onnxport._translate.building.rewrites import expands, lowers
from onnxport._translate.building.value import Value

if TYPE_CHECKING:
    from onnxport._translate.building.builder import Builder


@lowers("QuantizeLinear", "DequantizeLinear", below=23)
def _quantization(
    op: Builder, x: Value, scale: Value, zero: Value | None = None, *, op_type: str, **attributes: Any
) -> Value:
    if op.opset < 13 and product(scale.dims) == 1:
        attributes.pop("axis", None)
        scale, zero = op.reshape(scale, []), None if zero is None else op.reshape(zero, [])
    elif op.opset < 13:
        if (result := _arithmetic(op, x, scale, zero, op_type=op_type, **attributes)) is not None:
            return result
        op._need_opset(13, f"{op_type} with a scale per channel")
    dtype = DataType(attributes.get("output_dtype", 0))
    if dtype and op_type == "DequantizeLinear":
        del attributes["output_dtype"]
        return op.cast(op.DequantizeLinear(x, scale, zero, **attributes), dtype)
    if dtype and op.opset < 21:
        del attributes["output_dtype"]
        zero = op.full(scale.dims, 0, dtype) if zero is None else zero
    stored = x if op_type == "DequantizeLinear" else zero
    if stored is not None and stored.dtype in (DataType.INT16, DataType.UINT16) and op.opset < 21:
        raise UnsupportedError(f"ONNX has {op_type} for {stored.dtype} only from opset 21")
    if op.opset < 19 and scale.dtype != DataType.FLOAT and op_type == "DequantizeLinear":
        return op.cast(op.DequantizeLinear(x, op.cast(scale, DataType.FLOAT), zero, **attributes), scale.dtype)
    if op_type == "QuantizeLinear" and x.dtype != scale.dtype:
        x, scale = op.cast(x, DataType.FLOAT), op.cast(scale, DataType.FLOAT)
    return op._emit_as_written(op_type, [x, scale, zero], attributes)[0]


@expands("QuantizeLinear", "DequantizeLinear")
def _arithmetic(
    op: Builder,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    op_type: str,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    **_: Any,
) -> Value | None:
    restoring = op_type == "DequantizeLinear"
    stored = x.dtype if restoring else zero.dtype if zero else DataType(output_dtype or DataType.UINT8)
    if block_size or not stored.is_integer():
        return None
    dims = [] if product(scale.dims) == 1 else [-1, *[1] * (x.rank - x.axis(axis) - 1)]
    step, offset = (op.reshape(op.cast(each, DataType.FLOAT), dims) if each else 0 for each in (scale, zero))
    wide = op.cast(x, DataType.FLOAT)
    if restoring:
        return op.cast((wide - offset) * step, DataType(output_dtype or scale.dtype))
    return op.cast(op.Clip(op.Round(wide / step) + offset, stored.min, stored.max), stored)
