"""Finds the first bad layer of a mismatch, and the stage to blame for it."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import onnx_ir as ir

from onnxport._model.capture import arguments_of, is_source_node
from onnxport._model.contracts import Pass, Runtime
from onnxport._model.errors import RejectedInputError
from onnxport._model.graphs import SOURCE_OP, layer_of, names_of
from onnxport._model.recording import Observation, Recording
from onnxport._report.report import Diagnosis, LayerError, Stage
from onnxport._targets.runtimes import OnnxRuntime, ReferenceEvaluator
from onnxport._verify.diagnosis.crashes import first_failing_node, misdeclared_input
from onnxport._verify.diagnosis.reproducer import write_reproducer
from onnxport._verify.diagnosis.self_disagreement import first_disagreement
from onnxport._verify.judging.case import Case
from onnxport._verify.judging.comparison import compare, relative_error
from onnxport._verify.judging.hidden import wrong_scores
from onnxport._verify.judging.judge import Judge
from onnxport._verify.judging.layers import Measurement, windows
from onnxport._verify.judging.tolerance import Standard
from onnxport._verify.sides.candidate import Candidate, File, one_line
from onnxport._verify.sides.surgery import Part

logger = logging.getLogger("onnxport")

# A layer that barely misses its tolerance is not the cause if a later one misses by this much more.
_DWARFED = 30


@dataclass(frozen=True)
class Origin:
    """How our own export was made. A file from elsewhere has none."""

    passes: Sequence[Pass]
    """Those that may be left out."""
    rebuild: Callable[[Sequence[Pass]], ir.Model]
    plugins: Mapping[str, str]


def layer_errors(case: Case) -> list[LayerError]:
    """Each layer's error by itself, and with what it inherits."""
    measurements, totals = case.measurements, dict[str, float | None]()
    for window in windows(case.layers, case.observation.sizes) if case.layers and measurements else ():
        assert case.layers is not None
        values = case.layers.trace(window)
        with contextlib.suppress(Exception):
            results = Part(case.layers.model, window).run(case.runtime, values)
            totals |= {name: relative_error(results[name], values[name]) for name in window if name in values}
    return [
        LayerError(str(each.layer.name), each.layer.op_type, each.own, totals.get(each.name), bool(each.problem))
        for each in measurements
    ]


@dataclass
class Detective:
    judge: Judge
    """Of the file that failed."""
    observation: Observation
    recording: Recording
    origin: Origin | None = None
    reproducer: Path | None = None
    layers: list[LayerError] = field(default_factory=list, init=False)

    @property
    def _file(self) -> File:
        assert self.judge.candidate.file is not None
        return self.judge.candidate.file

    def diagnose(self) -> Diagnosis | None:
        if reason := misdeclared_input(self._file.model.graph, self.observation.inputs):
            return Diagnosis("file", reason)
        case = self.judge.case(self.observation)
        if self.judge.original is None:
            return self._of_crash(case)
        if set(case.reruns.unrepeatable).difference(self._file.random_outputs):
            return _of_original(self._unsteady_layer())
        judge, guilty_pass = self._simplest_failing()
        case = judge.case(self.observation)
        self.layers = layer_errors(case)
        faults = [each for each in case.measurements if each.problem]
        worst = max((each.severity for each in faults), default=0)
        culprit = next((each for each in faults if each.severity * _DWARFED >= min(worst, _DWARFED**2)), None)
        found = self._of_layer(case, culprit) if culprit else self._without_culprit(case)
        if guilty_pass and found.stage not in ("runtime", "original"):
            detail = f"the model is right before this pass and wrong after it; {found.detail}"
            found = replace(found, stage="pass", pass_name=guilty_pass.name, detail=detail)
        return found

    def _unsteady_layer(self) -> ir.Node | None:
        original = self.judge.original
        assert original is not None
        inputs = self.observation.inputs
        return (
            first_disagreement(original.graph, inputs, original.reference, original.reference)
            if original.graph
            else None
        )

    def _judge_of(self, model: ir.Model, runtime: Runtime) -> Judge:
        return replace(self.judge, candidate=Candidate.loading_late(model, runtime))

    def _fails(self, judge: Judge) -> bool:
        return judge(self.observation).differs or wrong_scores(judge.case(self.observation)) is not None

    def _simplest_failing(self) -> tuple[Judge, Pass | None]:
        """The model with the fewest optional passes that still fails, and the pass that breaks it, if one does."""
        if not self.origin or not self.origin.passes:
            return self.judge, None
        origin = self.origin

        def with_first(count: int) -> Judge:
            logger.info("Trying the model with %d of %d passes", count, len(origin.passes))
            return self._judge_of(origin.rebuild(origin.passes[:count]), self._file.runtime)

        if self._fails(plain := with_first(0)):
            return plain, None
        good, bad, failing = 0, len(origin.passes), self.judge
        while bad - good > 1:
            middle = (good + bad) // 2
            if self._fails(candidate := with_first(middle)):
                bad, failing = middle, candidate
            else:
                good = middle
        return failing, origin.passes[bad - 1]

    def _of_layer(self, case: Case, culprit: Measurement) -> Diagnosis:
        assert case.layers is not None
        part, values = case.layers.isolate([culprit.name])
        expected = values[culprit.name]
        second = OnnxRuntime() if isinstance(case.runtime, ReferenceEvaluator) else ReferenceEvaluator()
        try:
            opinion = part.run(second, values)[culprit.name]
            runtime_alone = not compare("", opinion, expected, Standard(precision=case.standard.precision)).differs
        except Exception:
            runtime_alone = False
        detail = f"on the reference's own inputs to this layer{self._at_sizes}, {culprit.problem}"
        if runtime_alone:
            detail += f"; {second.description} gets it right"
        if self.reproducer:
            write_reproducer(
                self.reproducer, part.model, str(culprit.layer.name), part.feeds(values), expected, self.recording
            )
        found = self._at(culprit.layer, "runtime" if runtime_alone else self._maker, detail)
        return replace(found, reproducer=str(self.reproducer) if self.reproducer else None)

    @property
    def _maker(self) -> Stage:
        return "translation" if self.origin else "file"

    @property
    def _at_sizes(self) -> str:
        """The sizes that set the probe apart from the first."""
        first, sizes = self.recording.observations[0].sizes, self.observation.sizes
        moved = [f"{name}={size}" for name, size in sizes.items() if size != first.get(name)]
        return f" at {', '.join(moved)}" if moved else ""

    def _at(self, layer: ir.Node, stage: Stage, detail: str) -> Diagnosis:
        plugin = self.origin.plugins.get(str(layer.name)) if self.origin else None
        return Diagnosis(
            stage, detail, layer.name, layer.op_type, _attributes(layer), plugin, location=layer.doc_string
        )

    def _of_crash(self, case: Case, stage: Stage | None = None) -> Diagnosis | None:
        file, inputs = case.candidate.file, self.observation.inputs
        try:
            case.candidate.run(inputs)
        except Exception as error:
            detail = f"the file stops running{self._at_sizes or ' here'}: {one_line(error)}"
        else:
            return None
        if file is None or (node := first_failing_node(file.model, file.runtime, inputs)) is None:
            return Diagnosis("runtime", f"{detail}; each part of it runs by itself")
        source = case.original.graph if case.original and case.original.graph else ()
        if layer := next((each for each in source if each.name == layer_of(node)), None):
            return self._at(layer, stage or self._maker, detail)
        return Diagnosis(stage or "file", detail, layer_of(node), node.metadata_props.get(SOURCE_OP, node.op_type))

    def _is_capture_wrong(self, case: Case) -> bool:
        original = case.original
        if original is None or not original.graph or self._file.random_outputs:
            return False
        names = [str(value.name) for value in original.graph.outputs if value.producer()]
        try:
            traced = original.trace(self.observation.inputs, names)
            usually_traced = original.trace(
                self.recording.observations[0].inputs, [each for each in names if each not in traced]
            )
        except RejectedInputError:
            return False
        pairs = zip(names_of(original.graph.outputs), self.observation.outputs, strict=False)
        return bool(usually_traced) or any(
            name in traced and compare(name, traced[name], output, case.standard).differs for name, output in pairs
        )

    def _without_culprit(self, case: Case) -> Diagnosis:
        is_frozen = self._is_capture_wrong(case)
        if crash := self._of_crash(case, "capture" if is_frozen and self.origin else None):
            return crash
        taken = names_of(self._file.model.graph.inputs)
        if lacking := [f"'{name}'" for name in self.observation.inputs if name not in taken]:
            return Diagnosis("file", f"it has no input {', '.join(lacking)}, which the model takes")
        if is_frozen:
            if layer := self._unsteady_layer():
                return _of_original(layer)
            detail = f"the captured graph itself differs from the model{self._at_sizes or ' here'}"
            return Diagnosis("capture", f"{detail}; a branch or a size was frozen")
        plain = self._judge_of(self._file.model, OnnxRuntime(optimise=False))
        if isinstance(case.runtime, OnnxRuntime) and not self._fails(plain):
            return Diagnosis("runtime", "the model is right once ONNX Runtime's graph optimisations are turned off")
        if not case.measurements:
            return Diagnosis("unknown", "no value inside the ONNX model could be matched with the source's")
        agreeing = f"each of the {len(case.measurements)} layers that could be checked is right by itself"
        if self.judge.standard.is_fixed:
            return Diagnosis("unknown", f"{agreeing}; the given tolerance may be below the model's rounding noise")
        return Diagnosis("unknown", f"{agreeing}; either the fault is in another, or small errors add up")


def _of_original(layer: ir.Node | None) -> Diagnosis:
    detail = (
        f"on the same inputs it differs from itself from run to run{', first at this layer' * bool(layer)}, and the "
        "file does not; either it draws random numbers that the file lacks, or its framework leaves values unset"
    )
    if layer is None:
        return Diagnosis("original", detail)
    return Diagnosis("original", detail, layer.name, layer.op_type, _attributes(layer), location=layer.doc_string)


def _attributes(layer: ir.Node) -> dict[str, str]:
    args, kwargs = arguments_of(layer) if is_source_node(layer) else ((), {})
    named = {**{f"argument {index}": value for index, value in enumerate(args)}, **kwargs}

    def is_plain(value: object) -> bool:
        return (
            all(map(is_plain, value)) if isinstance(value, list | tuple) else not isinstance(value, ir.Value | ir.Graph)
        )

    return {name: str(value) for name, value in named.items() if value is not None and is_plain(value)}
