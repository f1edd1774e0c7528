"""A model in real MXNet, in the form that verification asks for."""

from __future__ import annotations

import bisect
import copy
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import ml_dtypes
import numpy as np

from onnxport import InputError, NotVerifiedError, RejectedInputError
from onnxport.plugin import Autograd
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
from onnxport_mxnet._reference._process import (
    DEFAULT_TIME_LIMIT,
    NAMES_ITS_CAUSE,
    TIME_LIMIT_VARIABLE,
    Array,
    Transform,
    Worker,
)

# What MXNet says of an op, an attribute or an attribute's value that it does not have.
_NOT_IN_THIS_VERSION = re.compile("is not registered|Cannot find argument|Invalid Input")


def open_reference(
    symbol_json: str | bytes | Mapping[str, Any],
    weights: Mapping[str, Array],
    input_names: Sequence[str],
    *,
    outputs: Sequence[Entry] | None = None,
    values: Mapping[str, Entry] | None = None,
    library: str | os.PathLike[str] | None = None,
    offline: bool = False,
    time_limit: float | None = None,
    params_file: str | None = None,
) -> MXNetReference:
    """Open a model in real MXNet. This returns at once; whatever is slow or may fail waits for the first run.

    Args:
        symbol_json: The symbol file's text, or that text parsed.
        weights: Arrays by variable name, without `arg:` or `aux:`. They may be memory-mapped.
        input_names: The variables that each run is given. Any other that has no weight, such as a label, is zeros.
        outputs: Where to cut the graph, as (node index in the file, output index). The default is the file's heads.
        values: What `trace` can return: (node index in the file, output index) by name.
        library: A libmxnet, or its folder, to use in place of an installed or official one.
        offline: Never download MXNet.
        time_limit: Seconds that one run may take.
        params_file: The file that `weights` were read from. MXNet reads it too, and must find the same values.
    """
    graph = Graph.parse(symbol_json)
    return MXNetReference(
        graph if outputs is None else graph.with_heads(outputs),
        weights,
        input_names,
        values or {},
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
        weights: Mapping[str, Array],
        input_names: Sequence[str],
        values: Mapping[str, Entry],
        named: Sequence[Library],
        offline: bool,
        time_limit: float,
        params_file: str | None = None,
    ) -> None:
        self._params_file = params_file
        self._added_weights: Mapping[str, Array] = {}
        self._graph = graph
        self._weights = weights
        self._input_names = input_names
        self._values = values
        self._offline = offline
        self._time_limit = time_limit
        self._version, self._other_version = (MXNET_2, MXNET_1) if graph.needs_mxnet_2 else (MXNET_1, MXNET_2)
        self._named = sorted(named, key=lambda library: not library.is_like(self._version))
        self._workers: dict[Library, Worker] = {}
        self._chosen: Worker | None = None
        self.description = f"MXNet {self._version}"
        # Let the likely library load while the caller translates the model.
        if likely := next(iter(self._named), None) or _installed(self._version) or cached_library(self._version):
            self.description = f"MXNet {likely.version or f'at {likely.path}'}"
            with suppress(NotVerifiedError):
                self._worker_for(likely)

    def run(self, inputs: Mapping[str, Array]) -> list[Array]:
        """Return the model's outputs. Raises `RejectedInputError` if MXNet refuses the inputs."""
        return self._run(self._graph, self._select(inputs))

    def trace(self, inputs: Mapping[str, Array], names: Sequence[str]) -> dict[str, Array]:
        """Return those of the named intermediate values that the source graph has."""
        known = [name for name in names if name in self._values]
        # The model's outputs stay, since MXNet infers some shapes backwards from later layers.
        graph = self._graph.with_heads([*(self._values[name] for name in known), *self._graph.heads])
        return dict(zip(known, self._run(graph, self._select(inputs)), strict=False))

    def run_nudged(self, inputs: Mapping[str, Array], seed: int) -> list[Array]:
        """Return the outputs with each float weight moved up or down by one unit in the last place."""
        self._ready_worker()
        random = np.random.default_rng(seed)
        return self._run(
            self._graph,
            {**self._weights, **self._select(inputs)},
            lambda name, array: nudge(array, random) if name in self._weights else array,
        )

    def second_opinion(self, inputs: Mapping[str, Array]) -> MXNetReference:
        """Return the model as MXNet runs it without the faults of oneDNN's kernels."""
        worker, other = self._ready_worker(), copy.copy(self)
        if layers := summing_layers(self._graph):  # These exist only in oneDNN.
            data = self._run(self._graph.with_heads(list(layers.values())), self._select(inputs))
            signed = {index: array.dtype == np.int8 for index, array in zip(layers, data, strict=True)}
            exact = ExactSums(self._graph, self._weights, signed)
            other._graph, other._added_weights = exact.graph, exact.weights
            other._values = {name: exact.moved.get(entry, entry) for name, entry in self._values.items()}
            other.description += " with its int8 sums kept exact"
        else:
            other._chosen = worker.native_twin()
            other.description += " without oneDNN"
        return other

    def autograd(self, wrt: Sequence[str]) -> Autograd:
        from onnxport_mxnet._reference._autograd import MXNetAutograd

        return MXNetAutograd(self._graph, self._values, wrt, lambda *run: self._ready_worker().run(*run))

    def close(self) -> None:
        for worker in self._workers.values():
            worker.close()

    def _select(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        if missing := [name for name in self._input_names if name not in inputs]:
            raise InputError(f"No data was given for the model's input {', '.join(missing)}.")
        return {name: np.asarray(inputs[name]) for name in self._input_names}

    def _run(self, graph: Graph, arrays: Mapping[str, Array], transform: Transform | None = None) -> list[Array]:
        worker, arrays = self._ready_worker(), {**arrays, **self._added_weights}
        try:
            return worker.run(graph, arrays, transform=transform)
        except RejectedInputError as error:
            raise RejectedInputError(_with_layer(str(error), worker, graph, arrays)) from None

    def _worker_for(self, library: Library) -> Worker:
        if sys.platform == "win32":
            raise NotVerifiedError("onnxport cannot run MXNet on Windows. Verify on Linux x86-64, for example in WSL.")
        if library not in self._workers:
            self._workers[library] = Worker(library.path, self._time_limit)
        return self._workers[library]

    def _ready_worker(self) -> Worker:
        """Return the worker of the first library that can load the graph."""
        if self._chosen:
            return self._chosen
        whole = self._graph.with_heads([*self._graph.heads, *self._values.values()])
        failures: list[str] = []
        try:
            for library in self._candidates(failures):
                worker, version = self._worker_for(library), library.version
                try:
                    version = version or worker.version()
                    used = set(worker.variables(whole)).difference(self._input_names)
                except RejectedInputError as error:
                    failures.append(f"MXNet {version} cannot load the model: {str(error).rstrip('.')}.")
                except NotVerifiedError as error:
                    failures.append(str(error))
                else:
                    self._weights = {name: np.asarray(self._weights[name]) for name in self._weights if name in used}
                    worker.keep(self._weights)
                    self._check_reading(worker)
                    self._chosen, self.description = worker, f"MXNet {version}"
                    return worker
                worker.close()
        except NotVerifiedError as error:
            failures.append(str(error))
        raise NotVerifiedError(" ".join(dict.fromkeys(failures)))

    def _check_reading(self, worker: Worker) -> None:
        """The export and the reference get their weights from one reader, whose mistakes would cancel out."""
        if self._params_file and (names := worker.misread(self._params_file, self._graph.numpy_shapes)):
            raise NotVerifiedError(
                f"MXNet reads the weight {names[0]!r} of {self._params_file} differently from onnxport. "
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


def nudge(array: Array, random: np.random.Generator) -> Array:
    """Move each float to a neighbouring one. Zeros and tables of whole numbers stay: they were never rounded."""
    if array.dtype.kind in "biu" or all(np.array_equal(part, np.rint(part)) for part in (array.flat[:64], array)):
        return array
    bits = array.view(np.dtype(f"i{array.itemsize}").newbyteorder(array.dtype.byteorder))
    coins = np.unpackbits(np.frombuffer(random.bytes(array.size // 8 + 1), np.uint8), count=array.size)
    steps = coins.view(np.int8).reshape(array.shape) * np.int8(2) - np.int8(1)
    largest = ml_dtypes.finfo(array.dtype.newbyteorder("=")).max
    with np.errstate(invalid="ignore"):
        steps *= (array != 0) & (array < largest) & (array > -largest)
    return np.asarray(bits + steps, bits.dtype).view(array.dtype)


def _with_layer(reason: str, worker: Worker, graph: Graph, arrays: Mapping[str, Array]) -> str:
    """Name the layer in a refusal. MXNet does so for shapes and dtypes, but not for a failure inside a kernel."""
    if reason.startswith(NAMES_ITS_CAUSE):
        return reason
    layers = graph.layers()

    def fails(position: int) -> bool:
        try:
            worker.run(graph.running_only(layers[: position + 1]), arrays)
        except (RejectedInputError, NotVerifiedError) as error:
            return str(error) == reason
        return False

    first = bisect.bisect_left(range(len(layers)), True, key=fails)
    return f"Error in operator {graph.nodes[layers[first]]['name']}: {reason}" if first < len(layers) else reason


def _installed(version: str) -> Library | None:
    library = installed_library()
    return library if library and library.is_like(version) else None


def _time_limit(option: float | None) -> float:
    given = option if option is not None else os.environ.get(TIME_LIMIT_VARIABLE) or DEFAULT_TIME_LIMIT
    with suppress(ValueError):
        if float(given) > 0:
            return float(given)
    raise InputError(f"MXNet's time limit ({TIME_LIMIT_VARIABLE}) must be a positive number of seconds, not {given!r}.")
