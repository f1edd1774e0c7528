"""Compares the files that an import wrote, run by their framework, with the ONNX file."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

import onnx_ir as ir

from onnxport._commands.stages.capturing import started_reference
from onnxport._commands.stages.examining import Examination, criteria_of
from onnxport._commands.stages.pairs import examine_model
from onnxport._commands.stages.recording import gather, subject_of
from onnxport._commands.stages.settings import Settings
from onnxport._model.arrays import Array
from onnxport._model.capture import Capture
from onnxport._model.contracts import Reference
from onnxport._model.errors import InputError, RejectedInputError
from onnxport._model.inputs import InputSpec
from onnxport._plugins.manager import Plugins
from onnxport._report.errors import NotVerifiedError
from onnxport._verify.sides.candidate import Staged
from onnxport._verify.sides.onnx_source import OnnxReference, table_ranges
from onnxport._verify.sides.original import Original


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


def examine_import(
    file: Staged,
    example: Mapping[str, Array],
    written: Capture,
    inputs: Mapping[str, InputSpec],
    outputs: Sequence[ir.Value],
    plugins: Plugins,
    settings: Settings,
) -> Examination:
    """Judges `written` against the ONNX file, whose model has fixed shapes here."""
    graph, precision = file.model.graph, _precision(file.model.graph)
    with started_reference(plugins, written) as reference:
        imported = _Imported(reference(), inputs, outputs)
        try:
            original = Original(OnnxReference(file.path, file.model, settings.runtimes[0]), graph, file.model)
        except InputError as error:
            raise NotVerifiedError(str(error)) from None
        source = Capture("onnx", graph, example=example)
        try:
            evidence = gather(
                original, subject_of(source, table_ranges(graph)), source, plugins, settings, precision=precision
            )
        except RejectedInputError as error:
            raise InputError(f"{original.description} rejects the inputs: {error}") from None
        return examine_model(imported, written.graph, evidence, criteria_of(plugins, settings, precision))


def _precision(graph: ir.Graph) -> str | None:
    """Runtimes round between float16 layers where they please, even if the outputs are wider."""
    weights = (value.const_value for value in graph.initializers.values())
    return "float16" if any(weight and weight.dtype == ir.DataType.FLOAT16 for weight in weights) else None
