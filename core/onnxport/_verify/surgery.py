"""Runs parts of an ONNX model, on values taken from the reference."""

from __future__ import annotations

import tempfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from onnxport._io.publishing import saving
from onnxport._model.arrays import Array
from onnxport._model.contracts import Runtime

GIVEN = " (given)"


def values_by_name(graph: ir.Graph) -> dict[str, ir.Value]:
    """The tensors that the main graph's nodes compute."""
    computed = (value for node in graph for value in node.outputs)
    return {value.name: value for value in computed if value.name and not isinstance(value.type, ir.SequenceType)}


class Part:
    """The nodes that compute `wanted`, where each `given` value is read from outside in place of being computed."""

    def __init__(self, model: ir.Model, wanted: Sequence[str], given: Collection[str] = ()) -> None:
        self.model = model.clone()
        graph = self.model.graph
        values = values_by_name(graph) | {str(value.name): value for value in (*graph.inputs, *graph.outputs)}
        graph.outputs.clear()
        self.sources = {str(value.name): str(value.name) for value in graph.inputs}
        for name in given:
            stand_in = ir.Value(name=name + GIVEN, type=values[name].type)
            values[name].replace_all_uses_with(stand_in)
            graph.inputs.append(stand_in)
            self.sources[name + GIVEN] = name
        graph.outputs.extend(values[name] for name in wanted)
        RemoveUnusedNodesPass()(self.model)
        kept = {value for node in graph.all_nodes() for value in node.inputs} | set(graph.outputs)
        inputs = [value for value in graph.inputs if value in kept and value.const_value is None]
        graph.inputs.clear()
        graph.inputs.extend(inputs)
        self.sources = {str(value.name): self.sources[str(value.name)] for value in inputs}
        # A faulty model's declared shapes may be wrong too.
        for node in graph:
            for value in node.outputs:
                value.shape = None

    def feeds(self, values: Mapping[str, Array]) -> dict[str, Array]:
        return {name: values[source] for name, source in self.sources.items()}

    def run(self, runtime: Runtime, *feeds: Mapping[str, Array]) -> list[list[Array]]:
        """The outputs for each of `feeds`, which all have the same shapes."""
        for value in self.model.graph.inputs:
            array = feeds[0][str(value.name)]
            value.dtype = ir.DataType.from_numpy(array.dtype) if value.dtype is None else value.dtype
            value.shape = ir.Shape(array.shape)
        with tempfile.TemporaryDirectory() as folder, saving(self.model, Path(folder, "part.onnx")) as path:
            session = runtime.load(path)
            return [session(each) for each in feeds]
