"""An ONNX file in the role of a source model."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx_ir as ir

from onnxport._model.arrays import Array
from onnxport._model.capture import Capture
from onnxport._model.contracts import Runtime
from onnxport._model.errors import InputError, RejectedInputError
from onnxport._model.facts import Facts, IndexRange, origins
from onnxport._model.graphs import names_of, real_inputs
from onnxport._model.inputs import InputSpec, dynamic_dimensions
from onnxport._verify.sides.alignment import declared_specs
from onnxport._verify.sides.approximation import Approximations
from onnxport._verify.sides.candidate import one_line
from onnxport._verify.sides.nudging import nudge
from onnxport._verify.sides.surgery import Part

_APPROXIMATE_RUNS = 3


def capture_file(path: Path, graph: ir.Graph, given: Sequence[InputSpec]) -> Capture:
    """Gives the inputs of `graph` the shapes that the user describes, or else those that it declares."""
    declared, specs = real_inputs(graph), given or declared_specs(graph)
    if len(specs) != len(declared):
        raise InputError(f"'{path}' has {len(declared)} inputs; describe each with --input")
    for value in (*declared, *graph.outputs):
        if not isinstance(value.type, ir.TensorType | None) or value.dtype == ir.DataType.STRING:
            raise InputError(f"'{value.name}' of '{path}' is not a tensor of numbers, and only those can be compared")
    by_name = {spec.name: spec for spec in specs}
    if by_name.keys() == {value.name for value in declared}:
        specs = [by_name[value.name] for value in declared]
    example = {}
    for value, spec in zip(declared, specs, strict=True):
        value.shape = spec.shape
        if spec.example is not None:
            example[str(value.name)] = spec.example
    graph.inputs.clear()
    graph.inputs.extend(declared)
    return Capture("onnx", graph, dynamic=dynamic_dimensions(specs), example=example)


def table_ranges(graph: ir.Graph) -> Facts:
    facts = Facts()
    for node in graph:
        table, indices = (*node.inputs, None, None)[:2]
        if node.op_type == "Gather" and table and indices and table.const_value is not None:
            rows = table.const_value.shape.numpy()[node.attributes.get_int("axis", 0)]
            facts.index_ranges += [IndexRange(str(origin.name), 0, rows - 1) for origin in origins(indices)]
    return facts


class OnnxReference:
    def __init__(self, path: Path, model: ir.Model, runtime: Runtime) -> None:
        self.description = f"{path.name} in {runtime.description}"
        self._model, self._runtime, self._approximations = model, runtime, Approximations(model, runtime)
        try:
            self._session = runtime.load(path)
        except Exception as error:
            raise InputError(f"{runtime.description} cannot load '{path}': {one_line(error)}") from None

    def run(self, inputs: Mapping[str, Array]) -> list[Array]:
        try:
            return self._session(inputs)
        except Exception as error:
            raise RejectedInputError(one_line(error)) from None

    def trace(self, inputs: Mapping[str, Array], names: Sequence[str]) -> dict[str, Array]:
        return Part(self._model, names).run(self._runtime, inputs)

    def run_nudged(self, inputs: Mapping[str, Array], seed: int) -> list[Array]:
        """The first runs show what the runtime's approximations do, and later ones move the weights."""
        with contextlib.suppress(Exception):
            if seed < len(runs := self._approximations.runs(inputs) if seed < _APPROXIMATE_RUNS else []):
                return runs[seed]
        part = Part(self._model, outputs := names_of(self._model.graph.outputs))
        for name, value in part.model.graph.initializers.items():
            if value.const_value is not None and value.const_value.size > 1:
                value.const_value = ir.Tensor(nudge({name: value.const_value.numpy()}, seed)[name], name=name)
        try:
            results = part.run(self._runtime, inputs)
        except Exception as error:
            raise RejectedInputError(one_line(error)) from None
        return [results[name] for name in outputs]

    def close(self) -> None:
        pass
