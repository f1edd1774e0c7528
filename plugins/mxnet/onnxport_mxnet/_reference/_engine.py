"""Chooses the kernels that MXNet runs a graph with. Each choice needs a process of its own."""

from __future__ import annotations

import bisect
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from onnxport import NotVerifiedError, RejectedInputError
from onnxport.plugin import Array
from onnxport_mxnet._reference._graph import Graph
from onnxport_mxnet._reference._process import DEFAULT_TIME_LIMIT, RefusedByOneDNN, Worker
from onnxport_mxnet._reference._weights import NO_WEIGHTS, Weights

INT8_LSTM = "_contrib_quantized_rnn"

# How a refusal starts if it came before any kernel ran.
_NAMES_ITS_CAUSE = ("Error in operator", "Failed loading Op", "variable '")
# Weights of more than this are in one process at a time. For fewer, starting a process again would cost more.
_MOST_BYTES_HELD_TWICE = 64 * 2**20


@dataclass(frozen=True)
class Kernels:
    remark: str
    settings: Mapping[str, str] = field(compare=False)


USUAL = Kernels("", {})
WITHOUT_VNNI = Kernels("without VNNI instructions", {"DNNL_MAX_CPU_ISA": "AVX512_CORE"})
NATIVE = Kernels("without oneDNN", {"MXNET_MKLDNN_ENABLED": "0", "MXNET_ONEDNN_ENABLED": "0"})


def kernels_for(graph: Graph) -> Kernels:
    """With VNNI, oneDNN wants an int8 LSTM's weights in a layout to which MXNet cannot convert them."""
    return WITHOUT_VNNI if graph.has(INT8_LSTM) else USUAL


class Engine:
    """One libmxnet, with a worker for each kind of kernels in use."""

    def __init__(self, library: Path, time_limit: float = DEFAULT_TIME_LIMIT) -> None:
        self._library = library
        self._time_limit = time_limit
        self._workers: dict[Kernels, Worker] = {}
        self._failing_layers: dict[str, str | None] = {}

    def worker(self, kernels: Kernels, weights: Weights = NO_WEIGHTS) -> Worker:
        if kernels not in self._workers:
            self._workers[kernels] = Worker(self._library, self._time_limit, kernels.settings)
        for other in self._workers.keys() - {kernels}:
            if weights.nbytes > _MOST_BYTES_HELD_TWICE:
                self._workers[other].close()
        return self._workers[kernels]

    def run(
        self,
        graph: Graph,
        arrays: Mapping[str, Array],
        weights: Weights = NO_WEIGHTS,
        kernels: Kernels | None = None,
        seed: int | None = None,
    ) -> tuple[list[Array], Kernels]:
        """Return the outputs and the kernels that gave them: those asked for, or MXNet's own if only they can."""
        kernels = kernels or kernels_for(graph)
        try:
            return self.worker(kernels, weights).run(graph, arrays, weights, seed=seed), kernels
        except RejectedInputError as error:
            # oneDNN refuses some settings, such as wide padding, that MXNet accepts and runs with its own kernels.
            if kernels == NATIVE or not isinstance(error, RefusedByOneDNN):
                raise
            try:
                return self.worker(NATIVE, weights).run(graph, arrays, weights, seed=seed), NATIVE
            except (RejectedInputError, NotVerifiedError):
                raise error from None

    def with_layer(
        self, reason: str, graph: Graph, arrays: Mapping[str, Array], weights: Weights, kernels: Kernels
    ) -> str:
        """Name the layer in a refusal. MXNet does so for shapes and dtypes, but not for a failure inside a kernel."""
        if reason.startswith(_NAMES_ITS_CAUSE):
            return reason
        layers = graph.layers()

        def fails(position: int) -> bool:
            try:
                self.worker(kernels, weights).run(graph.running_only(layers[: position + 1]), arrays, weights)
            except (RejectedInputError, NotVerifiedError) as error:
                return str(error) == reason
            return False

        if reason not in self._failing_layers:
            first = bisect.bisect_left(range(len(layers)), True, key=fails)
            self._failing_layers[reason] = graph.nodes[layers[first]]["name"] if first < len(layers) else None
        layer = self._failing_layers[reason]
        return f"Error in operator {layer}: {reason}" if layer else reason

    def close(self) -> None:
        for worker in self._workers.values():
            worker.close()
