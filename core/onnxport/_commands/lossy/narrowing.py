"""From the exact graphs to the narrowest ones that keep within the limits."""

from __future__ import annotations

import contextlib
import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from onnxport._commands.lossy.graphs import Graph, calling, calling_each, loaded
from onnxport._commands.lossy.pricing import Exam, weight_bytes
from onnxport._commands.lossy.ranking import Place, losses_by_layer, smooth_measure
from onnxport._commands.lossy.samples import Samples
from onnxport._commands.lossy.schemes import Scheme, Written, scheme_for
from onnxport._commands.lossy.search import LEAST_SHARE, search
from onnxport._commands.stages.building import BuildOptions
from onnxport._commands.stages.passes import takes_context
from onnxport._model.arrays import Array, Inputs
from onnxport._model.bundle import Sample
from onnxport._model.contracts import Runtime
from onnxport._model.errors import RejectedInputError, UnsupportedError
from onnxport._model.findings import Findings
from onnxport._model.graphs import names_of
from onnxport._optimise.half_precision import FLOAT16_PASS
from onnxport._report.report import LayerCost, Narrowing
from onnxport._targets.runtimes import OnnxRuntime
from onnxport._verify.judging.budget import excess
from onnxport._verify.sides.surgery import Part

logger = logging.getLogger("onnxport")

# In multiply-accumulates: for calibration, for ranking the layers, for the same if it only serves the report, and for
# trying to give up less once the budget holds.
_CALIBRATION_WORK, _RANKING_WORK, _IDLE_RANKING_WORK, _REFINING_WORK = 2e12, 3e12, 2e11, 1e12
_FEWEST_REFINEMENTS, _MOST_REFINEMENTS = 1, 6


@dataclass(frozen=True)
class Narrowed:
    written: Mapping[str, Written]
    report: Narrowing
    notes: Sequence[str]


def calibrates(graphs: Sequence[Graph], how: BuildOptions) -> bool:
    """Whether the result depends on data, which then cannot also judge it."""
    passes = [each for graph in graphs for each in graph.built.lossy_passes]
    return bool(how.quantize) or any(each is FLOAT16_PASS or takes_context(each) for each in passes)


def narrow(
    graphs: Sequence[Graph], how: BuildOptions, samples: Samples, exam: Exam | None, runtime: Runtime
) -> Narrowed:
    calls, works = _calls(graphs, samples.calibration)
    schemes = {
        each.name: scheme_for(each, how, calls[each.name], data_is_real=samples.are_real and bool(calls[each.name]))
        for each in graphs
    }
    for name, scheme in schemes.items():
        _calibrate(scheme, calls[name])
    job = _Job(graphs, schemes, runtime)
    levels, losses, measure, notes = [0] * len(job.places), None, None, []

    if exam is not None and job.places and (found := job.sit(exam, levels)) is not None:
        work, over = max(sum(works) / max(len(works), 1), 1), _excess(found)
        runs = (_RANKING_WORK if over > 1 else _IDLE_RANKING_WORK) / work
        worst = max(found.measures, key=excess, default=None)
        if worst is not None and (over > 1 or runs >= len(job.places)):
            expected = next(results[worst.output] for _, results in exam.cases if worst.output in results)
            measure = smooth_measure(worst, expected)
            losses = losses_by_layer(
                graphs, schemes, job.places, samples.calibration or samples.held_out, worst.output, measure, runs
            )
        if over > 1:
            tries = min(max(int(_REFINING_WORK / work / len(exam.cases)), _FEWEST_REFINEMENTS), _MOST_REFINEMENTS)
            levels = search(job.choices, job.by_level(losses), over, lambda each: _excess(job.sit(exam, each)), tries)
            notes.append(_account(found, is_met=_excess(job.sit(exam, levels)) <= 1))
    if how.quantize and not job.places:
        notes.append("nothing was quantised, since the model has no float weights that are large enough to gain")

    written = job.write(levels)
    before, after = [each.built.exact for each in graphs], [each.model for each in written.values()]
    way = how.quantize or ", ".join(dict.fromkeys(each.name for graph in graphs for each in graph.built.lossy_passes))
    report = Narrowing(way, weight_bytes(before), weight_bytes(after), job.layers(levels, losses), measure)
    return Narrowed(written, report, notes)


def _calls(graphs: Sequence[Graph], samples: Sequence[Sample]) -> tuple[dict[str, list[Inputs]], list[float]]:
    """What the samples feed each graph, and the work of each sample."""
    calls: dict[str, list[Inputs]] = {graph.name: [] for graph in graphs}
    works: list[float] = []

    def run(graph: Graph, inputs: Inputs) -> Sequence[Array]:
        works[-1] += graph.work(inputs)
        outputs = graph.run_exact(inputs)
        calls[graph.name].append(inputs)
        return outputs

    for sample in samples:
        if len(works) < 2 or sum(works) < _CALIBRATION_WORK:
            works.append(0)
            with contextlib.suppress(RejectedInputError):  # The graph may need an op that only its target has.
                sample(calling(graphs, run))
    return calls, works


def _calibrate(scheme: Scheme, calls: Sequence[Inputs]) -> None:
    inner = [name for name in scheme.watched if name not in names_of(scheme.model.graph.inputs)]
    part, runtime = Part(scheme.model, inner) if inner else None, OnnxRuntime()
    for number, inputs in enumerate(calls if scheme.watched else (), 1):
        logger.info("Calibrating on sample %d of %d", number, len(calls))
        scheme.observe(inputs | (part.run(runtime, inputs) if part else {}))


def _excess(findings: Findings | None) -> float:
    """The cost as a share of what is allowed. A model that cannot be measured is beyond every limit."""
    if findings is None or (findings.differ and not findings.measures):
        return math.inf
    return max(map(excess, findings.measures), default=0)


def _account(plain: Findings, *, is_met: bool) -> str:
    worst = max(plain.measures, key=excess, default=None)
    cost = f"{worst.name} is {worst.value:.6g}" if worst else "the cost cannot be measured"
    start = f"with no layer kept precise, {cost}"
    if is_met:
        return f"{start}, so the layers that cost most were kept more precise"
    return (
        f"{start}, and the budget holds for no choice that leaves {LEAST_SHARE:.0%} of the weights narrow; "
        "give a looser --budget, or export at a higher precision"
    )


class _Job:
    """The layers of all the graphs as one list."""

    def __init__(self, graphs: Sequence[Graph], schemes: Mapping[str, Scheme], runtime: Runtime) -> None:
        self._graphs, self._schemes, self._runtime = graphs, schemes, runtime
        by_graph = {name: scheme.choices() for name, scheme in schemes.items()}
        self.places = [Place(name, index) for name, choices in by_graph.items() for index in range(len(choices))]
        self.choices = [choice for choices in by_graph.values() for choice in choices]
        self._found: dict[tuple[int, ...], Findings | None] = {}

    def write(self, levels: Sequence[int]) -> dict[str, Written]:
        logger.info("Narrowing the weights")
        pairs = list(zip(self.places, levels, strict=True))
        return {
            name: scheme.write([level for place, level in pairs if place.graph == name])
            for name, scheme in self._schemes.items()
        }

    def sit(self, exam: Exam, levels: Sequence[int]) -> Findings | None:
        """None if the runtime cannot take the graphs, which their verification will then explain."""
        if tuple(levels) not in self._found:
            self._found[tuple(levels)] = self._measure(exam, self.write(levels))
        return self._found[tuple(levels)]

    def _measure(self, exam: Exam, written: Mapping[str, Written]) -> Findings | None:
        try:
            runners = {name: loaded(each.model, self._runtime) for name, each in written.items()}
        except MemoryError:
            raise
        except Exception:
            return None
        try:
            return exam.sit(calling_each(self._graphs, runners), self._runtime.description)
        except UnsupportedError:
            return None

    def by_level(self, losses: Sequence[float] | None) -> list[list[float]]:
        """Each layer's loss at every level, which is taken to fall with the square of its own error."""
        largest = max((each for each in losses or () if math.isfinite(each)), default=0) or 1
        table = []
        for at, ((graph, index), choice) in enumerate(zip(self.places, self.choices, strict=True)):
            errors = (self._schemes[graph].error(index, level) for level in range(len(choice.levels) - 1))
            squares = [(1 if each is None else each) ** 2 + 1e-12 for each in errors]
            first = min(losses[at], 1e6 * largest) if losses else max(squares, default=0)
            table.append([first * min(each / squares[0], 1) for each in squares] + [0])
        return table

    def layers(self, levels: Sequence[int], losses: Sequence[float] | None) -> list[LayerCost]:
        return [
            LayerCost(
                f"{graph}: {choice.name}" if len(self._graphs) > 1 else choice.name,
                choice.op,
                choice.weights,
                choice.levels[level].label,
                kept=level > 0 or len(choice.levels) == 1,
                cost=losses[at] if losses else None,
                error=self._schemes[graph].error(index, 0),
            )
            for at, ((graph, index), choice, level) in enumerate(zip(self.places, self.choices, levels, strict=True))
        ]
