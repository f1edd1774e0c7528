"""Exports several graphs that work together, and publishes them as one folder."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from onnxport._commands.stages.building import BuildOptions, Built, build
from onnxport._commands.stages.capturing import capture_model, started_reference
from onnxport._commands.stages.examining import Examination, criteria_of, examine_export
from onnxport._commands.stages.recording import evidence_for_export
from onnxport._commands.stages.reporting import described, reporting_failure, verdict_on
from onnxport._commands.stages.settings import Settings, VerifyOptions
from onnxport._io.files import StrPath
from onnxport._io.publishing import check_folder, saving_folder
from onnxport._model.bundle import Bundle
from onnxport._model.capture import Capture
from onnxport._model.errors import InputError
from onnxport._model.findings import Findings
from onnxport._model.options import check_types, several
from onnxport._plugins.manager import Plugins
from onnxport._report.report import Report
from onnxport._translate.building.schemas import DEFAULT_OPSET
from onnxport._verify.scenario import Scenario

# Of the calls that the scenario makes to a graph, so many become its probes: the first ones and the last.
_CALLS_KEPT = 3


def capture(
    model: Any, inputs: Any = None, *, framework: str | None = None, plugins: Iterable[object] = (), **options: Any
) -> Capture:
    """One graph for a `Bundle`, from any framework's plugin. `options` are that framework's own."""
    hooks = Plugins(plugins)
    return capture_model(hooks, hooks.framework_for(model, inputs, framework), model, inputs, options)


def export_bundle(
    bundle: Bundle,
    folder: StrPath,
    *,
    opset: int = DEFAULT_OPSET,
    optimize: bool = True,
    lossy: Collection[str] = (),
    allow_domains: Collection[str] = (),
    external_data: bool | None = None,
    verify: bool = True,
    plugins: Iterable[object] = (),
    **options: Any,
) -> Report:
    """Verifies each graph and the scenario, and only then writes `folder`. Options and errors are as in `export`."""
    check_types(export_bundle, locals())
    if unknown := options.keys() - (vars(VerifyOptions()).keys() - {"data", "expected"}):
        raise InputError(f"a bundle does not take the option '{min(unknown)}'; its scenario supplies the inputs")
    if not bundle.graphs or (bundle.expected and not bundle.scenario):
        raise InputError("a bundle needs a graph, and a scenario if it has expected results")
    hooks = Plugins(plugins)
    settings = Settings.of(hooks, VerifyOptions(**options))
    how = BuildOptions(opset, optimize, several(lossy), several(allow_domains), settings.target)
    side_files = [each for each in bundle.files.values() if isinstance(each, Path)]
    read = settings.files_read(hooks.files, side_files, *(each.files for each in bundle.graphs.values()))
    check_folder(Path(folder), read)
    settings.check_outputs(None, read, [folder])

    with contextlib.ExitStack() as stack:
        references = {
            name: stack.enter_context(started_reference(hooks, each, needed=verify))
            for name, each in bundle.graphs.items()
        }
        built = {name: build(each, hooks, how) for name, each in bundle.graphs.items()}
        report = _joined(
            {name: described(each, built[name], with_reference=verify) for name, each in bundle.graphs.items()}
        )
        models = {name: each.model for name, each in built.items()}
        with saving_folder(models, bundle.files, Path(folder), external_data) as staged, reporting_failure(report):
            if verify:
                scenario = Scenario(bundle, {name: reference() for name, reference in references.items()})
                examination = _examine(scenario, built, staged, hooks, settings)
                report = verdict_on(report, examination, strict=settings.options.strict)
    return replace(report, path=str(folder))


def _examine(
    scenario: Scenario, built: Mapping[str, Built], folder: Path, hooks: Plugins, settings: Settings
) -> Examination:
    """Each graph by itself, also on what the scenario feeds it. A fault then shows in its own graph and layer."""
    findings, calls = Findings(), scenario.calls()
    for name, each in scenario.bundle.graphs.items():
        own = replace(settings, data=[*calls[name][: _CALLS_KEPT - 1], *calls[name][_CALLS_KEPT - 1 :][-1:]])
        reference = lambda name=name: scenario.references[name]  # noqa: E731
        evidence = evidence_for_export(each, reference, built[name].exact, built[name].translation.facts, hooks, own)
        examination = examine_export(built[name], folder / name, evidence, hooks, own)
        findings += examination.findings.within(name)
        if findings.differ:
            return replace(examination, findings=findings)
    is_lossy = any(each.lossy is not None for each in built.values())
    criteria = criteria_of(hooks, settings, "float16" if is_lossy else None)
    criteria = criteria if is_lossy else replace(criteria, budget=None)
    if not any(each.outcome == "not judged" and each.output is None for each in findings):
        for runtime in settings.runtimes:
            findings += scenario.judge(folder, runtime, criteria).within("scenario")
    return replace(examination, findings=findings)


def _joined(reports: Mapping[str, Report]) -> Report:
    first = next(iter(reports.values()))
    return replace(
        first,
        inputs=[
            replace(each, name=f"{name}: {each.name}") for name, report in reports.items() for each in report.inputs
        ],
        outputs=[
            replace(each, name=f"{name}: {each.name}") for name, report in reports.items() for each in report.outputs
        ],
        routes=[route for report in reports.values() for route in report.routes],
        notes=[f"{name}: {note}" for name, report in reports.items() for note in report.notes],
    )
