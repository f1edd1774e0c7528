"""A model in real MXNet, in the form that verification asks for."""

from __future__ import annotations

import copy
import os
import re
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxport import InputError, NotVerifiedError, RejectedInputError
from onnxport.plugin import Array, Autograd
from onnxport_mxnet._reference._bounds import IndexWatch
from onnxport_mxnet._reference._engine import NATIVE, Engine, kernels_for
from onnxport_mxnet._reference._equal_graph import EqualGraph, without_float16
from onnxport_mxnet._reference._exact_sums import ExactSums, summing_layers
from onnxport_mxnet._reference._graph import Entry, Graph
from onnxport_mxnet._reference._library import (
    MXNET_1,
    MXNET_2,
    Library,
    cached_library,
    installed_library,
    named_libraries,
    official_library,
)
from onnxport_mxnet._reference._process import DEFAULT_TIME_LIMIT, TIME_LIMIT_VARIABLE, Worker
from onnxport_mxnet._reference._weights import Weights

# What MXNet says of an op, an attribute or an attribute's value that it does not have.
_NOT_IN_THIS_VERSION = re.compile("is not registered|Cannot find argument|Invalid Input")


@dataclass(frozen=True)
class ParamsFile:
    path: os.PathLike[str]
    origin: str
    """What errors call it."""
    as_read: Mapping[str, Any] | None = None
    """The weights as onnxport read them, if they have been converted since."""


def open_reference(
    symbol_json: str | bytes | Mapping[str, Any],
    weights: Mapping[str, Any],
    input_names: Sequence[str],
    *,
    outputs: Sequence[Entry] | None = None,
    values: Mapping[str, Entry] | None = None,
    float16_variables: Collection[str] = (),
    library: str | os.PathLike[str] | None = None,
    offline: bool = False,
    time_limit: float | None = None,
    params_file: ParamsFile | None = None,
) -> MXNetReference:
    """Open a model in real MXNet. This returns at once; whatever is slow or may fail waits for the first run.

    Args:
        symbol_json: The symbol file's text, or that text parsed.
        weights: Arrays by variable name, without `arg:` or `aux:`. They may be memory-mapped, or lazy tensors.
        input_names: The variables that each run is given. Any other that has no weight, such as a label, is zeros.
        outputs: Where to cut the graph, as (node index in the file, output index). The default is the file's heads.
        values: What `trace` can return: (node index in the file, output index) by name.
        float16_variables: The inputs and weights that are float16.
        library: A libmxnet, or its folder, to use in place of an installed or official one.
        offline: Never download MXNet.
        time_limit: Seconds that one run may take.
        params_file: The file that `weights` were read from. MXNet reads it too, and must find the same values.
    """
    graph = Graph.parse(symbol_json)
    graph = graph if outputs is None else graph.with_heads(outputs)
    equal = EqualGraph(graph, float16_variables)
    return MXNetReference(
        equal.finish(),
        without_float16(graph, float16_variables),
        [f"on an equal graph with {' and '.join(equal.changes)}"] if equal.changes else [],
        weights,
        input_names,
        {name: equal.moved.get(entry, entry) for name, entry in (values or {}).items()},
        named_libraries(library),
        offline,
        _time_limit(time_limit),
        params_file,
    )


class MXNetReference:
    """Made by `open_reference`."""

    def __init__(
        self,
        graph: Graph,
        precise_graph: Graph | None,
        remarks: Sequence[str],
        weights: Mapping[str, Any],
        input_names: Sequence[str],
        values: Mapping[str, Entry],
        named: Sequence[Library],
        offline: bool,
        time_limit: float,
        params_file: ParamsFile | None = None,
    ) -> None:
        self._params_file = params_file
        self._added_weights: Mapping[str, Array] = {}
        self._graph = graph
        self._precise_graph = precise_graph
        self._remarks = remarks
        self._weights = weights
        self._input_names = input_names
        self._values = values
        self._offline = offline
        self._time_limit = time_limit
        self._version, self._other_version = (MXNET_2, MXNET_1) if graph.needs_mxnet_2 else (MXNET_1, MXNET_2)
        self._named = sorted(named, key=lambda library: not library.is_like(self._version))
        self._engines: dict[Library, Engine] = {}
        self._chosen: Engine | None = None
        self._kernels = kernels_for(graph)
        self._has_run = False
        self._name = f"MXNet {self._version}"
        # Let the likely library load while the caller translates the model.
        if likely := next(iter(self._named), None) or _installed(self._version) or cached_library(self._version):
            self._name = f"MXNet {likely.version or f'at {likely.path}'}"
            with suppress(NotVerifiedError):
                self._engine_for(likely).worker(self._kernels)

    @property
    def description(self) -> str:
        """It changes if a run falls back to other kernels, which all later runs then use."""
        remarks = ", ".join(filter(None, [self._kernels.remark, *self._remarks]))
        return f"{self._name} {remarks}".rstrip()

    def run(self, inputs: Mapping[str, Array]) -> list[Array]:
        """Return the model's outputs. Raises `RejectedInputError` if MXNet refuses the inputs."""
        return self._run(self._graph, inputs)

    def trace(self, inputs: Mapping[str, Array], names: Sequence[str]) -> dict[str, Array]:
        """Return those of the named intermediate values that the source graph has."""
        known = [name for name in names if name in self._values]
        return dict(zip(known, self._values_at([self._values[name] for name in known], inputs), strict=True))

    def run_nudged(self, inputs: Mapping[str, Array], seed: int) -> list[Array]:
        """Return the outputs with each float weight moved up or down by one unit in the last place."""
        return self._run(self._graph, inputs, seed)

    def run_precise(self, inputs: Mapping[str, Array]) -> list[Array] | None:
        """Return a float16 model's outputs as computed in float32. A runtime may leave out any of its roundings."""
        return self._run(self._precise_graph, inputs) if self._precise_graph else None

    def second_opinion(self, inputs: Mapping[str, Array]) -> MXNetReference | None:
        """Return the model as MXNet runs it without the faults of oneDNN's kernels, unless it already does."""
        self._ready_engine()
        other = copy.copy(self)
        if layers := summing_layers(self._graph):  # These exist only in oneDNN.
            data = dict(zip(layers, self._values_at(list(layers.values()), inputs), strict=True))
            exact = ExactSums(self._graph, self._weights, data)
            other._graph, other._added_weights = exact.graph, exact.weights
            other._values = {name: exact.moved.get(entry, entry) for name, entry in self._values.items()}
            other._remarks = [*self._remarks, "with its int8 sums kept exact"]
        elif self._kernels == NATIVE:
            return None
        else:
            other._kernels = NATIVE
        return other

    def autograd(self, wrt: Sequence[str]) -> Autograd:
        from onnxport_mxnet._reference._autograd import MXNetAutograd

        return MXNetAutograd(self._graph, self._values, wrt, self._execute)

    def close(self) -> None:
        for engine in self._engines.values():
            engine.close()

    def _values_at(self, entries: Sequence[Entry], inputs: Mapping[str, Array]) -> list[Array]:
        # The model's outputs stay, since MXNet infers some shapes backwards from later layers.
        return self._run(self._graph.with_heads([*entries, *self._graph.heads]), inputs)[: len(entries)]

    def _run(self, graph: Graph, inputs: Mapping[str, Array], nudge_seed: int | None = None) -> list[Array]:
        if missing := [name for name in self._input_names if name not in inputs]:
            raise InputError(f"No data was given for the model's input {', '.join(missing)}.")
        arrays = {name: np.asarray(inputs[name]) for name in self._input_names} | dict(self._added_weights)
        watch = IndexWatch(graph)
        outputs = self._execute(watch.graph, arrays, nudge_seed)
        if fault := watch.fault(outputs):
            if fault.writes:
                self.close()  # The process may have overwritten its own weights.
            raise RejectedInputError(fault.message)
        return outputs[: len(graph.heads)]

    def _execute(self, graph: Graph, arrays: Mapping[str, Array], nudge_seed: int | None = None) -> list[Array]:
        engine = self._ready_engine()
        weights = Weights(self._weights, nudge_seed)
        try:
            outputs, self._kernels = engine.run(graph, arrays, weights, self._kernels)
        except RejectedInputError as error:
            # Finding the layer takes many runs. Once the model has run, a refusal only means that a probe is skipped.
            if self._has_run:
                raise
            raise RejectedInputError(engine.with_layer(str(error), graph, arrays, weights, self._kernels)) from None
        self._has_run = True
        return outputs

    def _engine_for(self, library: Library) -> Engine:
        if sys.platform == "win32":
            raise NotVerifiedError("onnxport cannot run MXNet on Windows. Verify on Linux x86-64, for example in WSL.")
        return self._engines.setdefault(library, Engine(library.path, self._time_limit))

    def _ready_engine(self) -> Engine:
        """Return the engine of the first library that can load the graph."""
        if self._chosen:
            return self._chosen
        whole = self._graph.with_heads([*self._graph.heads, *self._values.values()])
        failures: list[str] = []
        try:
            for library in self._candidates(failures):
                engine, version = self._engine_for(library), library.version
                worker = engine.worker(self._kernels)
                try:
                    version = version or worker.version()
                    used = set(worker.variables(whole)).difference(self._input_names)
                except RejectedInputError as error:
                    failures.append(f"MXNet {version} cannot load the model: {str(error).rstrip('.')}.")
                except NotVerifiedError as error:
                    failures.append(str(error))
                else:
                    self._weights = {name: self._weights[name] for name in self._weights if name in used}
                    self._check_reading(worker)
                    self._chosen, self._name = engine, f"MXNet {version}"
                    return engine
                engine.close()
        except NotVerifiedError as error:
            failures.append(str(error))
        raise NotVerifiedError(" ".join(dict.fromkeys(failures)))

    def _check_reading(self, worker: Worker) -> None:
        """The export and the reference get their weights from one reader, whose mistakes would cancel out."""
        if (file := self._params_file) is None:
            return
        if names := worker.misread(Weights(file.as_read or self._weights), file.path, self._graph.numpy_shapes):
            raise NotVerifiedError(
                f"MXNet reads the weight {names[0]!r} of {file.origin} differently from onnxport. "
                "Unless the file has just changed, this is a bug in onnxport; load it and save it again with MXNet."
            )

    def _candidates(self, failures: Sequence[str]) -> Iterator[Library]:
        """Yield libraries to try, best first. A wheel is downloaded only when `failures` so far call for it."""
        if self._named:
            yield from self._named
            return
        for version in (self._version, self._other_version):
            if installed := _installed(version):
                yield installed
            yield official_library(version, offline=self._offline)
            if not _NOT_IN_THIS_VERSION.search(failures[-1]):
                return


def _installed(version: str) -> Library | None:
    library = installed_library()
    return library if library and library.is_like(version) else None


def _time_limit(option: float | None) -> float:
    given = option if option is not None else os.environ.get(TIME_LIMIT_VARIABLE) or DEFAULT_TIME_LIMIT
    with suppress(ValueError):
        if float(given) > 0:
            return float(given)
    raise InputError(f"MXNet's time limit ({TIME_LIMIT_VARIABLE}) must be a positive number of seconds, not {given!r}.")
