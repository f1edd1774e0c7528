"""The graphs of an export, and how to run a sample through some version of them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnxport._commands.stages.building import Built
from onnxport._model.arrays import Array, Inputs
from onnxport._model.bundle import Call
from onnxport._model.capture import Capture
from onnxport._model.contracts import Runtime, Session
from onnxport._model.edits import inputs_of
from onnxport._model.errors import RejectedInputError
from onnxport._model.graphs import names_of
from onnxport._targets.runtimes import OnnxRuntime
from onnxport._verify.probes.cost import Cost
from onnxport._verify.probes.data import fit_data, sizes_of
from onnxport._verify.sides.candidate import one_line
from onnxport._verify.sides.surgery import load

Runner = Callable[[Inputs], Sequence[Array]]


@dataclass(frozen=True)
class Graph:
    name: str
    """Empty for a model that is exported alone."""
    capture: Capture
    built: Built

    @property
    def inputs(self) -> Sequence[ir.Value]:
        return inputs_of(self.capture)

    @functools.cached_property
    def cost(self) -> Cost:
        return Cost(self.inputs, self.built.exact)

    def work(self, inputs: Inputs) -> float:
        return self.cost.work(sizes_of(inputs, self.inputs, self.capture.dynamic))

    @functools.cached_property
    def _exact(self) -> Runner:
        return loaded(self.built.exact, OnnxRuntime())

    def run_exact(self, inputs: Inputs) -> Sequence[Array]:
        try:
            return self._exact(inputs)
        except MemoryError:
            raise
        except Exception as error:  # ONNX Runtime's errors share no class.
            raise RejectedInputError(f"the exact graph does not run on these inputs: {one_line(error)}") from None

    def in_runtime(self, runtime: Runtime) -> Runner:
        return self.run_exact if runtime == OnnxRuntime() else loaded(self.built.exact, runtime)


def loaded(model: ir.Model, runtime: Runtime) -> Runner:
    return taking_its_own(model, load(model, runtime))


def taking_its_own(model: ir.Model, session: Session) -> Runner:
    """A pass may have removed an input that the graph has no use for."""
    names = names_of(model.graph.inputs)
    return lambda inputs: session({name: inputs[name] for name in names})


def calling(graphs: Sequence[Graph], run: Callable[[Graph, Inputs], Sequence[Array]]) -> Call:
    by_name = {graph.name: graph for graph in graphs}

    def call(name: str, inputs: Mapping[str, Array]) -> dict[str, Array]:
        graph = by_name[name]
        fitted = fit_data({key: np.asarray(each) for key, each in inputs.items()}, graph.inputs)
        return dict(zip(names_of(graph.built.exact.graph.outputs), run(graph, fitted), strict=True))

    return call


def calling_each(graphs: Sequence[Graph], runners: Mapping[str, Runner]) -> Call:
    return calling(graphs, lambda graph, inputs: runners[graph.name](inputs))
