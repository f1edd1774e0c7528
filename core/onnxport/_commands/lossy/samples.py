"""The inputs that a lossy export calibrates on, and the others that it is judged on."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from onnxport._commands.lossy.graphs import Graph
from onnxport._model.arrays import Array, Inputs, Sizes
from onnxport._model.bundle import Bundle, Call, Sample
from onnxport._model.errors import InputError, PluginError, RejectedInputError
from onnxport._model.graphs import is_fixed, names_of
from onnxport._model.recording import Recording
from onnxport._verify.judging.budget import DRAWN
from onnxport._verify.probes.data import fit_data, sizes_of
from onnxport._verify.probes.draws import Drawer
from onnxport._verify.probes.hints import Hints
from onnxport._verify.probes.sizes import SizePlanner

# A batch of the user's data has at most this many values and rows, since calibration holds all its layers' values.
_BATCH_VALUES, _BATCH_ROWS = 2**19, 512
_DRAWING_WORK, _FEWEST_DRAWS, _MOST_DRAWS, _DRAWN_ROWS, _STARTS_TRIED = 6e10, 4, 32, 16, 9


@dataclass(frozen=True)
class Samples:
    calibration: Sequence[Sample]
    held_out: Sequence[Sample]
    source: str
    """What the held-out ones are, in words."""
    are_real: bool = False
    """Whether the calibration is like what the model will meet."""
    in_use: Sample | None = None
    """A run as in real use, to time."""


@dataclass(frozen=True)
class Given:
    """A sample that is one call of one graph."""

    graph: str
    inputs: Inputs
    rows: int | None = None
    """How many rows count, where the others only fill a batch of a fixed size."""

    def __call__(self, call: Call) -> Mapping[str, Array]:
        results, size = call(self.graph, self.inputs), _rows(self.inputs)
        return {
            f"{self.graph}: {name}" if self.graph else name: each[: self.rows] if each.shape[:1] == (size,) else each
            for name, each in results.items()
        }


def _rows(inputs: Inputs) -> int:
    """The length of the first axis if all inputs share it, or else 0."""
    lengths = {len(each) for each in inputs.values() if each.ndim}
    return lengths.pop() if len(lengths) == 1 else 0


def _taken(inputs: Inputs, rows: Array) -> Inputs:
    return {name: each[rows] if each.ndim else each for name, each in inputs.items()}


def in_batches(data: Sequence[Inputs], graph_inputs: Sequence[ir.Value]) -> list[Given]:
    """Cuts the user's data into batches that the model takes. Rows are dealt in turn, since data is often sorted."""
    leading = [value.shape[0] for value in graph_inputs if value.shape]
    fixed = next((size for size in leading if isinstance(size, int) and is_fixed(size)), None)
    batches = []
    for inputs in (fit_data(each, graph_inputs) for each in data):
        rows, values = _rows(inputs), sum(each.size for each in inputs.values())
        least = 2 if len(data) == 1 else 1  # Some of it must be left to judge on.
        count = math.ceil(rows / fixed if fixed else max(rows / _BATCH_ROWS, values / _BATCH_VALUES))
        count = min(max(count, least), rows)
        dealt = [np.arange(start, rows, count) for start in range(count)]
        parts = [Given("", _taken(inputs, np.resize(each, fixed or len(each))), len(each)) for each in dealt]
        is_cut = count > 1 and all(_fits(each.inputs, graph_inputs) for each in parts)
        batches += parts if is_cut else [Given("", inputs)]
    return batches


def _fits(inputs: Inputs, graph_inputs: Sequence[ir.Value]) -> bool:
    with contextlib.suppress(InputError):
        sizes_of(inputs, graph_inputs, {})
        return True
    return False


def _split(samples: Sequence[Sample], source: str, *, are_real: bool) -> Samples:
    """Every second sample is held out, or every third of many."""
    step = 3 if len(samples) >= 6 else 2
    first = min(len(samples) - 1, 1)
    calibration = [each for index, each in enumerate(samples) if index % step != first]
    return Samples(calibration, samples[first::step], f"{source} that calibration did not see", are_real)


def samples_of_model(graph: Graph, batches: Sequence[Given], seed: int, *, calibrates: bool) -> Samples:
    if batches and not calibrates:
        return Samples([], batches, "your data")
    if len(batches) > 1:
        return _split(batches, "your data", are_real=True)
    if batches:
        return Samples(drawn(graph, seed, batches[0].inputs), batches, "your data that calibration did not see")
    samples = drawn(graph, seed)
    return Samples(samples[::2], samples[1::2], DRAWN)


def samples_of_recording(graph: Graph, recording: Recording, seed: int, *, calibrates: bool) -> Samples:
    """Only the recorded inputs have outputs to compare with."""
    ordinary = [each for each in recording.observations if not each.is_extreme]
    if real := [Given("", dict(each.inputs)) for each in ordinary if each.label == "your data"]:
        return samples_of_model(graph, real, seed, calibrates=calibrates)
    held_out = [Given("", dict(each.inputs)) for each in ordinary]
    return Samples(drawn(graph, seed, held_out[0].inputs) if calibrates else [], held_out, DRAWN)


def samples_of_bundle(bundle: Bundle, graphs: Sequence[Graph], seed: int) -> Samples:
    if bundle.samples is None:
        samples = [each for graph in graphs for each in drawn(graph, seed)]
        if bundle.scenario is None:
            return Samples(samples[::2], samples[1::2], DRAWN)
        return Samples(samples, [bundle.scenario], "the scenario, which calibration did not see")
    own = own_samples(bundle)
    if own.calibration:
        return own
    return replace(own, calibration=[each for graph in graphs for each in drawn(graph, seed)], are_real=False)


def own_samples(bundle: Bundle) -> Samples:
    if bundle.samples is None or not (given := bundle.samples()):
        raise PluginError("the bundle has no samples")
    split = _split(given, "the task's samples", are_real=bundle.samples_are_real)
    return replace(split, source=split.source if bundle.samples_are_real else DRAWN, in_use=bundle.scenario)


def drawn(graph: Graph, seed: int, like: Inputs | None = None) -> list[Sample]:
    """Ordinary inputs, as verification draws them, that the exact model runs on."""
    facts, dynamic = graph.built.translation.facts, graph.capture.dynamic
    example = graph.capture.example if like is None else like
    is_whole = bool(example) and example.keys() >= set(names_of(graph.inputs))
    example_sizes = sizes_of(example, graph.inputs, dynamic) if is_whole else {}
    planner = SizePlanner(graph.inputs, dynamic, facts.requirements)
    drawer = Drawer(graph.inputs, facts.index_ranges, example, example_sizes, Hints.of([graph.built.exact]), seed + 1)

    def draw(sizes: Sizes, *, wide: bool = False) -> Given | None:
        for inputs in drawer.attempts(drawer.ordinary(wide=wide), sizes):
            with contextlib.suppress(RejectedInputError):
                graph.run_exact(inputs)
                return Given(graph.name, inputs)
        return None

    def candidates() -> Iterator[Sizes]:
        """More rows in a batch cost little, and give steadier figures."""
        for start in itertools.chain([example_sizes] * is_whole, itertools.islice(planner.starts(), _STARTS_TRIED)):
            roomy = start | {name: max(size, _DRAWN_ROWS) for name, size in start.items() if planner.is_batch(name)}
            if planner.allows(roomy) and graph.cost.work(roomy) * _FEWEST_DRAWS <= _DRAWING_WORK:
                yield roomy
            yield start

    if (sizes := next((each for each in candidates() if draw(each)), None)) is None:
        return []
    count = int(np.clip(_DRAWING_WORK / graph.cost.work(sizes), _FEWEST_DRAWS, _MOST_DRAWS))
    # The last two are wider, as some probes are, so that an overflow on those is seen.
    return [each for index in range(count) if (each := draw(sizes, wide=index >= count - 2))]
