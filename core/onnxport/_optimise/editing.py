"""Small edits of a finished graph that keep provenance, and keep each name on the value that it stands for."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from onnxport._model.arrays import Array
from onnxport._model.graphs import SOURCE_LAYER, bodies, layer_of
from onnxport._translate.building import schemas
from onnxport._translate.replace import add_initializer

# Key of a node's metadata: the other layers whose work it took over.
MERGED_LAYERS = "onnxport.merged"
# Constants up to this size are cheap to read, compare and copy.
SMALL_BYTES = 1024
_MERGED_TEXT_LIMIT = 500
_GENERATED_NAME = re.compile(r"/\w+:\d+$")

Rule = Callable[[ir.Model, ir.Node], object]


def op_set(*lines: str) -> frozenset[str]:
    return frozenset(op_type for line in lines for op_type in line.split())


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


def is_used(value: ir.Value) -> bool:
    return bool(value.uses()) or value.is_graph_output()


def discard(node: ir.Node) -> None:
    """Removes a node that nothing uses, and then the nodes that only it used."""
    pending = [node]
    while pending:
        node = pending.pop()
        if node.graph is None or any(map(is_used, node.outputs)):
            continue
        for user in (node, *(inner for body in bodies(node) for inner in body.all_nodes())):
            pending += {source: None for value in user.inputs if value and (source := value.producer())}
            user.resize_inputs(0)
        node.graph.remove(node)


def standard_nodes(graph: ir.Graph) -> Iterator[ir.Node]:
    """Every node of ONNX's own domain, bodies included. The graph may be edited meanwhile."""
    for node in graph:
        if not node.domain:
            yield node
        if node.graph is not None and node.attributes:
            for body in bodies(node):
                yield from standard_nodes(body)


def apply_rules(model: ir.Model, rules: Mapping[str, Sequence[Rule]]) -> None:
    """Gives each node to the rules for its op, until one removes it."""
    for node in standard_nodes(model.graph):
        for rule in rules.get(node.op_type, ()):
            if node.graph is not None:
                rule(model, node)


def operand(node: ir.Node, index: int = 0) -> ir.Value:
    value = node.inputs[index]
    assert value is not None
    return value


def optional(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def source_of(value: ir.Value | None, *op_types: str) -> ir.Node | None:
    """The node that makes `value`, if it is one of these ops."""
    node = None if value is None else value.producer()
    return node if node is not None and node.op_type in op_types and not node.domain else None


def only_user(value: ir.Value) -> ir.Node | None:
    uses = value.uses()
    return next(iter(uses)).node if len(uses) == 1 and not value.is_graph_output() else None


def small_array(value: ir.Value | None) -> Array | None:
    tensor = None if value is None else value.const_value
    return tensor.numpy() if tensor is not None and tensor.nbytes <= SMALL_BYTES else None


def known_dims(value: ir.Value) -> list[int | str] | None:
    """The shape, if each size is fixed or has a name."""
    if value.shape is None:
        return None
    dims = [dim if isinstance(dim, int) else dim.value for dim in value.shape]
    return None if None in dims else [dim for dim in dims if dim is not None]


def same_shape(first: ir.Value, second: ir.Value) -> bool:
    dims = known_dims(first)
    return dims is not None and dims == known_dims(second)


def new_constant(model: ir.Model, name: str | None, data: ir.TensorProtocol | Array) -> ir.Value:
    tensor = ir.Tensor(data) if isinstance(data, np.ndarray) else data
    shape = ir.Shape(tensor.shape.numpy())
    value = ir.Value(name=name or "constant", shape=shape, type=ir.TensorType(tensor.dtype), const_value=tensor)
    add_initializer(model, value)
    return value


def set_input(node: ir.Node, index: int, value: ir.Value | None) -> None:
    """Also removes the nodes that only the old input needed."""
    if index >= len(node.inputs):
        node.resize_inputs(index + 1)
    old = node.inputs[index]
    node.replace_input_with(index, value)
    if old is not None and (source := old.producer()):
        discard(source)


def record_merge(survivor: ir.Node, merged: ir.Node) -> None:
    layer, listed = merged.metadata_props.get(SOURCE_LAYER), survivor.metadata_props.get(MERGED_LAYERS, "")
    if layer and layer not in (layer_of(survivor), *listed.split(", ")) and len(listed) < _MERGED_TEXT_LIMIT:
        survivor.metadata_props[MERGED_LAYERS] = f"{listed}, {layer}" if listed else layer


def take_over(old: ir.Value, new: ir.Value) -> None:
    """Gives `new` the users, the name and the shape of `old`, whose node goes if nothing else needs it."""
    old.replace_all_uses_with(new, replace_graph_outputs=True)
    new.name, old.name = old.name, f"{old.name}/replaced:0"
    if old.shape is not None:
        new.shape, new.type = old.shape, new.type or old.type  # ONNX rejects a shape without a type.
    if source := old.producer():
        discard(source)


def forward(old: ir.Value, new: ir.Value) -> None:
    """Uses `new` wherever `old`, which equals it, was used."""
    node, source = old.producer(), new.producer()
    assert node is not None
    renamable = source is not None and source.graph is node.graph and not new.is_graph_output()
    if renamable and (old.is_graph_output() or (_is_generated(new) and not _is_generated(old))):
        take_over(old, new)
    elif not old.is_graph_output():
        old.replace_all_uses_with(new)
        discard(node)
    elif node.op_type != "Identity" or node.inputs[0] is not new:
        # An output must be made in its own graph, and has only one name.
        substitute(node, "Identity", [new], output=old)


def _is_generated(value: ir.Value) -> bool:
    return bool(_GENERATED_NAME.search(value.name or ""))


def substitute(
    node: ir.Node,
    op_type: str,
    inputs: Sequence[ir.Value | None],
    attributes: Mapping[str, Any] | None = None,
    output: ir.Value | None = None,
) -> ir.Node:
    """Computes the node's output by another op instead."""
    output = output or node.outputs[0]
    new = node_like(node, op_type, inputs, attributes, dtype=None, shape=None)
    new.outputs[0].type = output.type
    node.append(new)
    take_over(output, new.outputs[0])
    if node.graph is None:
        new.name = node.name
    return new
