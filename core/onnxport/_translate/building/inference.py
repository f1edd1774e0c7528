"""Types and shapes of one node's outputs, from ONNX's own inference."""

from __future__ import annotations

import math
from collections.abc import Sequence

import onnx
import onnx_ir as ir

from onnxport._model.errors import InputError
from onnxport._model.sizes import Dim, Size
from onnxport._translate.building.schemas import Signature
from onnxport._translate.building.value import SMALL_CONSTANT, Value

PartialDims = list[Dim | None]
Inferred = list[tuple[ir.TypeProtocol, PartialDims | None]]


def small_constant(value: ir.Value) -> ir.TensorProtocol | None:
    tensor = value.const_value
    return tensor if tensor is not None and math.prod(tensor.shape.numpy()) <= SMALL_CONSTANT else None


class Inference:
    """Remembers its answers, since networks repeat their blocks."""

    def __init__(self) -> None:
        self._answers: dict[object, Inferred] = {}

    def __call__(
        self, signature: Signature, inputs: Sequence[Value | None], attributes: Sequence[ir.Attr], outputs: int
    ) -> Inferred:
        key = (
            id(signature),
            outputs,
            tuple((attribute.name, repr(attribute.value)) for attribute in attributes),
            tuple(None if value is None else _describe(value) for value in inputs),
        )
        if key not in self._answers:
            self._answers[key] = _infer(signature, inputs, attributes, outputs)
        return self._answers[key]


def _describe(value: Value) -> object:
    data = small_constant(value)
    return str(value.type), None if value.shape is None else value.shape.dims, None if data is None else data.tobytes()


def _infer(signature: Signature, inputs: Sequence[Value | None], attributes: Sequence[ir.Attr], count: int) -> Inferred:
    schema = signature.schema
    node = onnx.NodeProto(
        op_type=schema.name,
        input=["" if value is None else f"input{index}" for index, value in enumerate(inputs)],
        output=[f"output{index}" for index in range(count)],
        attribute=[ir.serde.serialize_attribute(attribute) for attribute in attributes],
    )
    types, data, sizes = {}, {}, {}
    for name, value in zip(node.input, inputs, strict=True):
        if value is None:
            continue
        types[name] = ir.serde.serialize_value(value, name=name).type
        sizes.update({str(dim): dim for dim in value.shape or () if isinstance(dim, Size)})
        if (constant := small_constant(value)) is not None:
            data[name] = ir.serde.serialize_tensor(constant)
    try:
        opset = onnx.helper.make_opsetid("", schema.since_version)
        inferred = onnx.shape_inference.infer_node_outputs(schema, node, types, data, opset_imports=[opset])
    except onnx.shape_inference.InferenceError as error:
        shapes = ", ".join(str(value.shape) for value in inputs if value is not None)
        reason = str(error).rpartition("Error] ")[2].strip()
        raise InputError(f"the shapes {shapes} do not fit ({schema.name}: {reason})") from None

    results: Inferred = []
    for index, name in enumerate(node.output):
        proto = inferred.get(name, onnx.TypeProto())
        shape = ir.serde.deserialize_type_proto_for_shape(proto)
        dims = None if shape is None else [dim if isinstance(dim, int) else sizes.get(str(dim)) for dim in shape]
        results.append(
            (ir.serde.deserialize_type_proto_for_type(proto) or _type_by_schema(signature, inputs, index), dims)
        )
    return results


def _type_by_schema(signature: Signature, inputs: Sequence[Value | None], output: int) -> ir.TypeProtocol:
    """For ops that ONNX defines by a function body and gives no inference."""
    slot = signature.output(output)
    for index, value in enumerate(inputs):
        if value is not None and signature.input(index).variable == slot.variable:
            return ir.TensorType(value.dtype)
    (only,) = slot.dtypes
    return ir.TensorType(only)
