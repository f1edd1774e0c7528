"""Compares two models of any kind, such as a network and its port to another framework."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx_ir as ir

from onnxport._commands.job import Job
from onnxport._io.onnx_file import is_onnx_file, load_sound_model
from onnxport._model.graphs import describe
from onnxport._model.capture import Capture
from onnxport._model.contracts import Reference
from onnxport._model.facts import Facts
from onnxport._model.inputs import InputSpec, input_specs
from onnxport._model.options import several
from onnxport._report.errors import MismatchError
from onnxport._report.report import Report
from onnxport._verify.alignment import Alignment, declared_specs
from onnxport._verify.divergence import find_divergence
from onnxport._verify.judge import Judge
from onnxport._verify.observations import Observation
from onnxport._verify.onnx_source import OnnxReference, capture_file, table_ranges
from onnxport._verify.pairing import Pairing, Renamed


def compare(
    first: Any,
    second: Any,
    inputs: Any = None,
    *,
    input_map: Mapping[str, str] | None = None,
    output_map: Mapping[str, str] | None = None,
    first_options: Mapping[str, Any] | None = None,
    second_options: Mapping[str, Any] | None = None,
    plugins: Iterable[object] = (),
    **options: Any,
) -> Report:
    """Checks that `second` computes what `first` does. Each is a model of any framework, or the path of an ONNX file.

    `inputs` describe `first`. The maps lead from its names to those of `second`; without them, equal names pair up, or
    else positions. `options` are `data`, `rtol`, `atol` and `seed`. Raises `MismatchError` if the outputs differ.
    """
    plugins, input_map = several(plugins), dict(input_map or {})
    first_options, second_options = {**(first_options or {}), **options}, second_options or {}
    with contextlib.ExitStack() as stack:
        if is_onnx_file(second):
            other = _Side.open(stack, second, None, None, plugins, second_options)
            one = _Side.open(stack, first, inputs, declared_specs(other.capture.graph), plugins, first_options)
            pairing = Pairing.of(one.capture, other.capture, input_map, output_map)
            by_name = {value.name: value for value in other.capture.graph.inputs}
            alignment = Alignment({ours: by_name[theirs] for ours, theirs in pairing.inputs.items()})
            asked = inputs is not None or is_onnx_file(first)
            observations = one.job.widened_observations(one.capture, one.facts, alignment, asked=asked)
        else:
            one = _Side.open(stack, first, inputs, None, plugins, first_options)
            observations = one.job.observations(one.capture, one.capture.graph.inputs, one.capture.dynamic, one.facts)
            # The first probe serves the second model as its example.
            example = next(observations)
            observations = itertools.chain([example], observations)
            specs = [
                dataclasses.replace(spec, name=input_map.get(str(spec.name))) for spec in input_specs(example.inputs)
            ]
            other = _Side.open(stack, second, None, specs, plugins, second_options)
            pairing = Pairing.of(one.capture, other.capture, input_map, output_map)
        return _judge(one, other, pairing, observations)


def _judge(one: _Side, other: _Side, pairing: Pairing, observations: Iterable[Observation]) -> Report:
    job = one.job
    job.report.inputs = describe(one.capture.graph.inputs)
    ours = Renamed(job.require_reference(), {name: name for name in pairing.inputs}, pairing.first_outputs)
    theirs = Renamed(other.job.require_reference(), pairing.inputs, pairing.second_outputs)
    judge = Judge(pairing.names, dataclasses.replace(job.standard(), saturates=True, decides=True))
    chosen = (
        dataclasses.replace(each, outputs=[each.outputs[index] for index in pairing.first_outputs], reference=ours)
        for each in observations
    )
    return judge_pair(job, judge, chosen, (one.capture.graph, ours), (other.capture.graph, theirs))


def judge_pair(
    job: Job,
    judge: Judge,
    observations: Iterable[Observation],
    first: tuple[ir.Graph, Reference],
    second: tuple[ir.Graph, Reference],
) -> Report:
    """Raises unless the second model gives what was observed of the first."""
    report, theirs = job.report, second[1]
    job.note_versions()
    for observation in observations:
        result = judge(theirs.run, "", observation)
        report.probes.append(dataclasses.replace(result, runtime=theirs.description))
        if result.problems:
            report.status, report.reason = "mismatch", result.problems[0]
            if not result.problem:
                with job.optional("the place where the models part could not be found"):
                    report.diagnosis = find_divergence(observation.inputs, *first, *second)
            raise MismatchError(str(report), report)
    report.status = "verified"
    return report


@dataclass(frozen=True)
class _Side:
    job: Job
    capture: Capture
    facts: Facts

    @classmethod
    def open(
        cls,
        stack: contextlib.ExitStack,
        source: Any,
        inputs: Any,
        implied: Sequence[InputSpec] | None,
        plugins: Iterable[object],
        options: Mapping[str, Any],
    ) -> _Side:
        job = Job(plugins, {name: value for name, value in options.items() if name != "framework"})
        if not is_onnx_file(source):
            capture = job.capture(source, inputs, options.get("framework"), implied)
            stack.enter_context(job.started_reference(capture))
            return cls(job, capture, job.facts(capture))
        path, model = Path(source), load_sound_model(Path(source))
        job.report.framework, job.reference = "onnx", OnnxReference(path, model.clone(), job.runtimes[0])
        return cls(job, capture_file(path, model.graph, input_specs(inputs)), table_ranges(model.graph))
