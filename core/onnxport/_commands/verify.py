"""Checks a file from any exporter against a model, or against a recording of one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx_ir as ir

from onnxport._commands.stages.building import reading_of
from onnxport._commands.stages.capturing import capture_or_outline, inputs_implied_by, started_reference
from onnxport._commands.stages.examining import criteria_of, examine
from onnxport._commands.stages.recording import Evidence, gather, subject_of, widened
from onnxport._commands.stages.reporting import reporting_failure, verdict_on
from onnxport._commands.stages.settings import Settings, VerifyOptions, split_options
from onnxport._io.files import StrPath
from onnxport._io.onnx_file import load_model, with_shapes
from onnxport._model.capture import output_names
from onnxport._model.errors import InputError
from onnxport._model.findings import Finding, Findings
from onnxport._model.graphs import describe, names_of, real_inputs
from onnxport._plugins.manager import Plugins
from onnxport._report.concluding import accepted, concluded
from onnxport._report.report import Report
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
    of_verification, of_framework = split_options(options, VerifyOptions, source)
    settings = Settings.of(hooks, VerifyOptions(**of_verification))
    loaded = load_model(Path(path))
    settings.check_outputs(None, hooks.files, [path])

    graph, precision = loaded.graph, "float16" if fp16 else None
    report = Report("", path=str(path), opset=loaded.opset_imports.get(""))
    report = replace(report, inputs=describe(real_inputs(graph)), outputs=describe(graph.outputs))
    declared = declared_specs(graph)
    settings = _with_enough_runtimes(settings, with_shapes(loaded))
    criteria, strict = criteria_of(hooks, settings, precision), settings.options.strict

    if recording := settings.recording:
        report = replace(report, framework=recording.framework)
        alignment = _aligned(report, graph, list(recording.observations[0].inputs), recording.output_names)
        evidence = Evidence(recording).ordinary() if fp16 else Evidence(recording)
        examination = examine(alignment.staged(Path(path), loaded), evidence, criteria, hooks, settings)
        return verdict_on(replace(report, notes=list(alignment.notes)), examination, strict=strict)

    assert source is not None
    capture = capture_or_outline(hooks, source, model, inputs, of_framework, inputs_implied_by(settings) or declared)
    report = replace(report, framework=capture.framework)
    alignment = _aligned(report, graph, names_of(capture.graph.inputs), output_names(capture))
    report = replace(report, notes=[*capture.notes, *alignment.notes])
    with started_reference(hooks, capture) as reference, reporting_failure(report):
        translation, facts = reading_of(capture, hooks)
        original = Original(reference(), capture.graph, translation)
        subject = widened(subject_of(capture, facts), loaded, alignment, asked=inputs is not None)
        file = alignment.staged(Path(path), loaded)
        evidence = gather(
            original, subject, capture, hooks, settings, precision=precision, extremes=not settings.budget
        )
        return verdict_on(report, examine(file, evidence, criteria, hooks, settings), strict=strict)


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


def _aligned(report: Report, graph: ir.Graph, input_names: Sequence[str], output_names: Sequence[str]) -> Alignment:
    alignment = Alignment.of(graph, input_names, output_names)
    if alignment is None:
        accepted(
            concluded(report, Findings(general=[Finding(None, "differs", misfit(graph, input_names))]), strict=False)
        )
    assert alignment is not None
    return alignment
