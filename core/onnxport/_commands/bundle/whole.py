"""What exporting and verifying a folder have in common: one report, and the run of all graphs together."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from onnxport._commands.stages.examining import Examination, criteria_of
from onnxport._commands.stages.settings import Settings
from onnxport._model.bundle import Bundle
from onnxport._model.findings import Findings
from onnxport._plugins.manager import Plugins
from onnxport._report.report import Report
from onnxport._verify.scenario import Files, Scenario
from onnxport._verify.verification import Criteria


def joined(bundle: Bundle, reports: Mapping[str, Report]) -> Report:
    """One report for all the graphs. Names and notes begin with the file that they belong to."""
    first = next(iter(reports.values()))
    whole = Report(first.framework, opset=first.opset, notes=list(bundle.notes))
    for path, report in reports.items():
        whole.inputs += [replace(each, name=f"{path}: {each.name}") for each in report.inputs]
        whole.outputs += [replace(each, name=f"{path}: {each.name}") for each in report.outputs]
        whole.notes += [f"{path}: {note}" for note in report.notes]
        whole.routes += report.routes
    return whole


def examine_whole(
    so_far: Examination, scenario: Scenario, files: Files, criteria: Criteria, hooks: Plugins, settings: Settings
) -> Examination:
    """Follows the examination of each graph by itself."""
    findings = so_far.findings
    # No file has a part in this step, so no lossy pass can excuse a wrong link.
    strictly = replace(criteria_of(hooks, settings), budget=None)
    if (links := scenario.judge_links(strictly)).differ:
        return Examination(findings + links.within("scenario"), so_far.evidence, scenario.wrong_link(links))

    if not any(each.outcome == "not judged" and each.output is None for each in findings):  # Every file loads.
        for runtime in settings.runtimes:
            findings += scenario.judge(files, runtime, criteria).within("scenario")
    return replace(so_far, findings=findings + Findings(unseen=scenario.bundle.unseen))
