"""Reads a tree of products as its factors, in whatever order they were multiplied."""

from __future__ import annotations

import onnx_ir as ir

from onnxport._fuse.base.reading import scalar, scaling
from onnxport._optimise.editing import operand, source_of

_MOST_DEPTH = 6


def factors(value: ir.Value, whole: ir.Value | None = None, depth: int = 0) -> tuple[float, list[ir.Value]]:
    """The constant factor and the others. `whole` is not taken apart."""
    if value is whole or depth > _MOST_DEPTH:
        return 1.0, [value]
    if scaled := scaling(value):
        number, others = factors(scaled[0], whole, depth + 1)
        return number * scaled[1], others
    if (node := source_of(value, "Pow")) and (power := scalar(node.inputs[1])) in (2, 3):
        return 1.0, [operand(node)] * int(power or 0)
    if node := source_of(value, "Mul"):
        (first, left), (second, right) = (factors(operand(node, side), whole, depth + 1) for side in (0, 1))
        return first * second, left + right
    return 1.0, [value]
