"""Compares two models of any kind, such as a network and its port to another framework."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx_ir as ir

from onnxport._capture import Capture, output_names
from onnxport._contracts import Reference, Runtime
from onnxport._errors import InputError, MismatchError, RejectedInputError
from onnxport._inputs import InputSpec, dynamic_dimensions, input_specs
from onnxport._job import Job
from onnxport._report import Report
from onnxport._translate.facts import Facts, IndexRange, origins
from onnxport._translate.value import Array
from onnxport._verify.divergence import find_divergence
from onnxport._verify.judge import Judge
from onnxport._verify.layers import one_line
from onnxport._verify.observations import Observation
from onnxport._verify.onnx_file import declared_specs, describe, is_onnx_file, load_model, real_inputs
from onnxport._verify.surgery import Part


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
    plugins, input_map = list(plugins), dict(input_map or {})
    with contextlib.ExitStack() as stack:
        file = load_model(Path(second)) if is_onnx_file(second) else None
        one = _Side.open(
            stack,
            first,
            inputs,
            declared_specs(file.graph) if file else None,
            plugins,
            {**(first_options or {}), **options},
        )
        job, report = one.job, one.job.report
        observations = job.observations(one.capture, one.capture.graph.inputs, one.capture.dynamic, one.facts)
        other: _Side | None = None
        for observation in observations:
            if other is None:
                specs = [
                    dataclasses.replace(spec, name=input_map.get(str(spec.name)))
                    for spec in input_specs(observation.inputs)
                ]
                other = _Side.open(stack, second, None, specs, plugins, second_options or {})
                pairing = _Pairing.of(one.capture, other.capture, input_map, output_map)
                report.inputs = describe(one.capture.graph.inputs)
            theirs = _Renamed(other.job.require_reference(), pairing.inputs, pairing.second_outputs)
            ours = _Renamed(job.require_reference(), {name: name for name in observation.inputs}, pairing.first_outputs)
            outputs = [observation.outputs[index] for index in pairing.first_outputs]
            chosen = Observation(observation.label, observation.inputs, observation.sizes, outputs, reference=ours)
            judge = Judge(pairing.names, dataclasses.replace(job.standard(), saturates=True, decides=True))
            result = judge(theirs.run, "", chosen)
            report.probes.append(dataclasses.replace(result, runtime=theirs.description))
            if result.problems:
                report.status, report.reason = "mismatch", result.problems[0]
                if not result.problem:
                    report.diagnosis = find_divergence(
                        chosen.inputs, one.capture.graph, ours, other.capture.graph, theirs
                    )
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
        model = load_model(Path(source))
        graph, specs = model.graph, input_specs(inputs) or declared_specs(model.graph)
        job.report.framework, job.reference = "onnx", _OnnxReference(Path(source), model.clone(), job.runtimes[0])
        declared = real_inputs(graph)
        by_name = {spec.name: spec for spec in specs}
        if len(specs) != len(declared):
            raise InputError(f"'{source}' has {len(declared)} inputs; describe each with --input")
        for value, spec in zip(declared, specs, strict=True):
            value.shape = by_name.get(value.name, spec).shape
        graph.inputs.clear()
        graph.inputs.extend(declared)
        example = {
            str(value.name): spec.example
            for value, spec in zip(declared, specs, strict=True)
            if spec.example is not None
        }
        return cls(
            job, Capture("onnx", graph, dynamic=dynamic_dimensions(specs), example=example), _table_ranges(graph)
        )


def _table_ranges(graph: ir.Graph) -> Facts:
    facts = Facts()
    for node in graph:
        table, indices = (*node.inputs, None, None)[:2]
        if node.op_type == "Gather" and table and indices and table.const_value is not None:
            rows = table.const_value.shape.numpy()[node.attributes.get_int("axis", 0)]
            facts.index_ranges += [IndexRange(str(origin.name), 0, rows - 1) for origin in origins(indices)]
    return facts


class _OnnxReference:
    def __init__(self, path: Path, model: ir.Model, runtime: Runtime) -> None:
        self.description = f"{path.name} in {runtime.description}"
        self._model, self._runtime = model, runtime
        try:
            self._session = runtime.load(path)
        except Exception as error:
            raise InputError(f"{runtime.description} cannot load '{path}': {one_line(error)}") from None

    def run(self, inputs: Mapping[str, Array]) -> list[Array]:
        try:
            return self._session(inputs)
        except Exception as error:
            raise RejectedInputError(one_line(error)) from None

    def trace(self, inputs: Mapping[str, Array], names: Sequence[str]) -> dict[str, Array]:
        part = Part(self._model, names)
        return dict(zip(names, part.run(self._runtime, part.feeds(inputs))[0], strict=True))

    def close(self) -> None:
        pass


@dataclass(frozen=True)
class _Pairing:
    inputs: Mapping[str, str]
    names: Sequence[str]
    first_outputs: Sequence[int]
    second_outputs: Sequence[int]

    @classmethod
    def of(
        cls, first: Capture, second: Capture, input_map: Mapping[str, str], output_map: Mapping[str, str] | None
    ) -> _Pairing:
        ours, theirs = ([str(value.name) for value in each.graph.inputs] for each in (first, second))
        inputs = _pair("input", ours, theirs, input_map)
        ours, theirs = output_names(first), output_names(second)
        outputs = _pair("output", ours, theirs, output_map or {}, complete=not output_map)
        return cls(inputs, list(outputs), list(map(ours.index, outputs)), list(map(theirs.index, outputs.values())))


def _pair(
    kind: str, ours: Sequence[str], theirs: Sequence[str], given: Mapping[str, str], *, complete: bool = True
) -> dict[str, str]:
    choices = f"A has {', '.join(ours)} and B has {', '.join(theirs)}"
    if not (given.keys() <= set(ours) and set(given.values()) <= set(theirs)):
        raise InputError(f"--map-{kind} names an {kind} that does not exist: {choices}")
    left, right = [name for name in ours if name not in given], [name for name in theirs if name not in given.values()]
    if not complete:
        return dict(given)
    if len(left) != len(right):
        raise InputError(f"the {kind}s do not pair up: {choices}; pair them with --map-{kind}")
    return {**given, **dict(zip(left, left if set(left) == set(right) else right, strict=True))}


class _Renamed:
    """A reference under other names for its inputs, and with a choice of its outputs."""

    def __init__(self, reference: Reference, inputs: Mapping[str, str], outputs: Sequence[int]) -> None:
        self._reference, self._inputs, self._outputs = reference, inputs, outputs

    @property
    def description(self) -> str:
        return self._reference.description

    def _feeds(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        return {theirs: inputs[ours] for ours, theirs in self._inputs.items()}

    def _chosen(self, outputs: Sequence[Array]) -> list[Array]:
        return [outputs[index] for index in self._outputs]

    def run(self, inputs: Mapping[str, Array]) -> list[Array]:
        return self._chosen(self._reference.run(self._feeds(inputs)))

    def run_nudged(self, inputs: Mapping[str, Array], seed: int) -> list[Array]:
        run_nudged = getattr(self._reference, "run_nudged", None)
        return self._chosen(run_nudged(self._feeds(inputs), seed)) if run_nudged else self.run(inputs)

    def trace(self, inputs: Mapping[str, Array], names: Sequence[str]) -> dict[str, Array]:
        return self._reference.trace(self._feeds(inputs), names)

    def close(self) -> None:
        pass
