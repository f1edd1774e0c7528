"""The ways to narrow one graph. Each gives its layers steps towards full precision, which the search can take."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import onnx_ir as ir

from onnxport._commands.lossy.graphs import Graph
from onnxport._commands.stages.building import TIDY_UP, BuildOptions, finish
from onnxport._model.arrays import Array, Inputs
from onnxport._model.contracts import Pass
from onnxport._model.graphs import layer_of
from onnxport._optimise.half_precision import FLOAT16_PASS, Halver
from onnxport._optimise.quantisation.forms import Form
from onnxport._optimise.quantisation.quantiser import Quantiser
from onnxport._verify.diagnosis.detective import Origin


@dataclass(frozen=True)
class Level:
    label: str
    bytes: float
    """For each weight."""


@dataclass(frozen=True)
class Choice:
    """A layer, and its levels from the narrowest on. The last leaves it as it is."""

    name: str
    op: str
    weights: int
    levels: Sequence[Level]


@dataclass(frozen=True)
class Written:
    model: ir.Model
    notes: Sequence[str]
    origin: Origin


class Scheme(Protocol):
    @property
    def model(self) -> ir.Model:
        """What is calibrated."""

    @property
    def watched(self) -> Sequence[str]:
        """The values that calibration shows to `observe`."""

    def observe(self, values: Mapping[str, Array]) -> None: ...

    def choices(self) -> Sequence[Choice]: ...

    def write(self, levels: Sequence[int]) -> Written: ...

    def with_switches(self, groups: Sequence[Sequence[int]]) -> ir.Model:
        """`model`, in which the layers of a group take their first level when its switch is set."""

    def error(self, index: int, level: int) -> float | None:
        """The layer's own error, relative to its output."""


def scheme_for(graph: Graph, how: BuildOptions, data: Sequence[Inputs], *, data_is_real: bool) -> Scheme:
    def run(model: ir.Model, passes: Sequence[Pass]) -> list[str]:
        # Passes get copies, so that none can change what a later one calibrates on.
        copies = [{name: each.copy() for name, each in inputs.items()} for inputs in data]
        return finish(model, [*passes, TIDY_UP], graph.capture.framework, replace(how, data=copies))

    passes = _Passes(graph, run)
    if how.quantize is None:
        return passes
    start = passes.write([]) if graph.built.lossy_passes else Written(graph.built.exact, [], graph.built.origin)
    return _Quantising(start, Quantiser(start.model, how.quantize, how.target, data_is_real=data_is_real), run)


_Run = Callable[[ir.Model, Sequence[Pass]], list[str]]


class _Passes:
    """The lossy passes that the user named. Of those, only float16 can leave a layer out."""

    def __init__(self, graph: Graph, run: _Run) -> None:
        self._built, self._run, self.model = graph.built, run, graph.built.exact
        self._halver = Halver(self.model, is_used=FLOAT16_PASS in graph.built.lossy_passes)
        self.watched, self.observe, self.with_switches = (
            self._halver.watched,
            self._halver.observe,
            self._halver.with_switches,
        )

    def choices(self) -> Sequence[Choice]:
        half, whole = Level("float16", 2), Level("float32", 4)
        return [
            Choice(layer_of(node), node.op_type, weights, [whole] if self._halver.overflows(node) else [half, whole])
            for node, weights in self._halver.layers
        ]

    def write(self, levels: Sequence[int]) -> Written:
        convert = functools.partial(self._halver.convert, kept=[index for index, level in enumerate(levels) if level])
        passes = [replace(each, run=convert) if each is FLOAT16_PASS else each for each in self._built.lossy_passes]

        def rebuild(some: Sequence[Pass]) -> ir.Model:
            self._run(again := self.model.clone(), some)
            return again

        notes = self._run(model := self.model.clone(), passes)
        return Written(model, notes, Origin(passes, rebuild, self._built.translation.plugins))

    def error(self, index: int, level: int) -> float | None:
        return None


class _Quantising:
    def __init__(self, start: Written, quantiser: Quantiser, run: _Run) -> None:
        self._start, self._quantiser, self._run, self.model = start, quantiser, run, start.model
        self.watched, self.observe, self.error = quantiser.watched, quantiser.observe, quantiser.error

    def choices(self) -> Sequence[Choice]:
        choices = []
        for layer, forms in zip(self._quantiser.layers, self._quantiser.forms, strict=True):
            node, dtype = layer.main_use.node, layer.weight.dtype or ir.DataType.FLOAT
            levels = [_level(form, forms[0]) for form in forms] + [Level(dtype.numpy().name, 4)]
            choices.append(Choice(layer_of(node), node.op_type, layer.size, levels))
        return choices

    def write(self, levels: Sequence[int]) -> Written:
        self._run(model := self._quantiser.write(levels), [])
        marker = Pass("quantise", lambda model: None, lossy=True)
        origin = Origin([marker], lambda some: model if some else self.model, self._start.origin.plugins)
        return Written(model, [*self._start.notes, *self._quantiser.notes()], origin)

    def with_switches(self, groups: Sequence[Sequence[int]]) -> ir.Model:
        return self._quantiser.with_switches(groups)


def _level(form: Form, first: Form) -> Level:
    if form.grid.is_4_bit:
        return Level(str(form), 0.6)
    if form is first:
        return Level(str(form), 1)
    # It is no larger than a layer that computes in integers, but it is slower, which is charged as size.
    return Level(str(form), 1.1 if first.grid.is_4_bit else 2.5)
