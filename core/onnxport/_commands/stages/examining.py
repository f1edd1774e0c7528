"""From a staged file and the evidence to findings, with the cause of a mismatch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import onnx_ir as ir

from onnxport._commands.stages.building import Built
from onnxport._commands.stages.recording import Evidence
from onnxport._commands.stages.settings import Settings
from onnxport._model.errors import OnnxportError
from onnxport._model.findings import Finding, Findings
from onnxport._model.graphs import real_inputs
from onnxport._plugins.manager import Plugins
from onnxport._report.report import Diagnosis, LayerError
from onnxport._verify.diagnosis.detective import Detective, Origin, layer_errors
from onnxport._verify.judging.budget import advice_on, exceeds_budget
from onnxport._verify.judging.tolerance import Standard
from onnxport._verify.recorded import unvaried
from onnxport._verify.second_opinion import second_opinion
from onnxport._verify.sides.candidate import Candidate, Staged
from onnxport._verify.verification import Criteria, judge_for, verify


@dataclass(frozen=True)
class Examination:
    findings: Findings
    evidence: Evidence
    """What the findings rest on, which a second opinion may have replaced."""
    diagnosis: Diagnosis | None = None
    layers: Sequence[LayerError] = ()


def criteria_of(plugins: Plugins, settings: Settings, precision: str | None = None) -> Criteria:
    return Criteria(
        Standard(settings.options.rtol, settings.options.atol, precision),
        lambda inputs, expected, actual: plugins.all("onnxport_judge", inputs=inputs, expected=expected, actual=actual),
        settings.budget,
    )


def examine_exact(built: Built, path: Path, evidence: Evidence, plugins: Plugins, settings: Settings) -> Examination:
    """At full strictness, whatever the budget."""
    strictly = replace(criteria_of(plugins, settings, built.precision), budget=None)
    return examine(Staged(path, built.exact), evidence, strictly, plugins, settings, built.origin)


def examine(
    file: Staged,
    evidence: Evidence,
    criteria: Criteria,
    plugins: Plugins,
    settings: Settings,
    origin: Origin | None = None,
) -> Examination:
    checks = plugins.all("onnxport_checks")
    examination = heard(
        evidence,
        criteria,
        lambda each: verify(file, each.recording, each.original, settings.runtimes, checks, criteria),
    )
    if settings.target.stand_in:
        examination = replace(examination, findings=examination.findings + _stood_in(settings))
    if settings.recording and not examination.findings.differ:
        inputs = real_inputs(file.model.graph)
        gaps = unvaried(settings.recording, evidence.recording, inputs)
        examination = replace(examination, findings=examination.findings + gaps)
    if origin is None:
        advice = advice_on(file.model, examination.findings, criteria.budget)
        advice += on_clipping(file.model, examination.findings)
        examination = replace(examination, findings=examination.findings + advice)
    if exceeds_budget(examination.findings):
        return examination
    if examination.findings.failure or (settings.options.per_layer and examination.findings.trials):
        return explained(examination, lambda: _diagnosed(examination, file, criteria, settings, origin))
    return examination


def on_clipping(file: ir.Model, findings: Findings) -> Findings:
    """Outside the ranges that it was calibrated to, a sound file is off by far more than rounding."""
    if findings.failure is None:
        return Findings()
    trials = findings.trials if exceeds_budget(findings) else [findings.failure]
    were_drawn = any(each.observation.inputs and each.observation.kind != "given" for each in trials)
    scales = (node.inputs[1] for node in file.graph.all_nodes() if node.op_type == "QuantizeLinear" and node.inputs[1:])
    if not were_drawn or not any(scale is not None and _is_stored(scale) for scale in scales):
        return Findings()
    note = (
        "the file clips values to fixed ranges, and drawn inputs may lie far outside those, which then costs much "
        "more than rounding; give real inputs with --data"
    )
    return Findings(notes=[note])


def _is_stored(value: ir.Value) -> bool:
    return value.is_initializer() or ((node := value.producer()) is not None and node.op_type == "Constant")


def _stood_in(settings: Settings) -> Findings:
    if settings.options.strict:
        reason = f"{settings.target.stand_in}; verify on a machine that can run the target, or leave out --strict"
        return Findings(general=[Finding(None, "not judged", reason)])
    return Findings(unseen=[settings.target.stand_in])


def heard(evidence: Evidence, criteria: Criteria, judged: Callable[[Evidence], Findings]) -> Examination:
    """Judges against the original, and again from the start if its framework's other kernels disagree with it."""
    findings = judged(evidence)
    failure, first = findings.failure, evidence.original
    if failure is None or first is None or exceeds_budget(findings):
        return Examination(findings, evidence)
    if second := second_opinion(failure, first, evidence.recording, criteria.standard):
        evidence = Evidence(*second)
        findings = judged(evidence)
    return Examination(findings, evidence)


def explained(examination: Examination, explain: Callable[[], Examination]) -> Examination:
    """The verdict stands, whatever happens to its explanation."""
    try:
        return explain()
    except Exception as error:
        note = f"the layers could not be compared: {error if isinstance(error, OnnxportError) else repr(error)}"
        return replace(examination, findings=examination.findings + Findings(notes=[note]))


def _diagnosed(
    examination: Examination, file: Staged, criteria: Criteria, settings: Settings, origin: Origin | None
) -> Examination:
    evidence, failure = examination.evidence, examination.findings.failure
    runtime = next(
        (each for each in settings.runtimes if failure and each.description == failure.runtime), settings.runtimes[0]
    )
    judge = judge_for(Candidate.loading_late(file.model, runtime), evidence.recording, evidence.original, criteria)
    if failure is None:
        return replace(examination, layers=layer_errors(judge.case(evidence.recording.observations[0])))
    reproducer = None if settings.options.reproducer is None else Path(settings.options.reproducer)
    detective = Detective(judge, failure.observation, evidence.recording, origin, reproducer)
    return replace(examination, diagnosis=detective.diagnose(), layers=detective.layers)
