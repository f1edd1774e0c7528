"""Compares two models of any kind, such as a network and its port to another framework."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import onnx_ir as ir

from onnxport._commands.stages.building import reading_of
from onnxport._commands.stages.capturing import capture_or_outline, inputs_implied_by, started_reference
from onnxport._commands.stages.examining import criteria_of, heard
from onnxport._commands.stages.pairs import examine_model, with_divergence
from onnxport._commands.stages.recording import Evidence, gather, subject_of, widened
from onnxport._commands.stages.reporting import reporting_failure, verdict_on
from onnxport._commands.stages.settings import Settings, VerifyOptions, split_options
from onnxport._io.onnx_file import is_onnx_file, load_sound_model, with_shapes
from onnxport._model.capture import Capture
from onnxport._model.contracts import Reference
from onnxport._model.facts import Facts
from onnxport._model.graphs import describe, real_inputs
from onnxport._model.inputs import InputSpec, input_specs
from onnxport._plugins.manager import Plugins
from onnxport._report.report import Report
from onnxport._verify.sides.alignment import Alignment, declared_specs
from onnxport._verify.sides.onnx_source import OnnxReference, capture_file, table_ranges
from onnxport._verify.sides.original import Original
from onnxport._verify.sides.pairing import Pairing, Renamed
from onnxport._verify.verification import verify


def compare(
    first: Any,
    second: Any,
    inputs: Any = None,
    *,
    input_map: Mapping[str, str] | None = None,
    output_map: Mapping[str, str] | None = None,
    first_options: Mapping[str, Any] | None = None,
    second_options: Mapping[str, Any] | None = None,
    plugins: Iterable[object] = (),
    **options: Any,
) -> Report:
    """Checks that `second` computes what `first` does. Each is a model of any framework, or the path of an ONNX file.

    `inputs` describe `first`. The maps lead from its names to those of `second`; without them, equal names pair up, or
    else positions. `options` are `data`, `rtol`, `atol`, `budget`, `seed` and `strict`. Raises `MismatchError` if the
    outputs differ.
    """
    hooks, input_map = Plugins(plugins), dict(input_map or {})
    with contextlib.ExitStack() as stack:
        other = _Side.open(stack, hooks, second, None, None, second_options or {}) if is_onnx_file(second) else None
        implied = declared_specs(other.capture.graph) if other else None
        one = _Side.open(stack, hooks, first, inputs, implied, {**(first_options or {}), **options})
        report = Report(one.capture.framework, inputs=describe(one.capture.graph.inputs), notes=one.capture.notes)
        stack.enter_context(reporting_failure(report))
        settings, criteria = one.settings, criteria_of(hooks, one.settings)
        original, subject = Original(one.reference(), one.capture.graph, one.model), subject_of(one.capture, one.facts)

        if other is not None and other.model is not None:
            pairing = Pairing.of(one.capture, other.capture, input_map, output_map)
            by_name = {value.name: value for value in real_inputs(other.model.graph)}
            alignment = Alignment(
                {ours: by_name[theirs] for ours, theirs in pairing.inputs.items()}, pairing.second_outputs
            )
            subject = widened(subject, other.model, alignment, asked=inputs is not None or is_onnx_file(first))
            file, runtimes = alignment.staged(Path(second), other.model), other.settings.runtimes
            evidence = _paired(
                gather(original, subject, one.capture, hooks, settings, extremes=not settings.budget), pairing
            )
            examination = heard(
                evidence, criteria, lambda each: verify(file, each.recording, each.original, runtimes, (), criteria)
            )
            theirs = Renamed(other.reference(), pairing.inputs, pairing.second_outputs)
            examination = with_divergence(examination, theirs, other.capture.graph)
        else:
            evidence = gather(original, subject, one.capture, hooks, settings, extremes=not settings.budget)
            # The first probe serves the second model as its example.
            example = input_specs(evidence.recording.observations[0].inputs)
            specs = [replace(spec, name=input_map.get(str(spec.name))) for spec in example]
            other = _Side.open(stack, hooks, second, None, specs, second_options or {})
            pairing = Pairing.of(one.capture, other.capture, input_map, output_map)
            theirs = Renamed(other.reference(), pairing.inputs, pairing.second_outputs)
            examination = examine_model(theirs, other.capture.graph, _paired(evidence, pairing), criteria)
        return verdict_on(report, examination, strict=settings.options.strict)


def _paired(evidence: Evidence, pairing: Pairing) -> Evidence:
    """With only those outputs of the first model that are compared, in their order."""
    assert evidence.original is not None
    chosen, original = pairing.first_outputs, evidence.original
    observations = [
        replace(each, outputs=[each.outputs[index] for index in chosen]) for each in evidence.recording.observations
    ]
    translation = original.translation and original.translation.clone()
    if translation:
        outputs = [translation.graph.outputs[index] for index in chosen]
        translation.graph.outputs.clear()
        translation.graph.outputs.extend(outputs)
    reference = Renamed(original.reference, {name: name for name in pairing.inputs}, chosen)
    recording = replace(evidence.recording, output_names=pairing.names, observations=observations)
    return Evidence(recording, Original(reference, original.graph, translation))


@dataclass(frozen=True)
class _Side:
    settings: Settings
    capture: Capture
    reference: Callable[[], Reference]
    model: ir.Model | None
    """The file, or our translation."""
    facts: Facts

    @classmethod
    def open(
        cls,
        stack: contextlib.ExitStack,
        hooks: Plugins,
        source: Any,
        inputs: Any,
        implied: Sequence[InputSpec] | None,
        options: Mapping[str, Any],
    ) -> _Side:
        framework = None if is_onnx_file(source) else hooks.framework_for(source, inputs, options.get("framework"))
        shared, own = split_options(
            {name: options[name] for name in options if name != "framework"}, VerifyOptions, framework
        )
        settings = Settings.of(hooks, VerifyOptions(**shared))
        if framework is not None:
            capture = capture_or_outline(hooks, framework, source, inputs, own, inputs_implied_by(settings) or implied)
            return cls(
                settings, capture, stack.enter_context(started_reference(hooks, capture)), *reading_of(capture, hooks)
            )
        path, model = Path(source), with_shapes(load_sound_model(Path(source)))
        reference, untouched = OnnxReference(path, model.clone(), settings.runtimes[0]), model.clone()
        return cls(
            settings,
            capture_file(path, model.graph, input_specs(inputs)),
            lambda: reference,
            untouched,
            table_ranges(model.graph),
        )
