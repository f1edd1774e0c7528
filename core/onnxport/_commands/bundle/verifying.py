"""Checks a folder that was written earlier against the bundle of its source."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from onnxport._commands.bundle.exporting import Order, check_bundle
from onnxport._commands.bundle.whole import examine_whole, joined
from onnxport._commands.lossy.pricing import UNRECOGNISABLE, Exam, limits_for
from onnxport._commands.lossy.samples import Given, own_samples
from onnxport._commands.stages.building import reading_of
from onnxport._commands.stages.capturing import started_reference
from onnxport._commands.stages.examining import Examination, criteria_of, examine
from onnxport._commands.stages.recording import Evidence, gather, subject_of
from onnxport._commands.stages.reporting import refuse, reporting_failure, verdict_on
from onnxport._commands.stages.settings import Settings
from onnxport._io.onnx_file import load_model, with_shapes
from onnxport._model.bundle import Bundle
from onnxport._model.capture import Capture, output_names
from onnxport._model.errors import InputError
from onnxport._model.findings import Finding, Findings
from onnxport._model.graphs import describe, names_of, real_inputs
from onnxport._model.recording import Recording
from onnxport._report.report import Report
from onnxport._targets.choice import too_new_for
from onnxport._verify.judging.budget import Limits
from onnxport._verify.scenario import Files, Scenario
from onnxport._verify.sides.alignment import Alignment
from onnxport._verify.sides.original import Original


def check(bundle: Bundle, folder: Path, order: Order) -> Report:
    check_bundle(bundle)
    hooks, settings = order.hooks, order.settings
    quantize, notes = _variant(bundle, folder, order.how.quantize)
    paths = {name: bundle.path_of(name, quantize) for name in bundle.graphs}
    models = {name: with_shapes(load_model(folder / path)) for name, path in paths.items()}
    settings.check_outputs(None, hooks.files, [folder / path for path in paths.values()])
    report = joined(bundle, {paths[name]: _described(bundle.graphs[name], model) for name, model in models.items()})
    report = replace(report, path=str(folder), notes=[*report.notes, *notes])
    for name, model in models.items():
        if reason := too_new_for(settings.target, model):
            refuse(report, Finding(None, "not judged", f"{paths[name]}: {reason}"))
        if reason := _misnamed(bundle.graphs[name], model.graph):
            refuse(report, Finding(None, "differs", f"{paths[name]}: {reason}"))

    precision = "float16" if order.wanted.fp16 else None
    criteria = criteria_of(hooks, settings, precision)
    if limits := limits_for(settings.budget, quantize, bundle.budget):
        criteria = replace(criteria, budget=limits.budget or limits.guards)
    findings = Findings(general=list(_side_file_faults(bundle, folder)))
    examination = Examination(findings, Evidence(Recording("", "", [], [])))
    with contextlib.ExitStack() as stack, reporting_failure(report):
        references = {name: stack.enter_context(started_reference(hooks, bundle.graphs[name]))() for name in paths}
        scenario = Scenario(bundle, references)
        # A budget is in the task's measure, which only the whole has.
        for name, graph in bundle.graphs.items() if criteria.budget is None else ():
            with_calls = replace(settings, data=scenario.calls_to(name))
            translation, facts = reading_of(graph, hooks)
            original = Original(references[name], graph.graph, translation)
            subject = replace(subject_of(graph, facts), file=models[name])
            evidence = gather(original, subject, graph, hooks, with_calls, precision=precision)
            alignment = Alignment.of(models[name].graph, names_of(graph.graph.inputs), output_names(graph))
            assert alignment is not None
            file = alignment.staged(folder / paths[name], models[name].clone())
            examination = examine(file, evidence, criteria, hooks, with_calls)
            findings += examination.findings.within(paths[name])
            if findings.differ:
                break
        examination = replace(examination, findings=findings)
        if not findings.differ:
            files = {name: (folder / paths[name], model) for name, model in models.items()}
            if limits is None or bundle.samples is None:
                examination = examine_whole(examination, scenario, files, criteria, hooks, settings)
            else:
                examination = replace(examination, findings=findings + _cost(scenario, files, limits, settings))
        return verdict_on(report, examination, strict=settings.options.strict)


def _cost(scenario: Scenario, files: Files, limits: Limits, settings: Settings) -> Findings:
    """On the samples. The scenario's calls are replayed too, since they reach more of a graph, such as its cache."""
    samples = own_samples(scenario.bundle)
    replayed = [Given(name, inputs) for name in files for inputs in scenario.calls_to(name)]
    exams = [Exam.of(samples.held_out, scenario.calling(), limits, samples.source)]
    if replayed:
        exams.append(Exam.of(replayed, scenario.calling(), Limits({}, UNRECOGNISABLE), "the scenario's calls"))
    findings = Findings(scenario.description, unseen=scenario.bundle.unseen)
    for runtime in settings.runtimes:
        call = scenario.calling(scenario.running(files, runtime))
        for exam in exams:
            findings += exam.sit(call, runtime.description)
    return findings


def _variant(bundle: Bundle, folder: Path, asked: str | None) -> tuple[str | None, list[str]]:
    """Which files to check: those that were asked for, or else the most precise. Gives a note on the others."""
    present = _present(bundle, folder)
    if asked is not None or not present:
        return asked, []
    return present[0], [
        f"the {each} files were not checked; ask for them with --quantize {each}" for each in present[1:]
    ]


def _present(bundle: Bundle, folder: Path) -> list[str | None]:
    return [
        each
        for each in bundle.variants
        if all((folder / bundle.path_of(name, each)).is_file() for name in bundle.graphs)
    ]


def _described(graph: Capture, model: ir.Model) -> Report:
    inputs, outputs = describe(real_inputs(model.graph)), describe(model.graph.outputs)
    return Report(graph.framework, opset=model.opset_imports.get(""), inputs=inputs, outputs=outputs)


def _misnamed(graph: Capture, file: ir.Graph) -> str | None:
    """Clients link graphs by name, so here nothing pairs up by position."""
    if extra := set(names_of(real_inputs(file))) - set(names_of(graph.graph.inputs)):
        return f"the file has the input '{min(extra)}', which the export does not"
    wanted, found = set(output_names(graph)), set(names_of(file.outputs))
    if lacking := wanted - found:
        return f"the file has no output '{min(lacking)}'"
    return f"the file has the output '{min(found - wanted)}', which the export does not" if found - wanted else None


def _side_file_faults(bundle: Bundle, folder: Path) -> Iterator[Finding]:
    """A client goes by these files, and the scenario does not. So they must be those that an export writes."""
    own = {name: each if isinstance(each, bytes) else each.read_bytes() for name, each in bundle.files.items()}
    choices = [{**own, **_derived(bundle, folder, each)} for each in _present(bundle, folder)] or [own]
    for name in dict.fromkeys(name for choice in choices for name in choice):
        if not (folder / name).is_file():
            if all(name in choice for choice in choices):
                yield Finding(None, "differs", f"the folder has no '{name}'")
        elif not any(_same((folder / name).read_bytes(), choice[name]) for choice in choices if name in choice):
            yield Finding(None, "not judged", f"'{name}' is not as the export writes it, and clients go by that file")


def _derived(bundle: Bundle, folder: Path, quantize: str | None) -> Mapping[str, bytes]:
    if bundle.derived is None:
        return {}
    paths = [bundle.path_of(name, quantize) for name in bundle.graphs]
    try:
        return bundle.derived(folder, {path: load_model(folder / path) for path in paths})
    except InputError:  # These files are damaged, and others were asked for.
        return {}


def _same(first: bytes, second: bytes) -> bool:
    with contextlib.suppress(ValueError, RecursionError):
        return first == second or bool(json.loads(first) == json.loads(second))
    return False
