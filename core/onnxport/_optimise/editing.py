"""Small edits of a finished graph that keep provenance, and keep each name on the value that it stands for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import onnx_ir as ir
from onnx_ir import DataType

from onnxport._translate import schemas
from onnxport._translate.driver import SOURCE_LAYER


def op_set(*lines: str) -> frozenset[str]:
    return frozenset(op_type for line in lines for op_type in line.split())


def layer_of(node: ir.Node) -> str:
    return node.metadata_props.get(SOURCE_LAYER) or str(node.name)


def attributes_of(node: ir.Node) -> dict[str, Any]:
    return {name: attribute.value for name, attribute in node.attributes.items()}


def typed_slots(node: ir.Node, opset: int) -> list[tuple[schemas.Slot, ir.Value]]:
    """The node's tensors, each with its place in the schema."""
    signature = schemas.signature(node.op_type, opset)
    assert signature is not None
    slots = [(signature.input(index), value) for index, value in enumerate(node.inputs)]
    slots += [(signature.output(index), value) for index, value in enumerate(node.outputs)]
    return [(slot, value) for slot, value in slots if value is not None and isinstance(value.type, ir.TensorType)]


def node_like(
    origin: ir.Node,
    op_type: str,
    inputs: Sequence[ir.Value | None],
    attributes: Mapping[str, Any] | None = None,
    *,
    dtype: DataType | None,
    shape: ir.Shape | None,
) -> ir.Node:
    """A new node with one output, which belongs to the same layer as `origin`."""
    name = f"{origin.name}/{op_type}"
    result = ir.Value(name=f"{name}:0", shape=shape, type=None if dtype is None else ir.TensorType(dtype))
    converted = ir.convenience.convert_attributes(attributes or {})
    return ir.Node(
        "", op_type, inputs, converted, outputs=[result], name=name, metadata_props=dict(origin.metadata_props)
    )


def bodies(node: ir.Node) -> list[ir.Graph]:
    return [attribute.value for attribute in node.attributes.values() if attribute.type is ir.AttributeType.GRAPH]


def is_used(value: ir.Value) -> bool:
    return bool(value.uses()) or value.is_graph_output()


def discard(node: ir.Node) -> None:
    """Removes a node that nothing uses."""
    assert node.graph is not None
    for user in (node, *(inner for body in bodies(node) for inner in body.all_nodes())):
        for index in range(len(user.inputs)):
            user.replace_input_with(index, None)
    node.graph.remove(node)
