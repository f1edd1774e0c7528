"""Small questions about values."""

from __future__ import annotations

import onnx_ir as ir

from onnxport._model.sizes import Dim, dims_of
from onnxport._optimise.editing import operand, small_array, source_of


class NoMatch(Exception):
    """The nodes do not compute what was looked for."""


def expect(condition: object) -> None:
    if not condition:
        raise NoMatch


def dims(value: ir.Value) -> tuple[Dim, ...]:
    if value.shape is None:
        raise NoMatch
    return dims_of(value.shape)


def fixed(dim: Dim) -> int:
    if not isinstance(dim, int) or dim <= 0:
        raise NoMatch
    return dim


def made_by(value: ir.Value | None, *op_types: str) -> ir.Node:
    node = source_of(value, *op_types)
    if node is None:
        raise NoMatch
    return node


def scalar(value: ir.Value | None) -> float | None:
    """The number that a constant of one element holds."""
    array = small_array(value)
    return float(array.item()) if array is not None and array.size == 1 else None


def with_scalar(node: ir.Node) -> tuple[ir.Value, float] | None:
    """The other operand and the number, if one of the node's two operands is a number."""
    for index in (1, 0):
        if (number := scalar(node.inputs[index])) is not None:
            return operand(node, 1 - index), number
    return None


def scaling(value: ir.Value) -> tuple[ir.Value, float] | None:
    """What `value` is a constant multiple of, and the factor."""
    if value.dtype is None or not value.dtype.is_floating_point():
        return None
    if node := source_of(value, "Mul"):
        return with_scalar(node)
    if (node := source_of(value, "Div")) and (divisor := scalar(node.inputs[1])):
        return operand(node), 1 / divisor
    return None


def is_last_axis(axis: int | None, value: ir.Value) -> bool:
    return axis in (-1, len(dims(value)) - 1)


def reduces_last_axis(node: ir.Node) -> bool:
    """Whether a reduction is over the last axis alone, and keeps it."""
    given = small_array(node.inputs[1]) if len(node.inputs) > 1 else None
    axes = list(node.attributes.get_ints("axes", ())) if given is None else given.tolist()
    return len(axes) == 1 and is_last_axis(axes[0], operand(node)) and node.attributes.get_int("keepdims", 1) == 1
