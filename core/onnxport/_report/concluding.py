"""Turns findings into a report, and a report into its error."""

from __future__ import annotations

import dataclasses
import importlib.metadata
import platform
from collections import Counter
from collections.abc import Sequence

from onnxport._model.findings import Finding, Findings, Trial, verdict
from onnxport._model.version import VERSION
from onnxport._report.errors import MismatchError, NotVerifiedError
from onnxport._report.report import OutputResult, ProbeResult, Report


def concluded(report: Report, findings: Findings, *, strict: bool) -> Report:
    """`report`, which describes the model, with the findings and their verdict."""
    status, reason = verdict(findings, strict=strict)
    not_judged: Counter[str] = Counter()
    for finding in findings:
        if finding.outcome == "not judged" and finding.output and finding.values:
            not_judged[str(finding.reason)] += finding.values
    packages = {name: importlib.metadata.version(name) for name in ("numpy", "onnx", "onnx-ir")}
    observations = [trial.observation for trial in findings.trials]
    return dataclasses.replace(
        report,
        status=status,
        reason=reason,
        reference=findings.reference,
        probes=list(map(_probe_result, findings.trials)),
        devices=dict(findings.devices),
        notes=list(dict.fromkeys([*report.notes, *findings.notes])),
        versions={"onnxport": VERSION, "python": platform.python_version(), **packages},
        unseen=list(findings.unseen),
        not_judged=dict(not_judged),
        compared=sum(finding.values for finding in findings if finding.outcome == "agrees"),
        measures=list(findings.measures),
        extreme_probes=list(dict.fromkeys(each.label for each in observations if each.is_extreme)),
    )


def accepted(report: Report) -> Report:
    """Raises the error that belongs to the report's status, if one does."""
    if report.status == "mismatch":
        raise MismatchError(str(report), report)
    if report.status == "not verified":
        raise NotVerifiedError(f"not verified: {report.reason}", report)
    return report


def _probe_result(trial: Trial) -> ProbeResult:
    by_output: dict[str | None, list[Finding]] = {}
    for finding in trial.findings:
        by_output.setdefault(finding.output, []).append(finding)
    problem = next((each.reason for each in by_output.get(None, ()) if each.outcome != "agrees"), None)
    outputs = [_output_result(name, findings) for name, findings in by_output.items() if name is not None]
    return ProbeResult(trial.observation.label, trial.runtime, trial.observation.sizes, outputs, problem)


def _output_result(name: str, findings: Sequence[Finding]) -> OutputResult:
    difference = next((each for each in findings if each.outcome == "differs"), None)
    if judged := difference or next((each for each in findings if each.outcome == "agrees"), None):
        problem, ties = (str(judged.reason), None) if difference else (None, judged.reason)
        return OutputResult(name, problem, judged.error, judged.tolerance_used, judged.noise, ties, judged.weak)
    return OutputResult(name, weak=findings[0].weak or f"could not be judged: {findings[0].reason}")
