"""The stage that runs the original into a recording: which probes a model gets, and in what order."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from onnxport._model.arrays import Array, Sizes
from onnxport._model.contracts import Probe
from onnxport._model.errors import InputError, PluginError
from onnxport._model.facts import Facts
from onnxport._model.graphs import layer_of, names_of, shapes_of
from onnxport._model.inputs import Dynamic
from onnxport._model.recording import Observation, Recording
from onnxport._verify.judging.comparison import compare
from onnxport._verify.judging.tolerance import Standard
from onnxport._verify.judging.weakness import unmoved_outputs
from onnxport._verify.probes.cost import Cost
from onnxport._verify.probes.data import fit_data, sizes_of
from onnxport._verify.probes.draws import Drawer
from onnxport._verify.probes.hints import Hints
from onnxport._verify.probes.notebook import LEAST_WORK, Allowance, Notebook
from onnxport._verify.probes.size_probes import SizeProber
from onnxport._verify.probes.sizes import SizePlanner
from onnxport._verify.probes.steering import Steerer, Watcher
from onnxport._verify.sides.original import Original

# The work for probes of other values, of nearby sizes, and for steering.
VALUE_WORK, _NEARBY_WORK, _STEERING_WORK = 3e10, 6e9, 1e10
_STARTS_TRIED, _MOST_FOR_WEAKNESS, _MOST_STEERED, _EDGES = 9, 6, 12, 6
_LEAST_STEERING_RUNS, _MOST_STEERING_RUNS = 40, 400
_FEW_ROWS, _MORE_ROWS, _FILLED_BYTES = 3, 10, 1 << 20
_SELECTING = frozenset({"Compress", "NonMaxSuppression", "NonZero"})
_NAMES_SHOWN = 3


@dataclass(frozen=True)
class Subject:
    """What is known of the model whose probes are wanted."""

    framework: str
    inputs: Sequence[ir.Value]
    output_names: Sequence[str]
    dynamic: Mapping[str, Dynamic] = field(default_factory=dict)
    example: Mapping[str, Array] = field(default_factory=dict)
    facts: Facts = field(default_factory=Facts)
    doubtful_sizes: Callable[[], Iterable[Mapping[str, int]]] = list
    file: ir.Model | None = None
    """What will be compared with it, where that is not its own translation."""


@dataclass(frozen=True)
class Probing:
    seed: int = 0
    data: Sequence[Mapping[str, Array]] = ()
    extremes: bool = True
    """Whether to go far from the example."""
    precision: str | None = None
    of_plugins: Callable[[Mapping[str, Array]], Iterable[Probe]] = lambda example: ()


def record(original: Original, subject: Subject, probing: Probing) -> Recording:
    prober = _Prober(original, subject, probing)
    notes = prober.basic()
    if probing.extremes:
        prober.further()
    prober.of_plugins()
    notebook = prober.notebook
    observations = notebook.by_the_same_kernels()
    unseen = [*_unvaried(observations), *notebook.unseen]
    if rejected := list(dict.fromkeys(notebook.rejected)):
        unseen.append(f"probes that the original rejects: {_listed(rejected)}")
    shapes = shapes_of(subject.inputs)
    doubt = next(iter(notebook.doubts), None)
    return Recording(
        subject.framework, original.description, subject.output_names, observations, shapes, notes, unseen, doubt
    )


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMES_SHOWN]) + f" and {len(names) - _NAMES_SHOWN} more" * (len(names) > _NAMES_SHOWN)


def _unvaried(observations: Sequence[Observation]) -> list[str]:
    first = observations[0].inputs
    same = [name for name in first if all(np.array_equal(first[name], each.inputs[name]) for each in observations)]
    return [f"other values of the input '{name}'" for name in same if first[name].size]


class _Prober:
    def __init__(self, original: Original, subject: Subject, probing: Probing) -> None:
        self._subject, self._probing = subject, probing
        self._guides = [model for model in (subject.file, original.translation) if model is not None]
        self._hints = Hints.of(self._guides)
        self._cost = Cost(subject.inputs, self._guides[-1] if self._guides else None)
        self._planner = SizePlanner(subject.inputs, subject.dynamic, subject.facts.requirements)
        self._given = [("your data", fit_data(each, subject.inputs)) for each in probing.data]
        names = names_of(subject.inputs)
        if not self._given and subject.example and subject.example.keys() >= set(names):
            self._given = [("example inputs", {name: subject.example[name] for name in names})]
        example = self._given[0][1] if self._given else subject.example
        sizes = self._sizes_of(example) if self._given else {}
        drawer = Drawer(subject.inputs, subject.facts.index_ranges, example, sizes, self._hints, probing.seed)
        self.notebook = Notebook(original, drawer)

    def _sizes_of(self, inputs: Mapping[str, Array]) -> Sizes:
        return sizes_of(inputs, self._subject.inputs, self._subject.dynamic)

    @property
    def _sizes(self) -> SizeProber:
        return SizeProber(self.notebook, self._planner, self._cost, self._hints, self.notebook.observations[0].sizes)

    def basic(self) -> list[str]:
        """The probes that every model gets, whatever they cost. Returns notes on its sizes."""
        notebook, drawer = self.notebook, self.notebook.drawer
        for label, inputs in self._given:
            notebook.add(label, inputs, self._sizes_of(inputs), "given")
        for sizes in itertools.islice(self._planner.starts(), 0 if self._given else _STARTS_TRIED):
            if notebook.draw(drawer.ordinary(), sizes, count_rejection=False):
                break
        if not notebook.observations:
            hint = "give a size that fits, as in height=224" if self._planner.dimensions else "check the input shapes"
            reason = notebook.last_rejection
            raise InputError(f"the model rejects the inputs: {reason}; {hint}, or pass real inputs with --data")
        self._sizes.find_ties()
        notes = self._sizes.basic(self._subject.doubtful_sizes())
        if self._subject.inputs and (self._probing.extremes or not self._probing.data):
            for wide in (False, True):
                if sum(each.kind == "ordinary" for each in notebook.observations) < 2 - bool(self._given):
                    notebook.draw(drawer.ordinary(wide=wide or not self._given), notebook.observations[0].sizes)
        return notes

    def further(self) -> None:
        """The probes that the budget allows."""
        if not self._subject.inputs:
            return
        self._sizes.roomy()
        self._sizes.empty()
        self._other_values()
        self._sizes.nearby(Allowance(self._cost, _NEARBY_WORK))
        self._sizes.long()
        self._filled()
        for model in self._guides:
            self._steer(model)
        if self._guides:
            self._watch_branches(self._guides[-1])

    @property
    def _roomy(self) -> Sizes:
        """The sizes for other values: the largest so far if that is cheap, since more values reach more."""
        tried = sorted(
            (each.sizes for each in self.notebook.observations if each.label != "a long input"), key=self._cost.work
        )
        cheap = [sizes for sizes in tried if self._cost.work(sizes) <= LEAST_WORK and all(sizes.values())]
        start = self.notebook.observations[0].sizes
        whole = (
            each for each in tried if all(each[name] >= start[name] or self._planner.is_batch(name) for name in start)
        )
        return cheap[-1] if cheap and self._cost.work(cheap[-1]) >= self._cost.work(start) else next(whole)

    def _other_values(self) -> None:
        notebook, drawer, sizes = self.notebook, self.notebook.drawer, self._roomy
        allowance, translated = Allowance(self._cost, VALUE_WORK), notebook.original.translation is not None
        recipes = drawer.extremes(narrow=self._probing.precision is not None, large_integers=translated)
        if len(drawer.floats) < len(self._subject.inputs):  # Masks are padded on each side in turn.
            recipes.insert(1, drawer.ordinary())
        near = list(drawer.near_the_example())
        recipes = [*near, *recipes] if notebook.rejected or self._is_weak() else [*recipes, *near[:-1]]
        recipes += [drawer.ordinary(), drawer.ordinary(wide=True)]
        skipped, for_weakness = [], 0
        for index, recipe in enumerate(recipes):
            if index and not allowance.affords(sizes):
                if for_weakness == _MOST_FOR_WEAKNESS or not self._is_weak():
                    skipped = [each.label for each in recipes[index:] if each.kind != "ordinary"]
                    break
                for_weakness += 1
            if notebook.draw(recipe, sizes):
                allowance.charge(sizes)
        if skipped:
            notebook.unseen.append(f"probes that would cost too much: {_listed(list(dict.fromkeys(skipped)))}")
        # A column's own scale shows only in enough rows.
        outputs = notebook.observations[-1].outputs
        is_short = any(each.size > 1 and each.size // each.shape[-1] < _FEW_ROWS for each in outputs)
        for _ in range(_MORE_ROWS if is_short and self._cost.work(sizes) <= LEAST_WORK else 0):
            notebook.draw(drawer.ordinary(), sizes)
        for recipe in drawer.levels() if self._is_weak() else ():
            if not allowance.affords(sizes):
                break
            allowance.charge(sizes)
            if notebook.draw(recipe, sizes, count_rejection=False):
                if not self._is_weak():
                    break
                notebook.forget_last()

    def _filled(self) -> None:
        """A cap on a count shows only where the input is long and most of its values pass."""
        notebook, drawer = self.notebook, self.notebook.drawer
        if not any(node.op_type in _SELECTING for model in self._guides for node in model.graph):
            return
        allowance = Allowance(self._cost, _NEARBY_WORK)
        # Such inputs are full of ties, which take long to judge in large values.
        tried = [each.sizes for each in notebook.observations if self._cost.bytes(each.sizes) <= _FILLED_BYTES]
        for recipe in drawer.filling() if tried else ():
            if allowance.affords(sizes := max(tried, key=self._cost.work)) and sizes != self._roomy:
                notebook.draw(recipe, sizes, count_rejection=False)
                allowance.charge(sizes)

    def _is_weak(self) -> bool:
        """Whether some output has so far proved little. Comparing it with itself shows that."""
        observations, standard = self.notebook.observations, Standard(precision=self._probing.precision)
        for index in range(len(observations[0].outputs)):
            outputs = (each.outputs[index] for each in observations)
            if all(compare("", output, output, standard).findings()[0].weak for output in outputs):
                return True
        translation = self.notebook.original.translation
        return bool(unmoved_outputs(observations, translation.graph if translation else None, standard.precision))

    def _steer(self, model: ir.Model) -> None:
        notebook, drawer, sizes = self.notebook, self.notebook.drawer, self._roomy
        most_runs = min(int(_STEERING_WORK / self._cost.work(sizes)), _MOST_STEERING_RUNS)
        if most_runs < _LEAST_STEERING_RUNS or not (watcher := Watcher(model)):
            return
        known = sorted(
            (each for each in notebook.observations if each.sizes == sizes), key=lambda each: each.is_extreme
        )
        pool = [(each.inputs, seen) for each in known[: most_runs // 2] if (seen := watcher(each.inputs))]
        if not pool:
            return
        is_narrow = self._probing.precision or any(pool[0][0][name].itemsize < 4 for name in drawer.floats)
        redraw = lambda: next(drawer.attempts(drawer.ordinary(), sizes))  # noqa: E731
        steerer = Steerer(
            watcher, pool, drawer.floats, drawer.integers, redraw, drawer.rng, most_runs, 1e3 if is_narrow else 1e6
        )
        with contextlib.suppress(ValueError):  # The operands of a condition do not always broadcast.
            if model is self._guides[0]:
                for inputs in steerer.edges(_EDGES, 2.0**-6 if is_narrow else 2.0**-11):
                    notebook.offer("beside a decision", inputs, sizes, "extreme")
            for inputs in itertools.islice(steerer.other_sides(), _MOST_STEERED):
                notebook.offer("the other side of a condition", inputs, sizes, "extreme")
            if model is self._guides[-1] and (layers := steerer.one_sided()):
                notebook.unseen.append(f"the other side of a threshold in {_listed([f'{each!r}' for each in layers])}")

    def _watch_branches(self, model: ir.Model) -> None:
        notebook = self.notebook
        if not (watcher := Watcher(model, only_branches=True)):
            return
        sides: dict[ir.Node, set[bool]] = {node: set() for node in watcher.branches}

        def watch(observations: Sequence[Observation]) -> None:
            for observation in observations:
                if any(len(each) < 2 for each in sides.values()) and (seen := watcher(observation.inputs)):
                    for node, taken in sides.items():
                        taken.add(bool(seen[str(node.inputs[0] and node.inputs[0].name)].all()))

        watch(notebook.observations)
        # Fused attention takes a faster branch when nothing is padded, and most probes are.
        for index, recipe in enumerate(notebook.drawer.unpadded() if watcher.on_values else ()):
            if not index or any(len(sides[node]) < 2 for node in watcher.on_values):
                count = len(notebook.observations)
                self._sizes.unpadded(recipe, Allowance(self._cost, VALUE_WORK))
                watch(notebook.observations[count:])
        if untaken := [node for node, taken in sides.items() if len(taken) < 2]:
            notebook.unseen.append(f"one side of the branch in {_listed([repr(layer_of(node)) for node in untaken])}")
        if doubted := [node for node in untaken if node in watcher.on_values]:
            notebook.doubts.append(f"has a branch that no probe took, in layer '{layer_of(doubted[0])}'")

    def of_plugins(self) -> None:
        notebook = self.notebook
        first = notebook.observations[0].inputs
        for probe in self._probing.of_plugins({name: array.copy() for name, array in first.items()}):
            try:
                if unknown := probe.inputs.keys() - first.keys():
                    raise InputError(f"the model has no input '{min(unknown)}'")
                inputs = fit_data(
                    {**first, **{name: np.asarray(each) for name, each in probe.inputs.items()}}, self._subject.inputs
                )
                sizes = self._sizes_of(inputs)
            except (InputError, AttributeError) as error:
                raise PluginError(
                    f"a plugin's probe {getattr(probe, 'label', probe)!r} does not fit: {error}"
                ) from None
            if not notebook.offer(probe.label, inputs, sizes, "ordinary"):
                notebook.rejected.append(probe.label)
