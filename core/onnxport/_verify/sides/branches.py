"""Takes the Ifs out of a model, for one set of inputs, so that the layers inside them can be examined like others."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

import onnx_ir as ir

from onnxport._model.arrays import Array
from onnxport._model.contracts import Runtime
from onnxport._verify.sides.layers import Layers
from onnxport._verify.sides.original import Original
from onnxport._verify.sides.traits import with_bodies


def has_branches(graph: ir.Graph) -> bool:
    return bool(_branches(graph))


def straightened(model: ir.Model, original: Original, inputs: Mapping[str, Array], runtime: Runtime) -> Layers:
    """The layers of a copy of `model` in which each If is replaced by the side that it takes on the original's values.

    The side is the file's own choice, so an If with a wrong condition still gives wrong results.
    """
    model, sides = model.clone(), dict[str, bool]()
    _make_names_unique(model.graph)
    while branches := _branches(model.graph):
        conditions = [_condition_of(node, len(sides) + index) for index, node in enumerate(branches)]
        part, values = Layers(model, original, inputs).isolate(conditions)
        taken = part.run(runtime, values)
        for node, name in zip(branches, conditions, strict=True):
            sides[name] = bool(taken[name].item())
            _replace(node, node.attributes["then_branch" if sides[name] else "else_branch"].as_graph())
    return Layers(model, original, inputs, sides)


def _branches(graph: ir.Graph) -> list[ir.Node]:
    return [node for node in graph if node.op_type == "If" and not node.domain]


def _make_names_unique(graph: ir.Graph) -> None:
    """Two bodies may use the same name, and a body may use one that the main graph gives out later."""
    inner = [
        value
        for body in graph.subgraphs()
        for value in (*body.initializers.values(), *(value for node in body for value in node.outputs))
    ]
    outer = [*graph.inputs, *graph.initializers.values(), *(value for node in graph for value in node.outputs)]
    counts = Counter(value.name for value in (*inner, *outer))
    for index, value in enumerate(inner):
        if value.name and counts[value.name] > 1:
            value.name = f"{value.name} ({index})"
    names = Counter(node.name for node in graph.all_nodes())
    for index, node in enumerate(graph.all_nodes()):
        if node.graph is not graph and names[node.name] > 1:
            node.name = f"{node.name} ({index})"


def _condition_of(node: ir.Node, number: int) -> str:
    """Gives the condition a value of its own, since it may be an input or a weight."""
    assert node.graph is not None
    name = f"(condition {number})"
    value = ir.val(name, ir.DataType.BOOL)
    node.graph.insert_before(node, _copying(node, node.inputs[0], value))
    return name


def _copying(layer: ir.Node, source: ir.Value | None, result: ir.Value) -> ir.Node:
    name = f"{result.name} (copy)"
    return ir.node("Identity", [source], outputs=[result], name=name, metadata_props=dict(layer.metadata_props))


def _replace(branch: ir.Node, side: ir.Graph) -> None:
    graph = branch.graph
    assert graph is not None
    nodes, results, weights = list(side), list(side.outputs), list(side.initializers.values())
    side.outputs.clear()
    side.initializers.clear()
    side.remove(nodes)
    for weight in weights:
        graph.register_initializer(weight)
    for old, result in zip(branch.outputs, results, strict=True):
        new = ir.Value(name=old.name, type=old.type, shape=old.shape)
        nodes.append(_copying(branch, result, new))
        old.replace_all_uses_with(new, replace_graph_outputs=True)
    graph.insert_before(branch, nodes)
    for unused in with_bodies(branch):
        for index in range(len(unused.inputs)):
            unused.replace_input_with(index, None)
    graph.remove(branch)
