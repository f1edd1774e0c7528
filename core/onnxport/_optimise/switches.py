"""Puts nodes behind switches, so that one loaded model shows what a change costs in each layer by itself."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from onnxport._optimise.editing import is_used, take_over


def switch_name(index: int) -> str:
    return f"onnxport switch {index}"


def behind_switches(model: ir.Model, groups: Sequence[Sequence[ir.Node]]) -> dict[ir.Node, ir.Node]:
    """Gives each group a boolean input. Returns for each node the copy that runs in its place when that is set."""
    copies: dict[ir.Node, ir.Node] = {}
    for index, nodes in enumerate(groups):
        switch = ir.val(switch_name(index), ir.DataType.BOOL, ir.Shape([]))
        model.graph.inputs.append(switch)
        for node in nodes:
            node = copies.get(node, node)  # A node with two weights is behind two switches.
            used = [place for place, value in enumerate(node.outputs) if is_used(value)]
            branches = {name: _branch(node, used, name) for name in ("then_branch", "else_branch")}
            choice = ir.node("If", [switch], branches, num_outputs=len(used))
            node.append(choice)
            for place, result in zip(used, choice.outputs, strict=True):
                result.type = node.outputs[place].type
                take_over(node.outputs[place], result)
            copy = branches["then_branch"][0]
            copies |= {first: copy for first, last in copies.items() if last is node} or {node: copy}
    return copies


def _branch(node: ir.Node, used: Sequence[int], name: str) -> ir.Graph:
    outputs = [
        ir.Value(name=f"{value.name} ({name})" if place in used else "", type=value.type, shape=value.shape)
        for place, value in enumerate(node.outputs)
    ]
    copy = ir.Node(node.domain, node.op_type, node.inputs, node.attributes.values(), outputs=outputs, name=node.name)
    return ir.Graph([], [outputs[place] for place in used], nodes=[copy], name=name)
