"""Hands the user's own graph to real MXNet."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import onnx_ir as ir

from onnxport.plugin import Capture, Reference
from onnxport_mxnet._capture.model import Original
from onnxport_mxnet._reference._equal_graph import in_float32
from onnxport_mxnet._reference._model import ParamsFile, open_reference
from onnxport_mxnet._symbols.op_facts import LOSS_HEADS
from onnxport_mxnet._symbols.symbol import Entry
from onnxport_mxnet._symbols.training import inference_inputs

_SAVES_AUXILIARY_STATES = 900


def open_original(capture: Capture) -> Reference:
    original: Original = capture.source
    text, positions = _symbol_json(original)
    source, initializers = original.source, capture.graph.initializers
    weights = {name: _stored(value.const_value) for name, value in initializers.items() if value.const_value}
    as_read = source.weights_as_read and {name: _stored(source.weights_as_read[name]) for name in weights}
    variables = [*capture.graph.inputs, *initializers.values()]
    return open_reference(
        in_float32(text) if original.options.float32 else text,
        weights,
        [str(value.name) for value in capture.graph.inputs],
        values={name: (positions[entry.node], entry.output) for name, entry in original.captured.entries.items()},
        float16_variables={str(value.name) for value in variables if value.dtype == ir.DataType.FLOAT16},
        library=original.options.mxnet_library,
        offline=original.options.offline,
        params_file=ParamsFile(source.params_file, str(source.weights_origin), as_read) if source.params_file else None,
    )


def _stored(tensor: ir.TensorProtocol) -> Any:
    """A sparse or compressed weight is unpacked only while it is sent."""
    return tensor if isinstance(tensor, ir.LazyTensor) else tensor.numpy()


def _symbol_json(original: Original) -> tuple[str, Mapping[int, int]]:
    """The graph as it was saved, and where each node went.

    It is cut, its layers have unique names, and it has no annotations, since `__shape__` would pin the training batch
    size. Op aliases, attribute strings and the upgrades of old files are left to MXNet, so that verification checks
    our reading of them.
    """
    symbol = original.source.symbol
    nodes: list[dict[str, Any]] = []
    positions: dict[int, int] = {}

    def reference(entry: Entry) -> list[int]:
        return [positions[entry.node], entry.output, 0]

    for index in symbol.walk(original.heads, inference_inputs):
        node = symbol.nodes[index]
        name = original.captured.layer_names.get(index, node.name)
        entries = inference_inputs(node)
        if symbol.mxnet_version < _SAVES_AUXILIARY_STATES and name == node.name:
            entries = [entry for entry in entries if symbol.nodes[entry.node].saved]
        inputs = [reference(entry) for entry in entries]
        if node.op in LOSS_HEADS:
            inputs.append([len(nodes), 0, 0])
            nodes.append({"op": "null", "name": f"{name}_unread_label", "inputs": []})
        positions[index] = len(nodes)
        nodes.append({"op": "null", **node.saved, "name": name, "inputs": inputs})
    document = {
        "nodes": nodes,
        "arg_nodes": [position for position, node in enumerate(nodes) if node["op"] == "null"],
        "heads": [reference(head) for head in original.heads],
        "attrs": {"mxnet_version": ["int", symbol.mxnet_version], "is_np_shape": ["int", int(symbol.numpy_shapes)]},
    }
    return json.dumps(document, ensure_ascii=False), positions
