"""Computes once what several nodes compute alike, and stores equal constants once."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import MutableMapping

import onnx_ir as ir

from onnxport._model.graphs import bodies
from onnxport._optimise.editing import SMALL_BYTES, forward, is_used, record_merge
from onnxport._optimise.evaluation import RANDOM

_COMPARABLE = {ir.AttributeType[name] for name in ("FLOAT", "FLOATS", "INT", "INTS", "STRING", "STRINGS", "TENSOR")}


def merge_common_subexpressions(model: ir.Model) -> None:
    constants: dict[object, ir.Value] = {}
    for value in model.graph.initializers.values():
        if value.const_value is not None and not value.is_graph_input() and not value.is_graph_output():
            first = constants.setdefault(_tensor_key(value.const_value), value)
            if first is not value:
                value.replace_all_uses_with(first)
    _merge(model.graph, {})


def _tensor_key(tensor: ir.TensorProtocol) -> object:
    small = tensor.nbytes <= SMALL_BYTES
    return (tensor.dtype, tensor.shape.numpy(), tensor.tobytes()) if small else id(tensor)


def _attributes_key(node: ir.Node) -> object:
    # Unlike ==, repr tells -0.0 from 0.0.
    return frozenset(
        (name, _tensor_key(attribute.value) if attribute.type is ir.AttributeType.TENSOR else repr(attribute.value))
        for name, attribute in node.attributes.items()
    )


def _merge(graph: ir.Graph, seen: MutableMapping[object, ir.Node]) -> None:
    for node in graph:
        for body in bodies(node):
            _merge(body, ChainMap({}, seen))
        if (
            node.domain
            or node.op_type in RANDOM
            or any(each.type not in _COMPARABLE for each in node.attributes.values())
        ):
            continue
        key = (
            node.op_type,
            tuple(node.inputs),
            tuple(bool(value.name) for value in node.outputs),
            _attributes_key(node),
        )
        first = seen.get(key)
        if first is None or first.graph is None:
            seen[key] = node
            continue
        record_merge(first, node)
        for old, new in zip(node.outputs, first.outputs, strict=True):
            if is_used(old):
                forward(old, new)
