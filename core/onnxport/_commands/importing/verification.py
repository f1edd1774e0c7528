"""Compares the files that an import wrote, run by their framework, with the ONNX file."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx_ir as ir

from onnxport._commands.compare import judge_pair
from onnxport._commands.job import Job
from onnxport._model.arrays import Array
from onnxport._model.capture import Capture
from onnxport._model.contracts import Reference
from onnxport._model.errors import InputError, RejectedInputError
from onnxport._model.inputs import InputSpec
from onnxport._report.errors import NotVerifiedError
from onnxport._verify import traits
from onnxport._verify.draws import nudge
from onnxport._verify.judge import Judge
from onnxport._verify.onnx_source import OnnxReference, table_ranges
from onnxport._verify.surgery import Part


class _Original(OnnxReference):
    def run_nudged(self, inputs: Mapping[str, Array], seed: int) -> list[Array]:
        """A model of integer inputs shows its rounding noise only when its weights move."""
        part = Part(self._model, [str(value.name) for value in self._model.graph.outputs])
        for name, value in part.model.graph.initializers.items():
            if value.const_value is not None and value.const_value.size > 1:
                value.const_value = ir.Tensor(nudge({name: value.const_value.numpy()}, seed)[name], name=name)
        return part.run(self._runtime, part.feeds(inputs))[0]


@dataclasses.dataclass
class _Imported:
    """The imported model under ONNX's names, and with ONNX's scalars where the framework has only vectors."""

    reference: Reference
    inputs: Mapping[str, InputSpec]
    outputs: Sequence[ir.Value]

    @property
    def description(self) -> str:
        return self.reference.description

    def _feeds(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        return {str(spec.name): inputs[name].reshape(spec.shape.numpy()) for name, spec in self.inputs.items()}

    def run(self, inputs: Mapping[str, Array]) -> list[Array]:
        results = self.reference.run(self._feeds(inputs))
        scalars = {index for index, value in enumerate(self.outputs) if value.shape == ir.Shape([])}
        return [each.reshape(()) if index in scalars and each.size == 1 else each for index, each in enumerate(results)]

    def trace(self, inputs: Mapping[str, Array], names: Sequence[str]) -> dict[str, Array]:
        return self.reference.trace(self._feeds(inputs), names)

    def close(self) -> None:
        self.reference.close()


def verify_import(
    job: Job,
    path: Path,
    model: ir.Model,
    example: Mapping[str, Array],
    written: Capture,
    inputs: Mapping[str, InputSpec],
    outputs: Sequence[ir.Value],
) -> None:
    """Raises unless `written` computes what the file at `path` does. `model` is that file, with fixed shapes."""
    graph = model.graph
    with job.started_reference(written):
        imported = _Imported(job.require_reference(), inputs, outputs)
        try:
            original = _Original(path, model, job.runtimes[0])
        except InputError as error:
            raise NotVerifiedError(str(error)) from None
        source = Capture("onnx", graph, example=example)
        observations = job.observations(source, graph.inputs, {}, table_ranges(graph))
        standard = dataclasses.replace(
            job.standard(_precision(graph)), saturates=traits.saturates(graph), decides=any(map(traits.decides, graph))
        )
        judge = Judge([str(value.name) for value in graph.outputs], standard)
        job.reference = original  # The probes come from this side.
        try:
            judge_pair(job, judge, observations, (graph, original), (written.graph, imported))
        except RejectedInputError as error:
            raise InputError(f"{original.description} rejects the inputs: {error}") from None
        finally:
            imported.close()


def _precision(graph: ir.Graph) -> str | None:
    """Runtimes round between float16 layers where they please, even if the outputs are wider."""
    weights = (value.const_value for value in graph.initializers.values())
    return "float16" if any(weight and weight.dtype == ir.DataType.FLOAT16 for weight in weights) else None
