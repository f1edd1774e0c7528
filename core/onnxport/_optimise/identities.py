"""Removes the nodes that give back their input bit for bit, and the casts that change nothing."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from onnxport._optimise.dtypes import holds
from onnxport._optimise.editing import (
    Rule,
    apply_rules,
    forward,
    is_used,
    operand,
    optional,
    same_shape,
    set_input,
    small_array,
    source_of,
    take_over,
)

# The number that changes nothing, and the inputs where it may stand. In floats, -0 + 0 is not -0, but -0 + -0 is.
_NEUTRAL = {
    "Add": (-0.0, (0, 1)),
    "And": (1.0, (0, 1)),
    "Div": (1.0, (1,)),
    "Mul": (1.0, (0, 1)),
    "Or": (0.0, (0, 1)),
    "Pow": (1.0, (1,)),
    "Sub": (0.0, (1,)),
    "Xor": (0.0, (0, 1)),
}


def remove_identities(model: ir.Model) -> None:
    apply_rules(model, _RULES)


def _bypass(node: ir.Node) -> None:
    forward(node.outputs[0], operand(node))


def _single_operand(model: ir.Model, node: ir.Node) -> None:
    if len(node.inputs) == 1:
        _bypass(node)


def _single_part(model: ir.Model, node: ir.Node) -> None:
    if len(node.outputs) == 1:
        _bypass(node)


def _same_shape(model: ir.Model, node: ir.Node) -> None:
    if same_shape(operand(node), node.outputs[0]):
        _bypass(node)


def _neutral_operand(model: ir.Model, node: ir.Node) -> None:
    neutral, places = _NEUTRAL[node.op_type]
    for place in places:
        array, other = small_array(node.inputs[place]), operand(node, 1 - place)
        if array is None or array.tobytes() != np.full(array.shape, neutral).astype(array.dtype).tobytes():
            continue
        if array.ndim == 0 or same_shape(other, node.outputs[0]):
            forward(node.outputs[0], other)
            return


def _one_sided_choice(model: ir.Model, node: ir.Node) -> None:
    condition = small_array(node.inputs[0])
    if condition is not None and (condition.all() or not condition.any()):
        chosen = operand(node, 1 if condition.all() else 2)
        if same_shape(chosen, node.outputs[0]):
            forward(node.outputs[0], chosen)


def _own_inverse(model: ir.Model, node: ir.Node) -> None:
    if first := source_of(node.inputs[0], node.op_type):
        forward(node.outputs[0], operand(first))


def _repeated(model: ir.Model, node: ir.Node) -> None:
    if source_of(node.inputs[0], node.op_type):
        _bypass(node)


def _no_padding(model: ir.Model, node: ir.Node) -> None:
    pads = small_array(node.inputs[1])
    if pads is not None and not pads.any():
        _bypass(node)


def _idle_dropout(model: ir.Model, node: ir.Node) -> None:
    training = optional(node, 2)
    flag = np.array(False) if training is None else small_array(training)
    if flag is not None and not flag and not any(map(is_used, node.outputs[1:])):
        _bypass(node)


def _cast(model: ir.Model, node: ir.Node) -> None:
    if first := source_of(node.inputs[0], "Cast"):
        original, between = operand(first).dtype, first.outputs[0].dtype
        if original and between and (original == DataType.BOOL or holds(between, original)):
            set_input(node, 0, operand(first))
    if operand(node).dtype == node.attributes.get_int("to"):
        _bypass(node)


def _decided_branch(model: ir.Model, node: ir.Node) -> None:
    condition = small_array(node.inputs[0])
    if condition is None:
        return
    branch = node.attributes["then_branch" if condition.item() else "else_branch"].as_graph()
    if branch.initializers:
        return
    nodes, results = list(branch), list(branch.outputs)
    branch.outputs.clear()
    branch.remove(nodes)
    # The copies keep the branch's results alive, and are visited after its nodes.
    copies = [ir.node("Identity", [result], metadata_props=dict(node.metadata_props)) for result in results]
    node.append([*nodes, *copies])
    for output, copy in zip(node.outputs, copies, strict=True):
        copy.outputs[0].type = output.type
        take_over(output, copy.outputs[0])


_RULES: dict[str, list[Rule]] = {
    **{op_type: [_neutral_operand] for op_type in _NEUTRAL},
    **{op_type: [_single_operand] for op_type in ("Concat", "Identity", "Max", "Mean", "Min", "Sum")},
    **{op_type: [_same_shape] for op_type in ("Expand", "Tile")},
    **{op_type: [_own_inverse] for op_type in ("Neg", "Not")},
    **{op_type: [_repeated] for op_type in ("Abs", "Ceil", "Floor", "Relu", "Round")},
    "Cast": [_cast],
    "Dropout": [_idle_dropout],
    "If": [_decided_branch],
    "Pad": [_no_padding],
    "Split": [_single_part],
    "Where": [_one_sided_choice],
}
