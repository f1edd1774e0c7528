"""Runs a bundle's scenario on the originals and on the files, as one model that has no inputs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx_ir as ir

from onnxport._model.arrays import Array, Inputs
from onnxport._model.bundle import Bundle, Call
from onnxport._model.capture import output_names
from onnxport._model.contracts import Reference, Runtime
from onnxport._model.errors import OnnxportError, PluginError
from onnxport._model.findings import Findings
from onnxport._model.graphs import names_of, real_inputs
from onnxport._model.recording import Observation, Recording
from onnxport._report.report import Diagnosis
from onnxport._verify.diagnosis.links import Step, origin_of, wrong_input
from onnxport._verify.probes.data import fit_data
from onnxport._verify.sides.candidate import Candidate
from onnxport._verify.sides.nudging import nudge
from onnxport._verify.sides.original import Original
from onnxport._verify.verification import Criteria, judge_all

_Run = Callable[[str, Inputs], Sequence[Array]]
Files = Mapping[str, tuple[Path, ir.Model]]
"""For each graph of a bundle, its file and what that holds."""

_CALLS_KEPT = 3
_MISSES = "each graph is right, but the scenario misses the expected results even on the original models"


@dataclass(frozen=True)
class _Played:
    calls: Mapping[str, list[Inputs]]
    results: Inputs
    expected: Inputs


@dataclass(frozen=True)
class Scenario:
    """It is also the `Reference` of the whole."""

    bundle: Bundle
    references: Mapping[str, Reference]
    _nudged: dict[int, list[Array]] = field(default_factory=dict)

    @property
    def description(self) -> str:
        return " and ".join(dict.fromkeys(each.description for each in self.references.values()))

    def calling(self, run: _Run | None = None) -> Call:
        """What a scenario or a sample gets. Without `run`, it calls the originals."""

        def call(name: str, inputs: Mapping[str, Array]) -> dict[str, Array]:
            capture = self.bundle.graphs[name]
            fitted = fit_data({key: np.asarray(each) for key, each in inputs.items()}, capture.graph.inputs)
            return dict(zip(output_names(capture), (run or self._run_original)(name, fitted), strict=True))

        return call

    def _play(self, run: _Run) -> dict[str, Array]:
        results = self.bundle.scenario(self.calling(run)) if self.bundle.scenario else {}
        return {name: np.asarray(each) for name, each in results.items()}

    @functools.cached_property
    def _on_originals(self) -> _Played:
        calls: dict[str, list[Inputs]] = {name: [] for name in self.references}

        def run(name: str, inputs: Inputs) -> list[Array]:
            calls[name][_CALLS_KEPT - 1 :] = [inputs]
            return self._run_original(name, inputs)

        try:
            results = self._play(run)
            expected = self.bundle.expected() if self.bundle.expected else results
        except (OnnxportError, MemoryError):
            raise
        except Exception as error:
            raise PluginError(f"the bundle's scenario fails on the original models: {error!r}") from error
        if expected.keys() != results.keys():
            raise PluginError(f"the scenario gives {', '.join(results)}, but expected are: {', '.join(expected)}")
        return _Played(calls, results, {name: np.asarray(expected[name]) for name in results})

    def calls_to(self, name: str) -> list[Inputs]:
        """What the scenario feeds a graph when the originals run it: on the first calls, and on the last."""
        calls, capture = self._on_originals.calls[name], self.bundle.graphs[name]
        # Further probes are drawn like the first. One with an empty cache is no model for them, so the example leads.
        starts_empty = bool(calls) and not all(each.size for each in calls[0].values())
        has_example = capture.example.keys() >= set(names_of(capture.graph.inputs))
        return [dict(capture.example), *calls] if starts_empty and has_example else calls

    def run(self, inputs: Mapping[str, Array]) -> list[Array]:
        return list(self._on_originals.expected.values())

    def run_nudged(self, inputs: Mapping[str, Array], seed: int) -> list[Array]:
        """The expected results, moved as rounding moves the scenario's. A faulty link must not pass for noise."""
        if seed not in self._nudged:  # The links and each runtime ask for the same runs.
            self._nudged[seed] = self._moved_by_rounding(seed)
        return self._nudged[seed]

    def _moved_by_rounding(self, seed: int) -> list[Array]:
        plain = self._on_originals.results
        moved = self._play(
            lambda name, feeds: Original(self.references[name]).near(feeds, nudge(feeds, 2 * seed), seed)
        )
        return [_shifted(expected, plain[name], moved[name]) for name, expected in self._on_originals.expected.items()]

    def trace(self, inputs: Mapping[str, Array], names: Sequence[str]) -> dict[str, Array]:
        return {}

    def close(self) -> None:
        pass

    def judge_links(self, criteria: Criteria) -> Findings:
        """The scenario on the originals, against what the model's own library gives."""
        if self.bundle.expected is None:
            return Findings()
        return self._judge(self, lambda: self._on_originals.results, criteria)

    def wrong_link(self, links: Findings) -> Diagnosis:
        """Where the scenario goes astray, given what `judge_links` found."""
        steps: list[Step] = []

        def run(name: str, inputs: Inputs) -> list[Array]:
            outputs = self._run_original(name, inputs)
            steps.append(Step(name, inputs, dict(zip(output_names(self.bundle.graphs[name]), outputs, strict=True))))
            return outputs

        results = self._play(run)
        link = wrong_input(steps, self.bundle.expected_calls()) if self.bundle.expected_calls else None
        name = next((each.output for each in links if each.outcome == "differs" and each.output), None)
        return Diagnosis("link", _MISSES, location=link or (name and origin_of(name, results[name], steps)))

    def judge(self, files: Files, runtime: Runtime, criteria: Criteria) -> Findings:
        """The scenario on the files."""
        are_several = len(self.references) > 1
        if not self._on_originals.expected:
            return Findings(unseen=["the graphs working together, since there is no scenario"] if are_several else [])
        run = self.running(files, runtime)
        findings = self._judge(runtime, lambda: self._play(run), criteria)
        if are_several and self.bundle.expected is None:
            return findings + Findings(unseen=["whether it links the graphs rightly, since nothing is expected of it"])
        return findings

    def running(self, files: Files, runtime: Runtime) -> _Run:
        """Links by name, as a client does. A file may lack an input that it has no use for."""
        sessions = {name: runtime.load(path) for name, (path, _) in files.items()}

        def run(name: str, feeds: Inputs) -> list[Array]:
            graph = files[name][1].graph
            results = sessions[name]({key: feeds[key] for key in names_of(real_inputs(graph))})
            by_name = dict(zip(names_of(graph.outputs), results, strict=True))
            return [by_name[key] for key in output_names(self.bundle.graphs[name])]

        return run

    def _judge(self, runner: Runtime | Reference, play: Callable[[], Inputs], criteria: Criteria) -> Findings:
        expected = self._on_originals.expected

        def results(_: Mapping[str, Array]) -> list[Array]:
            played = play()
            return [played[name] for name in expected]

        observation = Observation("the scenario", {}, {}, list(expected.values()))
        recording = Recording("", self.description, list(expected), [observation])
        return judge_all(Candidate(runner, results), recording, Original(self), criteria)

    def _run_original(self, name: str, inputs: Inputs) -> list[Array]:
        return self.references[name].run(inputs)


def _shifted(expected: Array, plain: Array, moved: Array) -> Array:
    if not expected.shape == plain.shape == moved.shape:
        return expected
    if expected.dtype.kind != "f":
        return np.where(plain == expected, moved, expected)
    with np.errstate(invalid="ignore"):
        return np.where(moved == plain, expected, expected + (moved - plain)).astype(expected.dtype)
