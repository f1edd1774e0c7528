"""The lossy export of one model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx_ir as ir

from onnxport._commands.lossy.graphs import Graph, calling
from onnxport._commands.lossy.narrowing import calibrates
from onnxport._commands.lossy.samples import Given, Samples, drawn, in_batches, samples_of_model, samples_of_recording
from onnxport._commands.lossy.steps import Lossy, all_run, cost_of_exact
from onnxport._commands.stages.building import BuildOptions
from onnxport._commands.stages.destination import Destination
from onnxport._commands.stages.examining import Examination, examine_exact
from onnxport._commands.stages.recording import Evidence
from onnxport._commands.stages.reporting import verdict_on
from onnxport._commands.stages.settings import Settings
from onnxport._model.arrays import Array, Inputs
from onnxport._model.bundle import Call
from onnxport._model.capture import Capture
from onnxport._model.edits import inputs_of, starts_inside
from onnxport._model.errors import RejectedInputError
from onnxport._plugins.manager import Plugins
from onnxport._report.report import Report


def batches_of(capture: Capture, settings: Settings) -> list[Given]:
    """The user's data as batches that the file takes. Calibration wants more of it than one run can hold."""
    return [] if starts_inside(capture) else in_batches(settings.data, inputs_of(capture))


def export_lossy(
    graph: Graph,
    how: BuildOptions,
    batches: Sequence[Given],
    evidence: Evidence | None,
    report: Report,
    destination: Destination,
    plugins: Plugins,
    settings: Settings,
) -> tuple[ir.Model, Report]:
    """In two steps, so that no fault of the translation can hide in what is lost. `evidence` is None if unverified."""
    first, strict = None, settings.options.strict
    if evidence is not None:
        with Destination().staging(graph.built.exact) as path:
            first = examine_exact(graph.built, path, evidence, plugins, settings)
        verdict_on(report, first, strict=strict)
        evidence = first.evidence

    samples = _samples_for(graph, how, batches, evidence, settings)
    originals = None if evidence is None else _originals(graph, evidence)
    lossy = Lossy.of([graph], how, samples, originals, settings)
    model, report = lossy.models[graph.name], lossy.described(report)
    with destination.staging(model) as path:
        if first is None:
            return model, lossy.unverified(report, {graph.name: path}, settings)
        second = lossy.examine(graph.name, path, first, plugins, settings)
        report, findings = lossy.priced(report, second.findings, {graph.name: path}, settings.runtimes)
        return model, verdict_on(report, replace(second, findings=findings), strict=strict)


def with_cost(examination: Examination, graph: Graph, path: Path, settings: Settings) -> Examination:
    """An exact export that was given a budget is held to that too."""
    if settings.budget is None or not all_run(examination.findings):
        return examination
    evidence = examination.evidence
    samples = _samples(graph, batches_of(graph.capture, settings), evidence, settings, calibrating=False)
    cost = cost_of_exact([graph], samples, _originals(graph, evidence), {graph.name: path}, settings)
    return replace(examination, findings=examination.findings + cost)


def _samples_for(
    graph: Graph, how: BuildOptions, batches: Sequence[Given], evidence: Evidence | None, settings: Settings
) -> Samples:
    calibrating = calibrates([graph], how)
    if how.quantize or not calibrating:
        return _samples(graph, batches, evidence, settings, calibrating=calibrating)
    # The file will also run on the ordinary probes, so a layer that overflows on one of them must be found.
    observations = evidence.recording.observations if evidence else []
    probes = [
        Given("", dict(each.inputs)) for each in observations if not each.is_extreme and each.label != "your data"
    ]
    probes.sort(key=lambda each: graph.work(each.inputs))
    if settings.budget is None:  # Nothing is measured, so nothing need be held out.
        return Samples([*batches, *probes] or drawn(graph, settings.options.seed), [], "")
    samples = _samples(graph, batches, evidence, settings, calibrating=True)
    is_recorded = evidence is not None and evidence.original is None
    return samples if is_recorded else replace(samples, calibration=[*samples.calibration, *probes])


def _samples(
    graph: Graph, batches: Sequence[Given], evidence: Evidence | None, settings: Settings, *, calibrating: bool
) -> Samples:
    if evidence is not None and evidence.original is None:
        return samples_of_recording(graph, evidence.recording, settings.options.seed, calibrates=calibrating)
    return samples_of_model(graph, batches, settings.options.seed, calibrates=calibrating)


def _originals(graph: Graph, evidence: Evidence) -> Call:
    def run(_: Graph, inputs: Inputs) -> Sequence[Array]:
        for observation in evidence.recording.observations:
            if _are_equal(observation.inputs, inputs):
                return observation.outputs
        if evidence.original is None:
            raise RejectedInputError("the recording does not hold these inputs")
        return evidence.original.run(inputs)

    return calling([graph], run)


def _are_equal(first: Mapping[str, Array], second: Mapping[str, Array]) -> bool:
    return all(
        first[name].shape == each.shape and np.asarray(first[name]).tobytes() == each.tobytes()
        for name, each in second.items()
    )
