"""Runs parts of an ONNX model, on values taken from elsewhere."""

from __future__ import annotations

import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from onnxport._io.publishing import saving
from onnxport._model.arrays import Array, is_float
from onnxport._model.contracts import Runtime, Session
from onnxport._targets.runtimes import OnnxRuntime
from onnxport._workers.runtime import WorkerRuntime

GIVEN = " (given)"


def values_by_name(graph: ir.Graph) -> dict[str, ir.Value]:
    """The tensors that the main graph's nodes compute."""
    computed = (value for node in graph for value in node.outputs)
    return {value.name: value for value in computed if value.name and not isinstance(value.type, ir.SequenceType)}


def load(model: ir.Model, runtime: Runtime) -> Session:
    folder = tempfile.TemporaryDirectory(prefix="onnxport-", ignore_cleanup_errors=True)
    with saving(model, path := Path(folder.name, "model.onnx")):
        pass
    session = (replace(runtime, of_parts=True) if isinstance(runtime, OnnxRuntime) else runtime).load(path)

    def run(inputs: Mapping[str, Array], _kept: object = folder) -> list[Array]:  # A runtime may read the file late.
        return session(inputs)

    return run


def with_all_shapes_open(model: ir.Model) -> ir.Model:
    """A faulty model's declared shapes may be wrong too."""
    for node in model.graph:
        for value in node.outputs:
            value.shape = None
    return model


class Part:
    """The nodes that compute `wanted`, where each `given` value is read from outside in place of being computed."""

    def __init__(self, model: ir.Model, wanted: Sequence[str], given: Collection[str] = ()) -> None:
        self.model, self._wanted = with_all_shapes_open(model.clone()), list(dict.fromkeys(wanted))
        self._declared = {name: value.shape for name, value in values_by_name(model.graph).items()}
        graph = self.model.graph
        values = values_by_name(graph) | {str(value.name): value for value in (*graph.inputs, *graph.outputs)}
        graph.outputs.clear()
        self.sources = {str(value.name): str(value.name) for value in graph.inputs}
        for name in dict.fromkeys(given):
            stand_in = ir.Value(name=name + GIVEN, type=values[name].type)
            values[name].replace_all_uses_with(stand_in)
            graph.inputs.append(stand_in)
            self.sources[name + GIVEN] = name
        graph.outputs.extend(values[name] for name in self._wanted)
        RemoveUnusedNodesPass()(self.model)
        kept = {value for node in graph.all_nodes() for value in node.inputs} | set(graph.outputs)
        inputs = [value for value in graph.inputs if value in kept and value.const_value is None]
        graph.inputs.clear()
        graph.inputs.extend(inputs)
        self.sources = {str(value.name): self.sources[str(value.name)] for value in inputs}
        self._session: Session | None = None

    def feeds(self, values: Mapping[str, Array]) -> dict[str, Array]:
        """The part's own inputs. A float takes the precision that the model has in its place."""
        feeds = {}
        for value in self.model.graph.inputs:
            array = values[self.sources[str(value.name)]]
            narrower = value.dtype is not None and value.dtype.is_floating_point() and is_float(array.dtype)
            feeds[str(value.name)] = (
                array.astype(value.dtype.numpy(), copy=False) if value.dtype and narrower else array
            )
        return feeds

    def run(self, runtime: Runtime, values: Mapping[str, Array]) -> dict[str, Array]:
        """The wanted values. The first call loads the part, and fixes the shapes of the given values."""
        feeds = self.feeds(values)
        if self._session is None:
            for value in self.model.graph.inputs:
                array = feeds[str(value.name)]
                value.dtype = ir.DataType.from_numpy(array.dtype) if value.dtype is None else value.dtype
                value.shape = ir.Shape(array.shape) if value.shape is None else value.shape
            if isinstance(runtime, WorkerRuntime):  # Some read no file without them, or need them to rank a result.
                for value in self.model.graph.outputs:
                    value.shape = self._declared.get(str(value.name), value.shape)
            self._session = load(self.model, runtime)
        return dict(zip(self._wanted, self._session(feeds), strict=True))
