"""Runs the checks and the probes on one file, and fills in the report."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from onnxport._model.graphs import has_shape
from onnxport._model.contracts import Check, Reference, Runtime, Session
from onnxport._model.errors import InputError, OnnxportError, RejectedInputError, UnsupportedError
from onnxport._report.errors import NotVerifiedError
from onnxport._report.report import OutputResult, ProbeResult, Report
from onnxport._targets.portability import notes_on_portability
from onnxport._verify import traits
from onnxport._verify.blind_spots import Stillness, is_discrete, mark_weak
from onnxport._verify.comparison import Noise, Standard, compare
from onnxport._verify.judge import Judge
from onnxport._verify.layers import LayerProbe, one_line
from onnxport._verify.observations import Observation
from onnxport._verify.self_disagreement import first_disagreement
from onnxport._verify.ties import compare_past_ties, differing_scores

logger = logging.getLogger("onnxport")


@dataclass(frozen=True)
class Failure:
    observation: Observation
    runtime: Runtime


class Verifier:
    """`source` and `reference` are absent when the expected values come from a recording."""

    def __init__(
        self,
        model: ir.Model,
        standard: Standard,
        source: ir.Graph | None = None,
        reference: Reference | None = None,
        adapt: Callable[[Session], Session] = lambda session: session,
    ) -> None:
        self.model, self.source, self.reference, self.adapt = model, source, reference, adapt
        self.first_observation: Observation | None = None
        self._second_opinion: Reference | None = None
        graph = model.graph
        self.standard = dataclasses.replace(
            standard, saturates=traits.saturates(graph), decides=any(map(traits.decides, graph))
        )
        random = traits.random_values(graph)
        positions = [index for index, value in enumerate(graph.outputs) if value in random]
        self.judge = Judge([str(value.name) for value in graph.outputs], self.standard, positions)

    def layer_probe(self, observation: Observation, runtime: Runtime) -> LayerProbe | None:
        reference = observation.reference if observation.is_second_opinion else self.reference
        if self.source is None or reference is None:
            return None
        return LayerProbe(self.model, self.source, reference, observation, runtime, self.standard)

    def probe(self, session: Session, runtime: Runtime, observation: Observation) -> ProbeResult:
        def past_ties(observation: Observation, noise: Sequence[Noise]) -> list[OutputResult] | None:
            layers = self.layer_probe(observation, runtime)
            return compare_past_ties(layers, self.standard, noise) if layers else None

        logger.info("Running %s", runtime.description)
        return self.judge(self.adapt(session), runtime.description, observation, past_ties)

    def _second_look(self, observation: Observation, notes: list[str]) -> Observation | None:
        """The probe with the framework's other kernels, if those disagree with its usual ones. They then take over."""
        first, source = observation.reference, self.source
        ask = getattr(first, "second_opinion", None)
        if first is None or source is None or not ask or self._second_opinion or observation.unrepeatable:
            return None
        with contextlib.suppress(RejectedInputError, NotVerifiedError):
            second = ask(observation.inputs)
            again = observation.according_to(second) if second else None
            # Two references that differ only by rounding would give a wrong file two chances.
            if again is None or not any(
                compare("", theirs, ours, self.standard, Noise([run[index] for run in observation.noisy])).problem
                for index, (theirs, ours) in enumerate(zip(again.outputs, observation.outputs, strict=True))
            ):
                return None
            layer = first_disagreement(source, observation.inputs, first, second)
            where = f", first at layer '{layer.name}' ({layer.op_type})" if layer else ""
            notes.insert(
                0,
                f"{first.description} gives other results here with its usual kernels{where}; "
                f"the file was compared with {second.description}",
            )
            self._second_opinion = second
            return again
        return None

    def _hidden_difference(self, observation: Observation, runtime: Runtime) -> str | None:
        """A few labels agree by luck even if the scores are off. The file need not have the same scores, though."""
        if not self.standard.decides or self.standard.is_fixed or not all(map(is_discrete, observation.outputs)):
            return None
        probe = self.layer_probe(observation, runtime)
        with contextlib.suppress(RejectedInputError):
            if probe and not self.judge.random and (layer := differing_scores(probe)):
                return f"agrees, but is decided from values that differ, those of layer '{layer.name}'"
        return None

    def _misdeclared(self, observation: Observation) -> list[str]:
        """ONNX Runtime overlooks a wrong declaration, but other readers of the file rely on it."""
        return [
            f"the output '{value.name}' does not always have the shape that the file declares, {value.shape}"
            for value, output in zip(self.model.graph.outputs, observation.outputs, strict=False)
            if not has_shape(value, output)
        ]

    def run(
        self,
        path: Path,
        checks: Iterable[Check],
        runtimes: Sequence[Runtime],
        observations: Iterable[Observation],
        report: Report,
    ) -> Failure | None:
        """Sets the report's status. Returns the first probe that failed, if one did."""
        if any("\udc80" <= char <= "\udcff" for char in str(path)):
            raise InputError(f"ONNX's tools cannot open '{path}', since the path is not UTF-8; use another path")
        report.status = "mismatch"
        for check in checks:
            logger.info("Running %s", check.name)
            if problem := check.run(path):
                report.reason = f"{check.name} rejects the file: {problem}"
                return None
        sessions: dict[int, Session] = {}
        lacking: list[ProbeResult] = []

        @contextlib.contextmanager
        def noting_gaps(index: int) -> Iterator[None]:
            try:
                yield
            except UnsupportedError as error:
                sessions.pop(index, None)
                gap = str(error).strip().rpartition("\n")[2].lstrip("- ")  # Compilers end a long trace with the cause.
                lacking.append(ProbeResult("loading", runtimes[index].description, problem=f"it lacks an op: {gap}"))

        for index, runtime in enumerate(runtimes):
            logger.info("Loading the model into %s", runtime.description)
            try:
                with noting_gaps(index):
                    sessions[index] = runtime.load(path)
                    report.devices[runtime.description] = dict(getattr(sessions[index], "devices", {}))
            except (OnnxportError, MemoryError):
                raise
            except Exception as error:
                report.reason = f"{runtime.description} cannot load the file: {one_line(error)}"
                return None
        failure, hidden, stillness = None, None, Stillness(self.model.graph, self.standard)
        for observation in observations if sessions else ():
            observation = (self._second_opinion and observation.according_to(self._second_opinion)) or observation
            for index, session in list(sessions.items()):
                with noting_gaps(index):
                    result = self.probe(session, runtimes[index], observation)
                    if result.outputs and result.problems and (again := self._second_look(observation, report.notes)):
                        observation, result = again, self.probe(session, runtimes[index], again)
                    report.probes.append(result)
                    if result.problems:
                        del sessions[index]  # The other runtimes still get their say.
                        report.reason = report.reason or result.problems[0]
                        failure = failure or Failure(observation, runtimes[index])
            self.first_observation = self.first_observation or observation
            if not sessions:
                break
            stillness.watch(observation, report.probes)
            if observation is self.first_observation:
                hidden = self._hidden_difference(observation, runtimes[min(sessions)])
            if hidden:
                mark_weak(report.probes, range(len(observation.outputs)), hidden)
            report.notes += [note for note in self._misdeclared(observation) if note not in report.notes]
        report.probes += lacking
        report.notes[:0] = notes_on_portability(self.model, path)
        if failure is None:
            report.status = "not verified" if lacking else "verified"
            report.reason = f"{lacking[0].runtime}: {lacking[0].problem}" if lacking else None
        return failure
