"""What follows the strict check of the exact graphs, for one model and for a bundle alike."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import onnx_ir as ir

from onnxport._commands.lossy.graphs import Graph, calling, calling_each, taking_its_own
from onnxport._commands.lossy.narrowing import Narrowed, narrow
from onnxport._commands.lossy.pricing import Exam, limits_for, only_measures, speedup
from onnxport._commands.lossy.samples import Samples
from onnxport._commands.stages.building import BuildOptions
from onnxport._commands.stages.examining import Examination, criteria_of, examine
from onnxport._commands.stages.settings import Settings
from onnxport._model.bundle import Call
from onnxport._model.contracts import Runtime
from onnxport._model.findings import Findings
from onnxport._plugins.manager import Plugins
from onnxport._report.concluding import accepted, concluded
from onnxport._report.report import Report
from onnxport._verify.judging.budget import Budget, Limits
from onnxport._verify.sides.candidate import Staged

logger = logging.getLogger("onnxport")


@dataclass(frozen=True)
class Lossy:
    """The narrowed graphs, and what they are still to be judged on."""

    graphs: Sequence[Graph]
    narrowed: Narrowed
    samples: Samples
    exam: Exam | None
    """None if they are held to the rounding of float16, and not to limits."""

    @classmethod
    def of(
        cls,
        graphs: Sequence[Graph],
        how: BuildOptions,
        samples: Samples,
        originals: Call | None,
        settings: Settings,
        of_task: Budget | None = None,
    ) -> Lossy:
        """Without `originals`, the cost is measured against the exact graphs."""
        truth = originals or calling(graphs, lambda graph, inputs: graph.run_exact(inputs))
        limits = limits_for(settings.budget, how.quantize, of_task)
        exam = None if limits is None else Exam.of(samples.held_out, truth, limits, samples.source)
        return cls(graphs, narrow(graphs, how, samples, exam, settings.runtimes[0]), samples, exam)

    @property
    def models(self) -> dict[str, ir.Model]:
        return {name: each.model for name, each in self.narrowed.written.items()}

    def described(self, report: Report) -> Report:
        notes = [*(note for each in self.narrowed.written.values() for note in each.notes), *self.narrowed.notes]
        return replace(report, narrowing=self.narrowed.report, notes=list(dict.fromkeys([*report.notes, *notes])))

    def examine(self, name: str, path: Path, first: Examination, plugins: Plugins, settings: Settings) -> Examination:
        """One file by itself, on the ordinary probes of `first`. Under limits, it need only run on them."""
        written, criteria = self.narrowed.written[name], criteria_of(plugins, settings, "float16")
        criteria = replace(criteria, budget=None if self.exam is None else {})
        second = examine(
            Staged(path, written.model), first.evidence.ordinary(), criteria, plugins, settings, written.origin
        )
        probes = len(first.evidence.recording.observations)
        notes = [f"before its lossy passes, the model agreed at full strictness on {probes} probes"]
        notes += [f"that check was weak for the output '{each}'" for each in first.findings.weak_outputs[:1]]
        return replace(second, findings=Findings(general=first.findings.general, notes=notes) + second.findings)

    def priced(
        self, report: Report, so_far: Findings, paths: Mapping[str, Path], runtimes: Sequence[Runtime]
    ) -> tuple[Report, Findings]:
        """`report` with the gain in speed, and `so_far` with the cost of the staged files in each runtime."""
        if self.exam is None or not all_run(so_far):
            return report, so_far
        for runtime in runtimes:
            logger.info("Measuring the cost in %s", runtime.description)
            files = _calling_files(self.graphs, self.models, paths, runtime)
            so_far += self.exam.sit(files, runtime.description)
            if runtime is runtimes[0] and not so_far.differ:
                report = replace(report, narrowing=replace(self.narrowed.report, speedup=self._speedup(files, runtime)))
        return report, so_far

    def unverified(self, report: Report, paths: Mapping[str, Path], settings: Settings) -> Report:
        """Without verification, a model that is past its limits is still refused."""
        report, findings = self.priced(report, Findings("the unquantised graph"), paths, settings.runtimes)
        if findings.differ:
            accepted(concluded(report, findings, strict=False))
        return replace(report, measures=list(findings.measures), notes=[*report.notes, *findings.notes])

    def _speedup(self, files: Call, runtime: Runtime) -> float:
        assert self.exam is not None
        sample = self.samples.in_use or self.exam.cases[0][0]
        exact = calling_each(self.graphs, {each.name: each.in_runtime(runtime) for each in self.graphs})
        return speedup(lambda: sample(exact), lambda: sample(files))


def cost_of_exact(
    graphs: Sequence[Graph], samples: Samples, originals: Call, paths: Mapping[str, Path], settings: Settings
) -> Findings:
    """A budget holds for an export that has no lossy pass too, beside its strict check."""
    exam = Exam.of(samples.held_out, originals, Limits(settings.budget or {}), samples.source)
    models, findings = {each.name: each.built.exact for each in graphs}, Findings()
    for runtime in settings.runtimes:
        findings += only_measures(exam.sit(_calling_files(graphs, models, paths, runtime), runtime.description))
    return findings


def all_run(findings: Findings) -> bool:
    return not findings.differ and not any(each.outcome == "not judged" and each.output is None for each in findings)


def _calling_files(
    graphs: Sequence[Graph], models: Mapping[str, ir.Model], paths: Mapping[str, Path], runtime: Runtime
) -> Call:
    return calling_each(graphs, {name: taking_its_own(models[name], runtime.load(paths[name])) for name in models})
