"""Writes the Einsums on both sides of a softmax as matrix products, so that attention can be recognised."""

from __future__ import annotations

import onnx_ir as ir

from onnxport._fuse.base.splicing import Splice
from onnxport._optimise.editing import op_set, source_of
from onnxport._translate.building.rewrites import EXPANSIONS

_ON_SCORES = op_set("Add Div Mul Reshape Softmax Sub Tanh Where")
_LONGEST_CHAIN = 8


def expand_contractions(model: ir.Model, graph: ir.Graph) -> bool:
    wanted: set[ir.Node] = set()
    for node in graph:
        if _is_product(node) and source_of(node.inputs[0], "Softmax"):
            wanted.update([node, *_products_before(node.inputs[0], _LONGEST_CHAIN)])
    found = [node for node in graph if node in wanted and node.op_type == "Einsum"]
    splice = Splice(model)
    for node in found:
        splice.begin(node)
        operands = [splice.use(value) for value in node.inputs if value]
        settings = {"equation": node.attributes["equation"].as_string()}
        results = EXPANSIONS["Einsum"](splice.op, "Einsum", operands, settings, 1)
        assert results is not None
        splice.insert_before(node)
        splice.replace(node.outputs[0], results[0])
    return bool(found)


def _is_product(node: ir.Node) -> bool:
    known = all(value is not None and value.shape is not None for value in node.inputs)
    return node.op_type in ("Einsum", "MatMul") and not node.domain and len(node.inputs) == 2 and known


def _products_before(value: ir.Value | None, room: int) -> list[ir.Node]:
    node = source_of(value, "Einsum", *_ON_SCORES)
    if node is None or not room:
        return []
    if node.op_type == "Einsum":
        return [node] if _is_product(node) else []
    return [found for each in node.inputs for found in _products_before(each, room - 1)]
