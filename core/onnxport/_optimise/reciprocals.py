"""Keeps ONNX Runtime from turning `1 / x * y` into `y / x`, which it does even for integers."""

from __future__ import annotations

import onnx_ir as ir

from onnxport._optimise.editing import operand, standard_nodes
from onnxport._translate.building.builder import Builder
from onnxport._translate.building.value import Value
from onnxport._translate.replace import replace_node


def shield_integer_reciprocals(model: ir.Model) -> None:
    foldable: set[ir.Value] = set()
    for node in list(standard_nodes(model.graph)):
        if all(value is None or value.const_value is not None or value in foldable for value in node.inputs):
            foldable.update(node.outputs)
        elif node.op_type == "Div" and _may_be_a_lone_one(operand(node), foldable):
            replace_node(model, node, _divide)


def _may_be_a_lone_one(dividend: ir.Value, foldable: set[ir.Value]) -> bool:
    if dividend.dtype is None or not dividend.dtype.is_integer():
        return False
    constant = dividend.const_value
    return dividend in foldable if constant is None else constant.size == 1 and constant.numpy().item() == 1


def _divide(op: Builder, dividend: Value, divisor: Value) -> Value:
    """A quotient that has several readers is left alone."""
    quotient = dividend / divisor
    return quotient + (quotient - quotient)
