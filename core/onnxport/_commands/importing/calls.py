"""One use of an ONNX op, and graphs and functions as series of such uses."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import onnx
import onnx_ir as ir

from onnxport._model.errors import InputError, UnsupportedError

if TYPE_CHECKING:
    from onnxport._commands.importing.builder import ImportBuilder

NEWEST_FORM = onnx.defs.onnx_opset_version()
Environment = MutableMapping[Any, Any]
Body = Callable[[Sequence[Any]], list[Any]]


@dataclass(frozen=True)
class Call:
    """Attributes are plain values, and a graph among them is a `Body`."""

    op_type: str
    inputs: Sequence[Any]
    attributes: Mapping[str, Any]
    outputs: Sequence[bool]
    """Whether each output is asked for."""
    opset: int = NEWEST_FORM
    domain: str = ""
    overload: str = ""

    @property
    def schema(self) -> onnx.defs.OpSchema | None:
        known = not self.domain and onnx.defs.has(self.op_type, self.opset)
        return onnx.defs.get_schema(self.op_type, self.opset) if known else None


@dataclass(frozen=True)
class Context:
    """What the nodes of a graph see around them."""

    opsets: Mapping[str, int]
    values: Environment
    arguments: Mapping[str, Any] = field(default_factory=dict)
    """The attributes of the function that holds the nodes."""

    def call_of(self, op: ImportBuilder, node: ir.Node) -> Call:
        attributes = {}
        for name, attribute in node.attributes.items():
            if attribute.is_ref():
                value = self.arguments.get(str(attribute.ref_attr_name))
            elif attribute.type is ir.AttributeType.GRAPH:
                value = self._body(op, attribute.as_graph())
            else:
                value = attribute.value
            if value is not None:
                attributes[name] = value
        inputs = [self._read(value) for value in node.inputs]
        outputs = [bool(value.name) for value in node.outputs]
        opset = self.opsets.get(node.domain, 1)
        return Call(node.op_type, inputs, attributes, outputs, opset, node.domain, node.overload)

    def _read(self, value: ir.Value | None) -> Any:
        if value is not None and value not in self.values:
            raise UnsupportedError(f"it reads '{value.name}', which cannot be imported")
        return None if value is None else self.values[value]

    def _body(self, op: ImportBuilder, graph: ir.Graph) -> Body:
        weights = {
            value: op.tensor(value.const_value)
            for value in graph.initializers.values()
            if value.const_value is not None
        }
        formal = [value for value in graph.inputs if value not in weights]

        def run(inputs: Sequence[Any]) -> list[Any]:
            if len(inputs) != len(formal):
                raise InputError(f"its body takes {len(formal)} inputs, but gets {len(inputs)}")
            own: Environment = dict(zip(formal, inputs, strict=True))
            return Context(self.opsets, ChainMap(own, weights, self.values), self.arguments).run(op, graph)

        return run

    def run(self, op: ImportBuilder, graph: ir.Graph | ir.Function) -> list[Any]:
        for node in graph:
            try:
                results = op.translate(self.call_of(op, node))
            except UnsupportedError as refusal:
                raise UnsupportedError(f"inside it, {node.op_type}: {refusal}") from None
            self.values.update(zip(node.outputs, results, strict=False))
        return [self._read(value) for value in graph.outputs]


def run_function(op: ImportBuilder, function: ir.Function, call: Call, defaults: Mapping[str, Any]) -> list[Any]:
    inputs = dict.fromkeys(function.inputs) | dict(zip(function.inputs, call.inputs, strict=False))
    return Context({"": call.opset, **function.opset_imports}, inputs, {**defaults, **call.attributes}).run(
        op, function
    )


def defaults_of(schema: onnx.defs.OpSchema) -> dict[str, Any]:
    protos = {name: attribute.default_value for name, attribute in schema.attributes.items()}
    return {name: ir.serde.deserialize_attribute(proto).value for name, proto in protos.items() if proto.type}
