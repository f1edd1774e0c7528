"""What ONNX's operator schemas allow."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import onnx
import onnx_ir as ir
from onnx_ir import DataType


class Unchosen(int):
    """A default, which a target may lower. The same number from the user is a demand."""


OLDEST_OPSET, DEFAULT_OPSET = 11, Unchosen(20)
NEWEST_OPSET = 28

_FLOATS = (DataType.FLOAT, DataType.DOUBLE)
_WIDER = {
    DataType.BOOL: (DataType.UINT8, DataType.INT32, DataType.INT64, *_FLOATS),
    DataType.INT8: (DataType.INT32, DataType.INT64, *_FLOATS),
    DataType.UINT8: (DataType.INT32, DataType.INT64, *_FLOATS),
    DataType.INT16: (DataType.INT32, DataType.INT64, *_FLOATS),
    DataType.UINT16: (DataType.INT32, DataType.INT64, *_FLOATS),
    DataType.INT32: (DataType.INT64, DataType.DOUBLE),
    DataType.UINT32: (DataType.INT64, DataType.DOUBLE),
    DataType.FLOAT16: _FLOATS,
    DataType.BFLOAT16: _FLOATS,
    DataType.FLOAT: (DataType.DOUBLE,),
}


def wider_dtype(dtype: DataType, allowed: Collection[DataType]) -> DataType | None:
    """The narrowest allowed dtype that holds every value of `dtype`."""
    return next((wider for wider in _WIDER.get(dtype, ()) if wider in allowed), None)


def tensor_dtypes(type_names: Iterable[str]) -> frozenset[DataType]:
    """The dtypes among names such as `tensor(float)`."""
    names = (name.removeprefix("tensor(").removesuffix(")").upper() for name in type_names)
    return frozenset(DataType[name] for name in names if name in DataType.__members__)


@dataclass(frozen=True)
class Slot:
    """A formal input or output. Slots with the same `variable` have the same dtype."""

    variable: str
    dtypes: frozenset[DataType]


@dataclass(frozen=True)
class Signature:
    schema: onnx.defs.OpSchema
    inputs: tuple[Slot, ...]
    outputs: tuple[Slot, ...]
    attribute_types: dict[str, ir.AttributeType]

    def input(self, index: int) -> Slot:
        return self.inputs[min(index, len(self.inputs) - 1)]

    def output(self, index: int) -> Slot:
        return self.outputs[min(index, len(self.outputs) - 1)]

    def default(self, attribute: str) -> object:
        proto = self.schema.attributes[attribute].default_value
        return ir.serde.deserialize_attribute(proto).value if proto.type else None


@functools.cache
def signature(op_type: str, opset: int) -> Signature | None:
    """The form that `op_type` has in `opset`, or None if it has none."""
    if not onnx.defs.has(op_type, opset):
        return None
    schema = onnx.defs.get_schema(op_type, opset)
    if schema.deprecated:
        return None
    inputs, outputs = (
        tuple(Slot(formal.type_str, tensor_dtypes(formal.types)) for formal in formals)
        for formals in (schema.inputs, schema.outputs)
    )
    formals: dict[str, Any] = schema.attributes  # ONNX's stubs leave out the enum's `value`.
    attribute_types = {name: ir.AttributeType(formal.type.value) for name, formal in formals.items()}
    return Signature(schema, inputs, outputs, attribute_types)
