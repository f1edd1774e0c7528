"""Exports several graphs that work together, and publishes them as one folder."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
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
from onnxport._model.contracts import Reference
from onnxport._model.errors import InputError
from onnxport._model.findings import Findings
from onnxport._model.options import check_types, several
from onnxport._plugins.manager import Plugins
from onnxport._report.report import Diagnosis, Report
from onnxport._translate.building.schemas import DEFAULT_OPSET
from onnxport._verify.scenario import Scenario
from onnxport._verify.verification import Criteria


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
    quantize: str | None = None,
    allow_domains: Collection[str] = (),
    external_data: bool | None = None,
    verify: bool = True,
    plugins: Iterable[object] = (),
    **options: Any,
) -> Report:
    """Verifies each graph and the scenario, and only then writes `folder`. Options and errors are as in `export`."""
    check_types(export_bundle, locals())
    _check(bundle, options)
    hooks = Plugins(plugins)
    settings = Settings.of(hooks, VerifyOptions(**options))
    how = BuildOptions(opset, optimize, several(lossy), several(allow_domains), settings.target, quantize=quantize)
    side_files = [each for each in bundle.files.values() if isinstance(each, Path)]
    read = settings.files_read(hooks.files, side_files, *(each.files for each in bundle.graphs.values()))
    check_folder(Path(folder), read)
    settings.check_outputs(None, read, [folder])

    with contextlib.ExitStack() as stack:
        parts = []
        for name, graph in bundle.graphs.items():
            reference = stack.enter_context(started_reference(hooks, graph, needed=verify))
            parts.append(_Part(name, graph, reference, build(graph, hooks, how)))
        report = _described(parts, with_reference=verify)
        models = {part.name: part.built.model for part in parts}
        # A verdict against the staged folder raises, and leaves `folder` as it was.
        with saving_folder(models, bundle.files, Path(folder), external_data) as staged, reporting_failure(report):
            if verify:
                examination = _examine(bundle, parts, staged, hooks, settings)
                report = verdict_on(report, examination, strict=settings.options.strict)
    return replace(report, path=str(folder))


@dataclass(frozen=True)
class _Part:
    name: str
    capture: Capture
    reference: Callable[[], Reference]
    built: Built


def _check(bundle: Bundle, options: Mapping[str, Any]) -> None:
    known = [field.name for field in fields(VerifyOptions) if field.name not in ("data", "expected")]
    if unknown := options.keys() - known:
        raise InputError(
            f"a bundle does not take the option '{min(unknown)}'; give inputs through its scenario, "
            "and a framework's own options to capture()"
        )
    if not bundle.graphs or (bundle.expected and not bundle.scenario):
        raise InputError("a bundle needs a graph, and a scenario if it has expected results")
    for name, graph in bundle.graphs.items():
        if not isinstance(graph, Capture):
            raise InputError(f"the graph '{name}' is a {type(graph).__name__}; give what capture() returns")
    for name, file in bundle.files.items():
        if not isinstance(file, bytes | Path):
            raise InputError(f"the side file '{name}' is a {type(file).__name__}; give bytes, or a Path to copy")


def _described(parts: Sequence[_Part], *, with_reference: bool) -> Report:
    """One report for all the graphs. Names and notes begin with the graph that they belong to."""
    reports = [described(part.capture, part.built, with_reference=with_reference) for part in parts]
    whole = Report(reports[0].framework, opset=reports[0].opset)
    for part, report in zip(parts, reports, strict=True):
        whole.inputs += [replace(each, name=f"{part.name}: {each.name}") for each in report.inputs]
        whole.outputs += [replace(each, name=f"{part.name}: {each.name}") for each in report.outputs]
        whole.notes += [f"{part.name}: {note}" for note in report.notes]
        whole.routes += report.routes
    return whole


def _examine(bundle: Bundle, parts: Sequence[_Part], folder: Path, hooks: Plugins, settings: Settings) -> Examination:
    """Each graph goes first, by itself, so that a fault shows in its own graph and layer. Then they run together."""
    scenario = Scenario(bundle, {part.name: part.reference() for part in parts})
    findings = Findings()
    for part in parts:
        with_calls = replace(settings, data=scenario.calls_to(part.name))
        evidence = evidence_for_export(part.capture, part.reference, part.built, hooks, with_calls)
        examination = examine_export(part.built, folder / part.name, evidence, hooks, with_calls)
        findings += examination.findings.within(part.name)
        if findings.differ:
            return replace(examination, findings=findings)

    # No file has a part in this step, so no lossy pass can excuse a wrong link.
    strictly = replace(criteria_of(hooks, settings), budget=None)
    if (links := scenario.judge_links(strictly)).differ:
        detail = "each graph is right, but the scenario misses the expected results even on the original models"
        return Examination(findings + links.within("scenario"), examination.evidence, Diagnosis("unknown", detail))

    if not any(each.outcome == "not judged" and each.output is None for each in findings):  # Every file loads.
        criteria = _criteria_of_whole(parts, hooks, settings)
        for runtime in settings.runtimes:
            findings += scenario.judge(folder, runtime, criteria).within("scenario")
    return replace(examination, findings=findings)


def _criteria_of_whole(parts: Sequence[_Part], hooks: Plugins, settings: Settings) -> Criteria:
    if any(part.built.lossy is not None for part in parts):
        return criteria_of(hooks, settings, "float16")
    precision = next((part.built.precision for part in parts if part.built.precision), None)
    return replace(criteria_of(hooks, settings, precision), budget=None)
