"""Compares two models of any kind, such as a network and its port to another framework."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import onnx_ir as ir

from onnxport._commands.stages.advice import advised, lacks_weights, on_weights
from onnxport._commands.stages.building import reading_of
from onnxport._commands.stages.capturing import capture_or_outline, inputs_implied_by, started_reference
from onnxport._commands.stages.examining import Examination, criteria_of, heard, on_clipping
from onnxport._commands.stages.pairs import examine_model, with_divergence
from onnxport._commands.stages.recording import Evidence, gather, subject_of, widened
from onnxport._commands.stages.reporting import reporting_failure, verdict_on
from onnxport._commands.stages.settings import Settings, VerifyOptions, split_options
from onnxport._io.onnx_file import is_onnx_file, load_sound_model, with_shapes
from onnxport._model.capture import Capture
from onnxport._model.contracts import Reference
from onnxport._model.facts import Facts
from onnxport._model.findings import Findings
from onnxport._model.graphs import describe, real_inputs
from onnxport._model.inputs import InputSpec, input_specs
from onnxport._plugins.manager import Plugins
from onnxport._report.report import Report
from onnxport._verify.judging.budget import advice_on
from onnxport._verify.probes.prober import Subject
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
    hooks = Plugins(plugins)
    maps = _Maps(input_map or {}, output_map)
    with contextlib.ExitStack() as stack:
        # A file declares its inputs, which the first model may need. A second model gets them from the first.
        open_second = functools.partial(_open, stack, hooks, second, second_options or {})
        file = open_second() if is_onnx_file(second) else None
        implied = declared_specs(file.capture.graph) if file else None
        one = _open(stack, hooks, first, first_options or {}, shared=options, inputs=inputs, implied=implied)

        report = Report(one.capture.framework, inputs=describe(one.capture.graph.inputs), notes=one.capture.notes)
        with reporting_failure(report):
            if file:
                sizes_are_given = inputs is not None or is_onnx_file(first)
                examination = _against_file(hooks, one, file, Path(second), maps, sizes_are_given=sizes_are_given)
            else:
                examination = _against_model(hooks, one, open_second, maps)
            if one.lacks_weights:
                notes = on_weights(one.capture, file.model if file else None, "--option-a weights=FILE")
                examination = advised(examination, notes)
            return verdict_on(report, examination, strict=one.settings.options.strict)


class _Maps(NamedTuple):
    inputs: Mapping[str, str]
    outputs: Mapping[str, str] | None


@dataclass(frozen=True)
class _Side:
    settings: Settings
    capture: Capture
    reference: Callable[[], Reference]
    model: ir.Model | None
    """The file, or our translation."""
    facts: Facts
    lacks_weights: bool = False


def _open(
    stack: contextlib.ExitStack,
    hooks: Plugins,
    source: Any,
    own: Mapping[str, Any],
    *,
    shared: Mapping[str, Any] | None = None,
    inputs: Any = None,
    implied: Sequence[InputSpec] | None = None,
) -> _Side:
    """`own` are the options for this side, and `shared` those of the comparison, which no framework takes away."""
    of_comparison, rest = split_options(shared or {}, VerifyOptions)
    options = {**own, **rest}
    name = options.pop("framework", None)
    framework = None if is_onnx_file(source) else hooks.framework_for(source, inputs, name)
    of_side, of_framework = split_options(options, VerifyOptions, framework)
    settings = Settings.of(hooks, VerifyOptions(**of_side | of_comparison))

    if framework is None:
        path = Path(source)
        model = with_shapes(load_sound_model(path))
        reference, untouched = OnnxReference(path, model.clone(), settings.runtimes[0]), model.clone()
        capture = capture_file(path, model.graph, input_specs(inputs))
        return _Side(settings, capture, lambda: reference, untouched, table_ranges(model.graph))

    implied = inputs_implied_by(settings) or implied
    capture = capture_or_outline(hooks, framework, source, inputs, of_framework, implied)
    started = stack.enter_context(started_reference(hooks, capture))
    return _Side(
        settings, capture, started, *reading_of(capture, hooks), lacks_weights(source, framework, of_framework)
    )


def _against_file(
    hooks: Plugins, one: _Side, other: _Side, path: Path, maps: _Maps, *, sizes_are_given: bool
) -> Examination:
    assert other.model is not None
    pairing = Pairing.of(one.capture, other.capture, *maps)
    by_name = {value.name: value for value in real_inputs(other.model.graph)}
    alignment = Alignment({ours: by_name[theirs] for ours, theirs in pairing.inputs.items()}, pairing.second_outputs)
    subject = widened(subject_of(one.capture, one.facts), other.model, alignment, asked=sizes_are_given)
    file = alignment.staged(path, other.model)
    evidence = _paired(_evidence(hooks, one, subject), pairing)
    criteria = criteria_of(hooks, one.settings)

    def judged(evidence: Evidence) -> Findings:
        findings = verify(file, evidence.recording, evidence.original, other.settings.runtimes, (), criteria)
        return findings + advice_on(file.model, findings, criteria.budget) + on_clipping(file.model, findings)

    return with_divergence(heard(evidence, criteria, judged), _renamed(other, pairing), other.capture.graph)


def _against_model(hooks: Plugins, one: _Side, open_second: Callable[..., _Side], maps: _Maps) -> Examination:
    evidence = _evidence(hooks, one, subject_of(one.capture, one.facts))
    # The first probe serves the second model as its example.
    example = input_specs(evidence.recording.observations[0].inputs)
    other = open_second(implied=[replace(spec, name=maps.inputs.get(str(spec.name))) for spec in example])
    pairing = Pairing.of(one.capture, other.capture, *maps)
    criteria = criteria_of(hooks, one.settings)
    examination = examine_model(_renamed(other, pairing), other.capture.graph, _paired(evidence, pairing), criteria)
    notes = on_weights(other.capture, one.model, "--option-b weights=FILE")
    return advised(examination, notes) if other.lacks_weights else examination


def _evidence(hooks: Plugins, side: _Side, subject: Subject) -> Evidence:
    original = Original(side.reference(), side.capture.graph, side.model)
    return gather(original, subject, side.capture, hooks, side.settings, extremes=not side.settings.budget)


def _renamed(second: _Side, pairing: Pairing) -> Reference:
    return Renamed(second.reference(), pairing.inputs, pairing.second_outputs)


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
