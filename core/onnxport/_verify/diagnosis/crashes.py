"""Finds the node at which a file stops running. That needs no reference."""

from __future__ import annotations

import bisect
from collections.abc import Mapping

import onnx_ir as ir

from onnxport._model.arrays import Array
from onnxport._model.contracts import Runtime
from onnxport._model.graphs import describe, has_shape, real_inputs
from onnxport._verify.sides.surgery import Part, values_by_name


def misdeclared_input(graph: ir.Graph, inputs: Mapping[str, Array]) -> str | None:
    for value in real_inputs(graph):
        array = inputs.get(str(value.name))
        if array is not None and not (has_shape(value, array) and value.dtype and value.dtype.numpy() == array.dtype):
            taken = f"{array.dtype}{list(array.shape)}"
            return f"the file declares the input {describe([value])[0]}, but the model takes {taken}"
    return None


def first_failing_node(model: ir.Model, runtime: Runtime, inputs: Mapping[str, Array]) -> ir.Node | None:
    tensors = values_by_name(model.graph)
    nodes = [node for node in model.graph if any(value.name in tensors for value in node.outputs)]

    def fails_up_to(last: int) -> bool:
        first = set(nodes[: last + 1])
        ends = [value for node in first for value in node.outputs if first.isdisjoint(value.consumers())]
        try:
            Part(model, [str(value.name) for value in ends if value.name in tensors]).run(runtime, inputs)
        except Exception:
            return True
        return False

    index = bisect.bisect_left(range(len(nodes)), True, key=fails_up_to)
    return nodes[index] if index < len(nodes) else None
