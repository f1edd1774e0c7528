"""Judges the graphs of a bundle as they were built, and narrows them if that was asked for."""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

import onnx_ir as ir

from onnxport._commands.bundle.whole import examine_whole
from onnxport._commands.lossy.graphs import Graph
from onnxport._commands.lossy.samples import samples_of_bundle
from onnxport._commands.lossy.steps import Lossy, all_run, cost_of_exact
from onnxport._commands.stages.building import BuildOptions
from onnxport._commands.stages.examining import Examination, criteria_of, examine_exact
from onnxport._commands.stages.recording import evidence_for_export
from onnxport._commands.stages.reporting import verdict_on
from onnxport._commands.stages.settings import Settings
from onnxport._io.publishing import saving_folder
from onnxport._model.bundle import Bundle
from onnxport._model.contracts import Reference
from onnxport._model.findings import Findings
from onnxport._plugins.manager import Plugins
from onnxport._report.report import Report
from onnxport._verify.scenario import Scenario

Staging = Callable[[Mapping[str, ir.Model], list[str]], AbstractContextManager[Path]]
"""Writes the graphs, by their names, to a folder that is published if the block ends well. It may add notes."""


@dataclass(frozen=True)
class Part(Graph):
    path: str
    """Its file in the folder."""
    reference: Callable[[], Reference]


@dataclass(frozen=True)
class Export:
    bundle: Bundle
    parts: Sequence[Part]
    hooks: Plugins
    settings: Settings
    how: BuildOptions

    @functools.cached_property
    def _scenario(self) -> Scenario:
        return Scenario(self.bundle, {part.name: part.reference() for part in self.parts})

    def _paths(self, folder: Path) -> dict[str, Path]:
        return {part.name: folder / part.path for part in self.parts}

    def _verdict(self, report: Report, examination: Examination) -> Report:
        return verdict_on(report, examination, strict=self.settings.options.strict)

    def exact(self, report: Report, staging: Staging, *, verify: bool) -> Report:
        with staging({part.name: part.built.exact for part in self.parts}, report.notes) as staged:
            if not verify:
                return report
            whole, _ = self._examine_exact(staged)
            if self.settings.budget is not None and all_run(whole.findings):
                samples = samples_of_bundle(self.bundle, self.parts, self.settings.options.seed)
                cost = cost_of_exact(self.parts, samples, self._scenario.calling(), self._paths(staged), self.settings)
                whole = replace(whole, findings=whole.findings + cost)
            return self._verdict(report, whole)

    def lossy(self, report: Report, staging: Staging, *, verify: bool) -> Report:
        """The exact graphs are judged first, so that no fault of theirs can hide in what is lost."""
        firsts: Mapping[str, Examination] = {}
        if verify:
            exact = {part.path: part.built.exact for part in self.parts}
            with tempfile.TemporaryDirectory() as scratch, saving_folder(exact, {}, Path(scratch, "exact")) as staged:
                whole, firsts = self._examine_exact(staged)
                self._verdict(report, whole)

        samples = samples_of_bundle(self.bundle, self.parts, self.settings.options.seed)
        originals = self._scenario.calling() if verify else None
        lossy = Lossy.of(self.parts, self.how, samples, originals, self.settings, self.bundle.budget)
        report = lossy.described(report)
        with staging(lossy.models, report.notes) as staged:
            paths = self._paths(staged)
            if not verify:
                return lossy.unverified(report, paths, self.settings)
            second = self._examine_lossy(lossy, paths, firsts)
            report, findings = lossy.priced(report, second.findings, paths, self.settings.runtimes)
            return self._verdict(report, replace(second, findings=findings))

    def _examine_exact(self, folder: Path) -> tuple[Examination, dict[str, Examination]]:
        """Each graph goes first, by itself, so that a fault shows in its own graph and layer. Then all run together."""
        findings, each = Findings(), {}
        for part in self.parts:
            with_calls = replace(self.settings, data=self._scenario.calls_to(part.name))
            evidence = evidence_for_export(part.capture, part.reference, part.built, self.hooks, with_calls)
            last = each[part.name] = examine_exact(part.built, folder / part.path, evidence, self.hooks, with_calls)
            findings += last.findings.within(part.path)
            if findings.differ:
                return replace(last, findings=findings), each
        files = {part.name: (folder / part.path, part.built.exact) for part in self.parts}
        precision = next((part.built.precision for part in self.parts if part.built.precision), None)
        criteria = replace(criteria_of(self.hooks, self.settings, precision), budget=None)
        so_far = replace(last, findings=findings)
        return examine_whole(so_far, self._scenario, files, criteria, self.hooks, self.settings), each

    def _examine_lossy(self, lossy: Lossy, paths: Mapping[str, Path], firsts: Mapping[str, Examination]) -> Examination:
        findings = Findings(unseen=self.bundle.unseen)
        for part in self.parts:
            last = lossy.examine(part.name, paths[part.name], firsts[part.name], self.hooks, self.settings)
            findings += last.findings.within(part.path)
            if findings.differ:
                break
        # Under limits, the samples take the scenario's place: after one other token, all that follows differs.
        if lossy.exam is None and all_run(findings):
            files = {name: (paths[name], model) for name, model in lossy.models.items()}
            criteria = criteria_of(self.hooks, self.settings, "float16")
            for runtime in self.settings.runtimes:
                findings += self._scenario.judge(files, runtime, criteria).within("scenario")
        return replace(last, findings=findings)
