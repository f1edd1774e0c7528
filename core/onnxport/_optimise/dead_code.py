"""Removes the nodes, optional results and weights that no output depends on."""

from __future__ import annotations

import onnx_ir as ir

from onnxport._model.graphs import bodies
from onnxport._optimise.editing import discard, is_used, op_set

# Each runs faster without its later outputs, and means the same.
_WITH_OPTIONAL_OUTPUTS = op_set("Dropout GRU LayerNormalization LSTM MaxPool RNN Unique")


def remove_dead_code(model: ir.Model) -> None:
    _sweep(model.graph)


def _sweep(graph: ir.Graph) -> None:
    for node in reversed(graph):
        if not any(map(is_used, node.outputs)):
            discard(node)
            continue
        if node.op_type in _WITH_OPTIONAL_OUTPUTS and not node.domain:
            while not is_used(node.outputs[-1]):
                node.resize_outputs(len(node.outputs) - 1)
        for body in bodies(node):
            _sweep(body)
    for name, weight in list(graph.initializers.items()):
        if not is_used(weight) and not weight.is_graph_input():
            del graph.initializers[name]
