"""The ONNX ops that an autograd Function's `symbolic` wrote."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import onnx
import onnx_ir as ir

from onnxport import Builder, UnsupportedError, Value, translates
from onnxport_torch._stand_ins.symbolic import graph_of

# Most symbolics were written when these inputs were attributes.
_FORMER_ATTRIBUTES = {"axes", "split", "min", "max", "k", "pads", "starts", "ends"}
_GRID_MODES = {"bilinear": "linear", "bicubic": "cubic"}


@translates("stand_in::symbolic")
def symbolic(op: Builder, inputs: Sequence[Value], text: str) -> list[Value]:
    graph = graph_of(text)
    values: dict[ir.Value | None, Any] = {None: None, **dict(zip(graph.inputs, inputs, strict=True))}
    for node in graph:
        given = [values[each] for each in node.inputs]
        try:
            results = _custom(op, node, given) if node.domain else _standard(op, node, given)
        except (ValueError, TypeError, KeyError) as error:
            raise UnsupportedError(f"the symbolic of {graph.name} writes an invalid {node.op_type}: {error}") from None
        values.update(zip(node.outputs, results, strict=True))
    return [values[each] for each in graph.outputs]


def _attributes(node: ir.Node) -> dict[str, Any]:
    return {
        name: each.as_tensor().numpy() if each.type.name == "TENSOR" else each.value
        for name, each in node.attributes.items()
    }


def _standard(op: Builder, node: ir.Node, inputs: list[Any]) -> list[Value]:
    attributes = _attributes(node)
    if node.op_type == "Constant" and "value" in attributes:
        return [op.tensor(attributes["value"])]
    if node.op_type == "GridSample" and attributes.get("mode") in _GRID_MODES:
        attributes["mode"] = _GRID_MODES[attributes["mode"]]
    if onnx.defs.has(node.op_type):
        for index, slot in enumerate(onnx.defs.get_schema(node.op_type).inputs):
            if (name := slot.name.lower()) in _FORMER_ATTRIBUTES & attributes.keys() and index >= len(inputs):
                value = attributes.pop(name)
                inputs = [*inputs, *[None] * (index - len(inputs)), [value] if name == "k" else value]
    return op.emit(node.op_type, *inputs, outputs=len(node.outputs), **attributes)


def _custom(op: Builder, node: ir.Node, inputs: list[Any]) -> list[Value]:
    results = []
    for output in node.outputs:
        # A result of the symbolic is declared on the Identity that follows it.
        declared = next(
            (
                user.outputs[0]
                for user in output.consumers()
                if user.outputs[0].is_graph_output() and user.op_type == "Identity"
            ),
            output,
        )
        if declared.dtype is None or declared.shape is None:
            raise UnsupportedError(f"the type of {node.domain}::{node.op_type} is not known; state it with setType")
        results.append((declared.dtype, [dim if isinstance(dim, int) else None for dim in declared.shape]))
    return op.custom(node.domain, node.op_type, inputs, results, **_attributes(node))
