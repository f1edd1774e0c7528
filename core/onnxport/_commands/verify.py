"""Checks a file from any exporter against a model, or against a recording of one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx_ir as ir

from onnxport._commands.ends.editing import edited
from onnxport._commands.ends.recognising import forgotten_edits
from onnxport._commands.stages.advice import advised, advising, lacks_weights, on_weights
from onnxport._commands.stages.building import reading_of
from onnxport._commands.stages.capturing import capture_or_outline, inputs_implied_by, read_ends, started_reference
from onnxport._commands.stages.examining import criteria_of, examine
from onnxport._commands.stages.recording import Evidence, gather, subject_of, widened
from onnxport._commands.stages.reporting import refuse, reporting_failure, verdict_on
from onnxport._commands.stages.settings import Settings, read_settings
from onnxport._io.files import StrPath
from onnxport._io.onnx_file import is_onnx_file, load_model, with_shapes
from onnxport._model.capture import output_names
from onnxport._model.edits import inputs_of
from onnxport._model.errors import InputError
from onnxport._model.findings import Finding
from onnxport._model.graphs import describe, names_of, real_inputs
from onnxport._plugins.manager import Plugins
from onnxport._report.report import Report
from onnxport._targets.choice import too_new_for
from onnxport._targets.portability import portability_of
from onnxport._targets.runtimes import ReferenceEvaluator
from onnxport._verify.diagnosis.reproducer import REPRODUCER_MODEL, REPRODUCER_RECORDING
from onnxport._verify.sides.alignment import Alignment, declared_specs, misfit
from onnxport._verify.sides.original import Original


def verify(
    model: Any,
    path: StrPath,
    inputs: Any = None,
    *,
    framework: str | None = None,
    fp16: bool = False,
    plugins: Iterable[object] = (),
    **options: Any,
) -> Report:
    """Compares the ONNX file at `path`, from any exporter, with `model`. Takes options and raises as `export` does.

    `model` may be None if `expected` names a recording. `fp16` says that the file was converted to float16 on purpose.
    """
    hooks, is_recorded = Plugins(plugins), options.get("expected") is not None
    if model is None and not is_recorded:
        raise InputError("there is nothing to compare the file with; give the source model, or a recording")
    source = None if is_recorded else hooks.framework_for(model, inputs, framework)
    settings, options = read_settings(hooks, options, source)
    ends, of_framework = read_ends(options, source)
    is_swapped = is_onnx_file(model) and not is_onnx_file(path)
    with advising("give the source model first, and the ONNX file second" if is_swapped else None):
        loaded = load_model(Path(path))
    settings.check_outputs(None, hooks.files, [path])

    graph = loaded.graph
    report = Report("", path=str(path), opset=loaded.opset_imports.get(""))
    report = replace(report, inputs=describe(real_inputs(graph)), outputs=describe(graph.outputs))
    implied = None if ends.asked else inputs_implied_by(settings) or declared_specs(graph)
    settings = _with_enough_runtimes(settings, with_shapes(loaded))
    precision = "float16" if fp16 else None
    criteria = criteria_of(hooks, settings, precision)
    if reason := too_new_for(settings.target, loaded):
        refuse(report, Finding(None, "not judged", reason))

    if recording := settings.recording:
        report = replace(report, framework=recording.framework)
        alignment = _alignment(report, graph, list(recording.observations[0].inputs), recording.output_names)
        report = replace(report, notes=list(alignment.notes))
        evidence = Evidence(recording).ordinary() if fp16 else Evidence(recording)
        examination = examine(alignment.staged(Path(path), loaded), evidence, criteria, hooks, settings)
        return verdict_on(report, examination, strict=settings.options.strict)

    assert source is not None
    on_edits = forgotten_edits(loaded, ends)
    with advising(on_edits):
        capture = edited(capture_or_outline(hooks, source, model, inputs, of_framework, implied), hooks, ends)
    report = replace(report, framework=capture.framework)
    alignment = _alignment(report, graph, names_of(inputs_of(capture)), output_names(capture))
    report = replace(report, notes=[*capture.notes, *alignment.notes])
    with started_reference(hooks, capture) as reference, reporting_failure(report):
        translation, facts = reading_of(capture, hooks)
        original = Original(reference(), capture.graph, translation)
        subject = widened(subject_of(capture, facts), loaded, alignment, asked=inputs is not None)
        file = alignment.staged(Path(path), loaded)
        with advising(on_edits):
            evidence = gather(
                original, subject, capture, hooks, settings, precision=precision, extremes=not settings.budget
            )
        examination = advised(examine(file, evidence, criteria, hooks, settings), [on_edits] if on_edits else [])
        if lacks_weights(model, source, of_framework):
            examination = advised(examination, on_weights(capture, loaded))
        return verdict_on(report, examination, strict=settings.options.strict)


def replay(folder: StrPath, **options: Any) -> Report:
    """Runs a reproducer again."""
    if not Path(folder, REPRODUCER_RECORDING).is_file():
        raise InputError(f"'{folder}' is not a reproducer; give the folder that --reproducer wrote")
    return verify(None, Path(folder, REPRODUCER_MODEL), expected=Path(folder, REPRODUCER_RECORDING), **options)


def _with_enough_runtimes(settings: Settings, model: ir.Model) -> Settings:
    """Unless the user names a runtime, a file that runtimes read differently must also pass by ONNX's own reading."""
    is_named = settings.options.runtimes is not None or settings.options.target is not None
    if is_named or not portability_of(model).splits_runtimes:
        return settings
    return replace(settings, runtimes=[*settings.runtimes, ReferenceEvaluator()])


def _alignment(report: Report, graph: ir.Graph, input_names: Sequence[str], output_names: Sequence[str]) -> Alignment:
    """A file whose inputs cannot be paired with the source's is a mismatch."""
    if (alignment := Alignment.of(graph, input_names, output_names)) is None:
        refuse(report, Finding(None, "differs", misfit(graph, input_names)))
    return alignment
