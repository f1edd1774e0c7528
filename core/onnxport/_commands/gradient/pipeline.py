"""From a capture to a verified gradient program, by the stages that an export takes."""

from __future__ import annotations

import logging
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx_ir as ir

from onnxport._commands.gradient.models import Gradient, build_forward, build_gradient, chosen_names
from onnxport._commands.gradient.verification import autograd_evidence, with_faint_excused
from onnxport._commands.stages.building import BuildOptions
from onnxport._commands.stages.capturing import started_reference
from onnxport._commands.stages.destination import Destination
from onnxport._commands.stages.examining import Examination, criteria_of, examine_exact
from onnxport._commands.stages.program import GradientProgram, Program
from onnxport._commands.stages.recording import Evidence, gather, subject_of
from onnxport._commands.stages.reporting import described, reporting_failure, verdict_on
from onnxport._commands.stages.settings import Settings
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
    "quantize": "rounding has no gradient",
    "reproducer": "a reproducer holds a forward layer",
}


def differentiate(
    capture: Capture,
    plugins: Plugins,
    settings: Settings,
    how: BuildOptions,
    wrt: Collection[str] | None,
    options: Mapping[str, Any],
    destination: Destination,
    *,
    verify: bool,
) -> GradientProgram:
    """`options` replace those of the export."""
    settings, how = _changed(settings, plugins, options), replace(how, lossy=(), quantize=None)
    training = capture.training() if capture.training else Training()
    names = chosen_names(capture, training, None if wrt is None else several(wrt))
    stored = (capture.graph.initializers.get(name) for name in names)
    weights = {str(value.name): value.const_value.numpy() for value in stored if value and value.const_value}

    with started_reference(plugins, capture, needed=verify) as reference:
        logger.info("Differentiating")
        gradient = build_gradient(capture, plugins, how, names, training.surrogates)
        built = gradient.built
        report = described(capture, built, with_reference=verify)
        report.notes.extend(training.notes)
        if gradient.constant:
            report.notes.append(f"These gradients are always zero: {', '.join(gradient.constant)}.")

        if verify:
            with reporting_failure(report), destination.staging(built.exact) as staged:
                # At a kink, such as an input of exactly 0, frameworks choose a gradient as they please.
                subject = subject_of(capture, built.translation.facts)
                forward = gather(Original(reference()), subject, capture, plugins, settings, extremes=False)
                evidence = autograd_evidence(forward, capture.graph, gradient, names, weights, settings)
                findings = _judge(gradient, staged, evidence, plugins, settings)
                wrt_by_output = dict(zip(names_of(built.exact.graph.outputs), names, strict=True))
                diagnosis = _last_wrong_layer(capture.graph, wrt_by_output, findings)
                report = verdict_on(report, Examination(findings, evidence, diagnosis), strict=settings.options.strict)
        else:
            destination.write(built.exact)

    def forward_program() -> Program:
        return _forward(capture, plugins, settings, how, weights, verify=verify)

    report = destination.named_in(report)
    return GradientProgram(built.exact, report, settings.runtimes[0], capture.files, names, weights, forward_program)


def _judge(gradient: Gradient, path: Path, evidence: Evidence, plugins: Plugins, settings: Settings) -> Findings:
    criteria = criteria_of(plugins, settings, gradient.built.precision)
    criteria = replace(criteria, standard=replace(criteria.standard, cancels=True), budget=None)
    file, checks = Staged(path, gradient.built.exact), plugins.all("onnxport_checks")
    findings = verify_file(file, evidence.recording, evidence.original, settings.runtimes, checks, criteria)
    return with_faint_excused(findings, gradient.constant)


def _changed(settings: Settings, plugins: Plugins, options: Mapping[str, Any]) -> Settings:
    for name, reason in _REFUSED_OPTIONS.items():
        if options.get(name) is not None:
            raise InputError(f"'{name}' cannot be used with a gradient, since {reason}; leave it out")
    if unknown := options.keys() - vars(settings.options).keys():
        raise InputError(f"'{min(unknown)}' is not an option of verification; pass it to onnxport.export instead")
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
            with reporting_failure(report), Destination().staging(built.exact) as staged:
                original, subject = Original(reference(), capture.graph), subject_of(capture, built.translation.facts)
                evidence = gather(original, subject, capture, plugins, settings, extremes=False)
                observations = [
                    replace(each, inputs={**each.inputs, **weights}) for each in evidence.recording.observations
                ]
                evidence = replace(evidence, recording=replace(evidence.recording, observations=observations))
                examination = examine_exact(built, staged, evidence, plugins, settings)
                report = verdict_on(report, examination, strict=settings.options.strict)
    return Program(built.exact, report, settings.runtimes[0], source_files=capture.files)
