"""From a capture to a verified gradient program, by the stages that an export takes."""

from __future__ import annotations

import functools
import logging
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import onnx_ir as ir

from onnxport._commands.gradient.models import build_forward, build_gradient, chosen_names
from onnxport._commands.gradient.verification import autograd_evidence, with_faint_excused
from onnxport._commands.stages.building import BuildOptions
from onnxport._commands.stages.capturing import started_reference
from onnxport._commands.stages.examining import Examination, criteria_of, examine_export, staged_file
from onnxport._commands.stages.program import GradientProgram, Program
from onnxport._commands.stages.recording import gather, subject_of
from onnxport._commands.stages.reporting import described, reporting_failure, verdict_on
from onnxport._commands.stages.settings import Settings
from onnxport._io.files import StrPath
from onnxport._model.arrays import Array
from onnxport._model.capture import Capture, Training
from onnxport._model.errors import InputError
from onnxport._model.findings import Findings
from onnxport._model.graphs import names_of
from onnxport._model.options import several
from onnxport._plugins.manager import Plugins
from onnxport._report.report import Diagnosis
from onnxport._verify.sides.candidate import Staged
from onnxport._verify.sides.original import Original
from onnxport._verify.verification import verify as verify_file

logger = logging.getLogger("onnxport")

_REFUSED_OPTIONS = {
    "expected": "a recording holds no gradients",
    "fp16": "small gradients would vanish",
    "lossy": "small gradients would vanish",
    "reproducer": "a reproducer holds a forward layer",
}


def differentiate(
    capture: Capture,
    plugins: Plugins,
    settings: Settings,
    how: BuildOptions,
    was_verified: bool,
    wrt: Collection[str] | None,
    verify: bool | None,
    options: Mapping[str, Any],
    path: StrPath | None = None,
    external_data: bool | None = None,
) -> GradientProgram:
    """`verify` and `options` replace those of the export."""
    settings, how = _changed(settings, plugins, options), replace(how, lossy=())
    verify = was_verified if verify is None else verify
    training = capture.training() if capture.training else Training()
    names = chosen_names(capture, training, None if wrt is None else several(wrt))
    stored = (capture.graph.initializers.get(name) for name in names)
    weights = {str(value.name): value.const_value.numpy() for value in stored if value and value.const_value}

    with started_reference(plugins, capture, needed=verify) as reference:
        logger.info("Differentiating")
        gradient = build_gradient(capture, plugins, how, names, training.surrogates)
        built, read = gradient.built, settings.files_read(plugins.files, capture.files)
        zeros = [f"These gradients are always zero: {', '.join(gradient.constant)}."] * bool(gradient.constant)
        report = described(capture, built, with_reference=verify)
        report = replace(report, notes=[*report.notes, *training.notes, *zeros])
        if verify:
            with reporting_failure(report), staged_file(built.exact, path, external_data, read) as staged:
                # At a kink, such as an input of exactly 0, frameworks choose a gradient as they please.
                subject = subject_of(capture, built.translation.facts)
                forward = gather(Original(reference()), subject, capture, plugins, settings, extremes=False)
                evidence = autograd_evidence(forward, capture.graph, gradient, names, weights, settings)
                criteria = criteria_of(plugins, settings, built.precision)
                criteria = replace(criteria, standard=replace(criteria.standard, cancels=True), budget=None)
                file, checks = Staged(staged, built.exact), plugins.all("onnxport_checks")
                findings = verify_file(file, evidence.recording, evidence.original, settings.runtimes, checks, criteria)
                findings = with_faint_excused(findings, gradient.constant)
                diagnosis = _last_wrong_layer(
                    capture.graph, dict(zip(names_of(built.exact.graph.outputs), names, strict=True)), findings
                )
                report = verdict_on(report, Examination(findings, evidence, diagnosis), strict=settings.options.strict)
        elif path is not None:
            with staged_file(built.exact, path, external_data, read):
                pass
    report = replace(report, path=None if path is None else str(path))
    forward_program = functools.partial(_forward, capture, plugins, settings, how, weights, verify=verify)
    return GradientProgram(
        built.exact, report, settings.runtimes[0], capture.files, names, weights, lambda: forward_program()
    )


def _changed(settings: Settings, plugins: Plugins, options: Mapping[str, Any]) -> Settings:
    for name, reason in _REFUSED_OPTIONS.items():
        if options.get(name) is not None:
            raise InputError(f"'{name}' does not go with a gradient, since {reason}; leave it out")
    if unknown := options.keys() - vars(settings.options).keys():
        raise InputError(f"'{min(unknown)}' is not an option of verification; give it to export")
    changes = {"data": list(settings.data) or None, **options, "expected": None, "reproducer": None, "per_layer": False}
    return Settings.of(plugins, replace(settings.options, **changes))


def _last_wrong_layer(source: ir.Graph, wrt: Mapping[str, str], findings: Findings) -> Diagnosis | None:
    """A fault spoils the gradients of all that comes before it. `wrt` says what each output is the gradient of."""
    wrong = {wrt[each.output] for each in findings if each.outcome == "differs" and each.output}
    for node in reversed(source):
        for name in (value.name for value in node.inputs if value and value.name in wrong):
            detail = (
                f"'{name}' of the layer '{node.name}' is the last to have a wrong gradient; look there and after it"
            )
            return Diagnosis("unknown", detail)
    return None


def _forward(
    capture: Capture,
    plugins: Plugins,
    settings: Settings,
    how: BuildOptions,
    weights: Mapping[str, Array],
    *,
    verify: bool,
) -> Program:
    """The source model, with `weights` as further inputs."""
    with started_reference(plugins, capture, needed=verify) as reference:
        built = build_forward(capture, plugins, how, list(weights))
        report = described(capture, built, with_reference=verify)
        if verify:
            with reporting_failure(report), staged_file(built.exact) as staged:
                original, subject = Original(reference(), capture.graph), subject_of(capture, built.translation.facts)
                evidence = gather(original, subject, capture, plugins, settings, extremes=False)
                observations = [
                    replace(each, inputs={**each.inputs, **weights}) for each in evidence.recording.observations
                ]
                evidence = replace(evidence, recording=replace(evidence.recording, observations=observations))
                examination = examine_export(built, staged, evidence, plugins, settings)
                report = verdict_on(report, examination, strict=settings.options.strict)
    return Program(built.exact, report, settings.runtimes[0], source_files=capture.files)
