"""What a narrowed model costs on the held-out samples, and what it gains."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from onnxport._io.arrays import spooled
from onnxport._model.arrays import Array
from onnxport._model.bundle import Call, Sample
from onnxport._model.errors import RejectedInputError, UnsupportedError
from onnxport._model.findings import Finding, Findings, Trial
from onnxport._model.recording import Observation
from onnxport._report.errors import NotVerifiedError
from onnxport._verify.judging.budget import DRAWN, Budget, Limits, Meter
from onnxport._verify.sides.candidate import one_line

logger = logging.getLogger("onnxport")

# Past these, a quantised model is ruined, whatever it is for.
_RUINED = {
    "int8": {"cosine": 0.98, "error": 0.25, "kl": 0.5, "top1": 0.9},
    "int4": {"cosine": 0.95, "error": 0.4, "kl": 0.5, "top1": 0.8},
}
# For an output that the budget says nothing of, such as a decoder's cache.
UNRECOGNISABLE = {"error": 0.7}
_TIMING_SECONDS, _FEWEST_ROUNDS, _MOST_ROUNDS = 1.0, 2, 50


def limits_for(budget: Budget | None, quantize: str | None, of_task: Budget | None = None) -> Limits | None:
    """None if the model is held to the rounding of float16."""
    if budget is not None:
        return Limits(budget, UNRECOGNISABLE if quantize else {})
    return None if quantize is None else Limits(of_task or {}, _RUINED[quantize], is_default=True)


@dataclass(frozen=True)
class Exam:
    """The held-out samples, with the results that are expected of them."""

    cases: Sequence[tuple[Sample, Mapping[str, Array]]]
    limits: Limits
    source: str

    @classmethod
    def of(cls, samples: Sequence[Sample], truth: Call, limits: Limits, source: str) -> Exam:
        cases = []
        for number, sample in enumerate(samples, 1):
            logger.info("Running the original on held-out sample %d of %d", number, len(samples))
            try:
                results = sample(truth)
            except RejectedInputError:
                if source != DRAWN:
                    raise
            else:
                cases.append((sample, dict(zip(results, spooled(list(results.values())), strict=True))))
        if not cases:
            raise NotVerifiedError(
                "the model takes no drawn inputs, so nothing shows the cost; pass real ones with --data"
            )
        return cls(cases, limits, source)

    def sit(self, call: Call, runtime: str) -> Findings:
        """One trial stands for all the samples."""
        meter, found = Meter(self.limits), list[Finding]()
        for sample, expected in self.cases:
            try:
                results = sample(call)
            except (UnsupportedError, NotVerifiedError, MemoryError):
                raise
            except Exception as error:
                found.append(Finding(None, "differs", f"it does not run: {one_line(error)}"))
                break
            found += meter.add(list(expected), [np.asarray(results[name]) for name in expected], [*expected.values()])
        found.sort(key=lambda each: -(each.error or 0))  # A report shows an output's first finding.
        return meter.findings([Trial(Observation("held-out samples", {}, {}, []), runtime, found)], self.source)


def only_measures(findings: Findings) -> Findings:
    """For a model that has agreed strictly already, or that is not being verified."""
    return findings if findings.differ else replace(findings, trials=[])


def weight_bytes(models: Sequence[ir.Model]) -> int:
    weights = (
        value.const_value for model in models for graph in model.graphs() for value in graph.initializers.values()
    )
    return sum(each.nbytes for each in weights if each is not None)


def speedup(before: Callable[[], object], after: Callable[[], object]) -> float:
    """The two run in turns, and the best time of each counts, so that other work on the machine matters little."""
    times: tuple[list[float], list[float]] = ([], [])
    while len(times[0]) < _FEWEST_ROUNDS or (sum(map(sum, times)) < _TIMING_SECONDS and len(times[0]) < _MOST_ROUNDS):
        for work, seconds in zip((before, after), times, strict=True):
            start = time.perf_counter()
            work()
            seconds.append(time.perf_counter() - start)
    return min(times[0]) / min(times[1])
