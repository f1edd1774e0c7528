"""Lets a pass rebuild one node of a finished graph with the translators' builder."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

import onnx_ir as ir

from onnxport._model.errors import UnsupportedError
from onnxport._model.sizes import Dim, Size, dims_of, symbols
from onnxport._translate.building.builder import Builder
from onnxport._translate.building.value import Value


def replace_node(
    model: ir.Model, node: ir.Node, build: Callable[..., Value | Sequence[Value] | None]
) -> list[ir.Node] | None:
    """Puts `build(op, *inputs)` in the place of `node`, whose provenance, names and output types carry over.

    Returns the new nodes. If `build` gives None, so does this, and `node` stays.
    """
    graph = node.graph
    assert graph is not None
    op = Builder(model.opset_imports[""])
    op._layer, op._provenance = f"{node.name}/{node.op_type}", dict(node.metadata_props)
    # A formula such as `2*h` can be measured here, but its `h` cannot, so each counts as a size of its own.
    sizes: dict[Dim, Dim] = defaultdict(Size.unknown)
    stand_ins = {value: _stand_in(op, value, sizes) for value in node.inputs if value is not None}
    built = build(op, *(None if value is None else stand_ins[value] for value in node.inputs))
    if built is None:
        return None
    if op._opset_shortfalls:
        raise UnsupportedError(op._opset_shortfalls[0])
    body = op._close([], [built] if isinstance(built, Value) else built)
    nodes, results = list(body), list(body.outputs)
    body.outputs.clear()
    body.remove(nodes)
    for value, stand_in in stand_ins.items():
        stand_in.replace_all_uses_with(value)
    for constant in op._initializers:
        if constant.uses():
            add_initializer(model, constant)
    if producer := results[0].producer():
        producer.name = node.name
    ir.convenience.replace_nodes_and_values(graph, node, [node], nodes, node.outputs[: len(results)], results)
    return nodes


def add_initializer(model: ir.Model, constant: ir.Value) -> None:
    """Adds `constant` to the main graph, where every body sees it, and renames it if its name is taken."""
    while constant.name in model.graph.initializers:
        constant.name = f"{constant.name}_"
    model.graph.initializers.add(constant)


def _stand_in(op: Builder, value: ir.Value, sizes: dict[Dim, Dim]) -> Value:
    if value.const_value is not None:
        stand_in = op._initializer(value.const_value, value.name)
        op._initializers.pop()
        return stand_in
    stand_in = op._new_value(value.name)
    stand_in.type, stand_in.contents = value.type, getattr(value, "contents", None)
    if value.shape is None:
        return stand_in
    dims = dims_of(value.shape)
    return op.declare(
        stand_in, [dim if isinstance(dim, int) or symbols(dim) == {str(dim)} else sizes[dim] for dim in dims]
    )
