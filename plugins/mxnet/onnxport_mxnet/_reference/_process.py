"""The caller's side of the worker process: its requests, and the meaning of its failures."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from onnxport import NotVerifiedError, RejectedInputError, workers
from onnxport.plugin import Array
from onnxport_mxnet._reference import _worker
from onnxport_mxnet._reference._graph import ANCHOR, Graph
from onnxport_mxnet._reference._library import explain_load_failure
from onnxport_mxnet._reference._weights import NO_WEIGHTS, Weights
from onnxport_mxnet._reference._worker import Message
from onnxport_mxnet._symbols.dtypes import DTYPES_BY_CODE

DEFAULT_TIME_LIMIT = 600.0
TIME_LIMIT_VARIABLE = "ONNXPORT_MXNET_TIME_LIMIT"

_DTYPES = [dtype.numpy() for dtype in DTYPES_BY_CODE.values()]
_ENVIRONMENT = {
    "MXNET_SUBGRAPH_BACKEND": "NONE",  # The default operator fusion gives wrong numbers on some models.
    "MXNET_ENGINE_TYPE": "NaiveEngine",  # Errors come back from the call that caused them.
    "MXNET_CPU_MEM_POOL_TYPE": "Unpooled",  # MXNet 2 would hold on to memory for each size that it has seen.
    "MXNET_STORAGE_FALLBACK_LOG_VERBOSE": "0",
    # glibc would give memory back after each run, and getting it again takes as long as copying the weights.
    "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(512 * 2**20),
}
_LONGEST_REASON = 500


class RefusedByOneDNN(RejectedInputError):
    """A refusal that MXNet's own kernels may not repeat."""


class Worker(workers.Worker):
    """One libmxnet in a process of its own, which is started again after a crash."""

    def __init__(self, library: Path, time_limit: float, settings: Mapping[str, str]) -> None:
        command = [sys.executable, "-I", "-S", _worker.__file__, str(library), str(os.getpid())]
        super().__init__("MXNet", command, {**_ENVIRONMENT, **settings}, time_limit, TIME_LIMIT_VARIABLE)
        self._library = library
        self._held = NO_WEIGHTS

    def version(self) -> str:
        """Wait until the library has loaded, and return the version that it states."""
        with self.conversation() as greeting:
            number = greeting["version"]
        return f"{number // 10000}.{number // 100 % 100}.{number % 100}"

    def operators(self) -> dict[str, Message]:
        """Return, for each registered op name, its canonical `name` and the declared types of its `arguments`."""
        with self.conversation():
            operators: dict[str, Message] = self._exchange({"action": "operators"})[0]["operators"]
        return operators

    def variables(self, graph: Graph) -> list[str]:
        """Load a graph, and return the names of the variables that it reads."""
        with self.conversation():
            reply, _ = self._exchange({"action": "load", "symbol": graph.text, "numpy_shapes": graph.numpy_shapes})
        return list(reply["variables"])

    def run(
        self, graph: Graph, arrays: Mapping[str, Array], weights: Weights = NO_WEIGHTS, *, seed: int | None = None
    ) -> list[Array]:
        """Run a graph. `weights` cross only if they are not those of the run before."""
        for name, array in arrays.items():
            _check_representable(name, array, graph.numpy_shapes)
        request = {"action": "run", "symbol": graph.text, "numpy_shapes": graph.numpy_shapes}
        with self.conversation():
            if not weights.is_same(self._held):
                self._keep(weights, graph.numpy_shapes)
            sent = Weights({**arrays, ANCHOR: np.zeros(1, np.float32)})
            _, outputs = self._exchange(request | {"seed": seed, "wrt": graph.wrt}, sent)
        return outputs[:-1]

    def misread(self, weights: Weights, params: os.PathLike[str], numpy_shapes: bool) -> list[str]:
        """Return the weights that differ from what MXNet itself reads from that file, if it can read it."""
        with suppress(RejectedInputError, NotVerifiedError), self.conversation():
            return self._keep(weights, numpy_shapes, os.fspath(params))
        return []

    def started(self, greeting: Mapping[str, Any]) -> None:
        if "error" in greeting:
            raise NotVerifiedError(explain_load_failure(self._library, greeting["error"]))
        self._held = NO_WEIGHTS

    def crashed(self, cause: str, log: str) -> Exception:
        # A check that fails inside a parallel loop cannot be caught, so MXNet's refusal arrives as an abort.
        refusal = re.search(r"instance of 'dmlc::\w*Error'\s+what\(\):(.*)", log, re.DOTALL)
        return _refusal(refusal[1]) if refusal else super().crashed(cause, log)

    def _keep(self, weights: Weights, numpy_shapes: bool, params: str | None = None) -> list[str]:
        for name, stored in weights.stored.items():
            if isinstance(stored, np.ndarray):
                _check_representable(name, stored, numpy_shapes)
        request = {"action": "keep", "params": params, "names": list(weights.stored), "numpy_shapes": numpy_shapes}
        differing: list[str] = self._exchange(request, weights)[0]["differing"]
        self._held = weights
        return differing

    def _exchange(self, request: Message, arrays: Weights = NO_WEIGHTS) -> tuple[Message, list[Array]]:
        self.send({**request, "arrays": len(arrays.stored)})
        for name, array, pieces in arrays:
            self.send({"name": name, "shape": array.shape, "dtype": _DTYPES.index(_native(array))})
            for piece in pieces:
                self.send(piece)
        reply = self.receive()
        if "error" in reply:
            raise _refusal(reply["error"])
        headers = (self.receive() for _ in range(reply["arrays"]))
        return reply, [self.receive_array(header["shape"], _DTYPES[header["dtype"]]) for header in headers]


def _native(array: Array) -> np.dtype[Any]:
    return array.dtype if array.dtype.isnative else array.dtype.newbyteorder()


def _check_representable(name: str, array: Array, numpy_shapes: bool) -> None:
    if _native(array) not in _DTYPES:
        raise RejectedInputError(f"variable '{name}' has dtype {array.dtype}, which MXNet does not have")
    if not numpy_shapes and not (array.ndim and array.size):
        raise RejectedInputError(f"variable '{name}' has shape {array.shape}, which needs MXNet's numpy semantics")


def _refusal(error: str) -> RejectedInputError:
    # oneDNN's own messages have one form, and MXNet's checks for it name a source file or a function of theirs.
    by_onednn = re.search("could not |dnnl|mkldnn|onednn", error, re.IGNORECASE)
    return (RefusedByOneDNN if by_onednn else RejectedInputError)(_one_line(error))


def _one_line(error: str) -> str:
    """Reduce MXNet's error text to its reason: no stack, times or paths of C++ files."""
    text = re.sub(r'^(Traceback \(most recent call last\):|\s+(File "|\[bt\]|\d+: ).*)$', "", error, flags=re.MULTILINE)
    text = text.partition("Stack trace")[0]
    text = re.sub(r"\[\d\d:\d\d:\d\d\] \S+:\d+: |MXNetError: ", "", text)
    text = re.sub(r", Possible Arguments:.*?(?=, in operator|$)", "", " ".join(text.split())).rstrip(" :")
    return text if len(text) <= _LONGEST_REASON else text[:_LONGEST_REASON] + "..."
