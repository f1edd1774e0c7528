"""MXNet's element types."""

from __future__ import annotations

from onnx_ir import DataType

# In the order of MXNet's type codes.
DTYPES_BY_NAME = {
    "float32": DataType.FLOAT,
    "float64": DataType.DOUBLE,
    "float16": DataType.FLOAT16,
    "uint8": DataType.UINT8,
    "int32": DataType.INT32,
    "int8": DataType.INT8,
    "int64": DataType.INT64,
    "bool": DataType.BOOL,
    "int16": DataType.INT16,
    "uint16": DataType.UINT16,
    "uint32": DataType.UINT32,
    "uint64": DataType.UINT64,
    "bfloat16": DataType.BFLOAT16,
}
DTYPES_BY_CODE = dict(enumerate(DTYPES_BY_NAME.values()))
CODES_BY_DTYPE = {dtype: code for code, dtype in DTYPES_BY_CODE.items()}
