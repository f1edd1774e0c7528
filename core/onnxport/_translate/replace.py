"""Lets a pass rebuild one node of a finished graph with the translators' builder."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import onnx_ir as ir

from onnxport._translate.builder import Builder
from onnxport._translate.sizes import dims_of
from onnxport._translate.value import Value


def replace_node(model: ir.Model, node: ir.Node, build: Callable[..., Value | Sequence[Value]]) -> None:
    """Puts `build(op, *inputs)` in the place of `node`, whose provenance, names and output types carry over."""
    graph = node.graph
    assert graph is not None
    op = Builder(model.opset_imports[""])
    op._layer, op._provenance = f"{node.name}/{node.op_type}", dict(node.metadata_props)
    stand_ins = {value: _stand_in(op, value) for value in node.inputs if value is not None}
    built = build(op, *(None if value is None else stand_ins[value] for value in node.inputs))
    body = op._close([], [built] if isinstance(built, Value) else built)
    nodes, results = list(body), list(body.outputs)
    body.outputs.clear()
    body.remove(nodes)
    for value, stand_in in stand_ins.items():
        stand_in.replace_all_uses_with(value)
    for constant in op._initializers:
        if constant.uses():
            while constant.name in model.graph.initializers:
                constant.name = f"{constant.name}_"
            model.graph.initializers.add(constant)
    if producer := results[0].producer():
        producer.name = node.name
    ir.convenience.replace_nodes_and_values(graph, node, [node], nodes, node.outputs[: len(results)], results)


def _stand_in(op: Builder, value: ir.Value) -> Value:
    if value.const_value is not None:
        stand_in = op._initializer(value.const_value, value.name)
        op._initializers.pop()
        return stand_in
    stand_in = op._new_value(value.name)
    stand_in.type = value.type
    return stand_in if value.shape is None else op.declare(stand_in, dims_of(value.shape))
