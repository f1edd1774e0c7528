"""Pairs the source model's values with the ONNX model's, and measures the error of each layer."""

from __future__ import annotations

import dataclasses
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from onnxport._model.arrays import Array
from onnxport._model.contracts import Reference, Runtime
from onnxport._model.errors import OnnxportError
from onnxport._model.sizes import dims_of, evaluate
from onnxport._report.report import LayerError
from onnxport._verify.comparison import Noise, Standard, compare, relative_error
from onnxport._verify.draws import nudge
from onnxport._verify.observations import Observation
from onnxport._verify.surgery import Part, values_by_name
from onnxport._verify.traits import random_values

logger = logging.getLogger("onnxport")

# Bounds memory: intermediate values are compared in windows of about this size.
WINDOW_BYTES = 256 << 20
_UNKNOWN_SIZE_BYTES = 8 << 20


def match_values(source: ir.Graph, graph: ir.Graph) -> dict[str, ir.Value]:
    """The source value behind each ONNX value that bears its name or its layer's, in the source's order."""
    ours = values_by_name(graph)
    by_node = {node.name: node.outputs[0].name for node in graph if node.outputs}
    exact = {value.name for node in source for value in node.outputs}
    matched: dict[str, ir.Value] = {}
    for node in source:
        for index, value in enumerate(node.outputs):
            by_layer = [node.name, by_node.get(node.name)] if len(node.outputs) == 1 else [f"{node.name}{index}"]
            guesses = [name for name in (*value.meta.get("aliases", ()), *by_layer) if name not in exact]
            if name := next((name for name in (value.name, *guesses) if name in ours and name not in matched), None):
                matched[name] = value
    return matched


@dataclass(frozen=True)
class Measurement:
    name: str
    """Of the ONNX value."""
    layer: ir.Node
    own: float | None
    total: float | None
    problem: str | None
    """How the layer fails when its inputs are the reference's."""
    severity: float

    def for_report(self) -> LayerError:
        return LayerError(str(self.layer.name), self.layer.op_type, self.own, self.total, bool(self.problem))


class LayerProbe:
    """Runs each layer of `model` on the reference's own intermediate values, so that no error is inherited."""

    def __init__(
        self,
        model: ir.Model,
        source: ir.Graph,
        reference: Reference,
        observation: Observation,
        runtime: Runtime,
        standard: Standard,
    ) -> None:
        self.model, self.reference, self.observation, self.runtime = model, reference, observation, runtime
        self.standard = dataclasses.replace(standard, rtol=None, atol=None, decides=False)
        self.matched = match_values(source, model.graph)

    def trace(self, names: Sequence[str], inputs: Mapping[str, Array] | None = None) -> dict[str, Array]:
        """The reference's values, by their ONNX names."""
        inputs = self.observation.inputs if inputs is None else inputs
        wanted = {name: str(self.matched[name].name) for name in names if name in self.matched}
        traced = self.reference.trace(inputs, list(wanted.values())) if wanted else {}
        return {**inputs, **{name: traced[theirs] for name, theirs in wanted.items() if theirs in traced}}

    def isolate(self, wanted: Sequence[str]) -> tuple[Part, dict[str, Array]]:
        """The part that computes `wanted` from the nearest values that the reference yields, and those values."""
        while True:
            part = Part(self.model, [name for name in wanted if name in self.matched], self.matched)
            needed = [*part.sources.values(), *wanted]
            values = self.trace(needed)
            missing = [name for name in needed if name in self.matched and name not in values]
            if not missing:
                return part, values
            for name in set(missing):
                del self.matched[name]

    def measurements(self) -> Iterator[Measurement]:
        for window in self._windows():
            logger.info("Comparing layer '%s' and those after it", window[0])
            part, values = self.isolate(window)
            names = [name for name in window if name in self.matched]
            if names:
                totals = self._totals(names, values)
                for measurement in self._measure(part, names, values):
                    yield dataclasses.replace(measurement, total=totals.get(measurement.name))

    def _windows(self) -> Iterator[list[str]]:
        ours, random = values_by_name(self.model.graph), random_values(self.model.graph)
        window: list[str] = []
        size = 0
        for name in [name for name in self.matched if ours[name] not in random]:
            window.append(name)
            size += self._bytes(ours[name])
            if size >= WINDOW_BYTES:
                yield window
                window, size = [], 0
        if window:
            yield window

    def _bytes(self, value: ir.Value) -> int:
        try:
            assert value.shape is not None
            return 4 * math.prod(evaluate(dim, self.observation.sizes) for dim in dims_of(value.shape))
        except (KeyError, AssertionError):
            return _UNKNOWN_SIZE_BYTES

    def _totals(self, names: Sequence[str], values: Mapping[str, Array]) -> dict[str, float | None]:
        part = Part(self.model, names)
        try:
            (outputs,) = part.run(self.runtime, part.feeds(values))
        except Exception:
            return {}
        return {name: relative_error(output, values[name]) for name, output in zip(names, outputs, strict=True)}

    def _measure(self, part: Part, names: Sequence[str], values: Mapping[str, Array]) -> Iterator[Measurement]:
        try:
            (outputs,) = part.run(self.runtime, part.feeds(values))
        except Exception as error:
            if len(names) == 1:
                yield self._measurement(names[0], None, f"it does not run: {one_line(error)}", math.inf)
                return
            for half in (names[: len(names) // 2], names[len(names) // 2 :]):
                yield from self._measure(Part(self.model, half, self.matched), half, values)
            return
        actual = dict(zip(names, outputs, strict=True))
        results = {name: compare(name, actual[name], values[name], self.standard) for name in names}
        errors = {name: relative_error(actual[name], values[name]) for name in names}
        if suspects := [name for name in names if results[name].problem and errors[name] is not None]:
            # A layer that amplifies an ulp in its input, as a normalisation of near-equal values does, is not at fault.
            part = Part(self.model, suspects, self.matched)
            runs = part.run(
                self.runtime, part.feeds(values), *(nudge(part.feeds(values), 2 * seed) for seed in range(4))
            )
            for name, (output, *again) in zip(suspects, zip(*runs, strict=True), strict=True):
                moved = [
                    values[name].astype("f8") + (each.astype("f8") - output)
                    for each in again
                    if each.shape == output.shape
                ]
                results[name] = compare(name, output, values[name], self.standard, Noise(moved))
        for name, result in results.items():
            severity = math.inf if result.tolerance_used is None and result.problem else result.tolerance_used or 0
            yield self._measurement(name, errors[name], result.problem, severity)

    def _measurement(self, name: str, own: float | None, problem: str | None, severity: float) -> Measurement:
        layer = self.matched[name].producer()
        assert layer is not None
        return Measurement(name, layer, own, None, problem, severity)


def one_line(error: BaseException) -> str:
    text = " ".join(str(error).split())
    return text if isinstance(error, OnnxportError) else text.rpartition(" : ")[2][:400] or type(error).__name__
