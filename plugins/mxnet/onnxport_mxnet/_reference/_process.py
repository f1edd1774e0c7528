"""The caller's side of the worker process: starting it, talking to it, and explaining its failures."""

from __future__ import annotations

import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from onnxport import NotVerifiedError, RejectedInputError
from onnxport_mxnet._reference import _worker
from onnxport_mxnet._reference._graph import ANCHOR, Graph
from onnxport_mxnet._reference._library import explain_load_failure
from onnxport_mxnet._reference._worker import Message, read_into, read_line, write_line
from onnxport_mxnet._symbols.dtypes import DTYPES_BY_CODE

Array = NDArray[Any]
Transform = Callable[[str, Array], Array]

DEFAULT_TIME_LIMIT = 600.0
TIME_LIMIT_VARIABLE = "ONNXPORT_MXNET_TIME_LIMIT"

# How a refusal starts if it came before any kernel ran.
NAMES_ITS_CAUSE = ("Error in operator", "Failed loading Op", "variable '")

_DTYPES = [dtype.numpy() for dtype in DTYPES_BY_CODE.values()]
_ENVIRONMENT = {
    "MXNET_SUBGRAPH_BACKEND": "NONE",  # The default operator fusion gives wrong numbers on some models.
    "MXNET_ENGINE_TYPE": "NaiveEngine",  # Errors come back from the call that caused them.
    "MXNET_STORAGE_FALLBACK_LOG_VERBOSE": "0",
}
_WITHOUT_ONEDNN = {"MXNET_MKLDNN_ENABLED": "0", "MXNET_ONEDNN_ENABLED": "0"}
_LOG_TAIL_BYTES = 16_384
_LONGEST_REASON = 500


class Worker:
    """One libmxnet in a process of its own, which is started again after a crash.

    With `native`, MXNet uses only its own kernels, and not oneDNN's.
    """

    def __init__(self, library: Path, time_limit: float = DEFAULT_TIME_LIMIT, *, native: bool = False) -> None:
        self._native = native
        self._native_twin: Worker | None = None
        self._library = library
        self._time_limit = time_limit
        self._weights: Mapping[str, Array] = {}
        self._start()

    def version(self) -> str:
        """Wait until the library has loaded, and return the version that it states."""
        with self._conversation():
            return f"{self._version // 10000}.{self._version // 100 % 100}.{self._version % 100}"

    def operators(self) -> dict[str, Message]:
        """Return, for each registered op name, its canonical `name` and the declared types of its `arguments`."""
        with self._conversation():
            operators: dict[str, Message] = self._exchange({"action": "operators"}, {})[0]["operators"]
        return operators

    def variables(self, graph: Graph) -> list[str]:
        """Load a graph, and return the names of the variables that it reads."""
        with self._conversation():
            reply, _ = self._exchange({"action": "load", "symbol": graph.text, "numpy_shapes": graph.numpy_shapes}, {})
        return list(reply["variables"])

    def keep(self, weights: Mapping[str, Array]) -> None:
        """Set the arrays that every run can read. They cross once, at the next run."""
        self._weights = weights
        self._has_weights = False
        if self._native_twin:
            self._native_twin.keep(weights)

    def run(
        self, graph: Graph, arrays: Mapping[str, Array], *, seed: int | None = None, transform: Transform | None = None
    ) -> list[Array]:
        """Run a graph for inference. `transform` is applied to one array at a time, on its way to the worker."""
        for name, array in {**self._weights, **arrays}.items():
            _check_representable(name, array, graph.numpy_shapes)
        try:
            return self._run(graph, arrays, seed, transform)
        except RejectedInputError as error:
            if self._native or str(error).startswith(NAMES_ITS_CAUSE):
                raise
            # oneDNN refuses some settings, such as wide padding, that MXNet accepts and runs with its own kernels.
            with suppress(RejectedInputError, NotVerifiedError):
                return self.native_twin()._run(graph, arrays, seed, transform)
            raise

    def native_twin(self) -> Worker:
        """Return a worker with the same weights that uses only MXNet's own kernels. It is closed with this one."""
        if not self._native_twin:
            self._native_twin = Worker(self._library, self._time_limit, native=True)
            self._native_twin.keep(self._weights)
        return self._native_twin

    def misread(self, params: str, numpy_shapes: bool) -> list[str]:
        """Return the kept weights that differ from what MXNet itself reads from that file, if it can read it."""
        with suppress(RejectedInputError, NotVerifiedError), self._conversation():
            self._send_weights()
            request = {"action": "compare", "path": params, "numpy_shapes": numpy_shapes}
            return list(self._exchange(request, {})[0]["differing"])
        return []

    def _send_weights(self) -> None:
        if not self._has_weights:
            self._exchange({"action": "keep"}, self._weights)
            self._has_weights = True

    def _run(
        self, graph: Graph, arrays: Mapping[str, Array], seed: int | None, transform: Transform | None
    ) -> list[Array]:
        request = {"action": "run", "symbol": graph.text, "numpy_shapes": graph.numpy_shapes, "seed": seed}
        with self._conversation():
            self._send_weights()
            _, outputs = self._exchange(
                request | {"wrt": graph.wrt}, {**arrays, ANCHOR: np.zeros(1, np.float32)}, transform
            )
        return outputs[:-1]

    def close(self) -> None:
        self._stop()
        if self._native_twin:
            self._native_twin.close()

    def _start(self) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - lives as long as the process
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", _worker.__file__, str(self._library), str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**os.environ, **_ENVIRONMENT, **(_WITHOUT_ONEDNN if self._native else {})},
            start_new_session=True,  # Ctrl-C is for the caller, which then ends the worker.
        )
        assert self._process.stdin is not None and self._process.stdout is not None
        self._requests, self._replies = self._process.stdin, self._process.stdout
        self._stop = weakref.finalize(self, _end, self._process, self._requests, self._replies, self._log)
        self._version = 0
        self._has_weights = False

    @contextmanager
    def _conversation(self) -> Iterator[None]:
        """Have a ready worker for the length of the block, and end it if the block is cut short."""
        if not self._stop.alive:
            self._start()
        process, expired = self._process, threading.Event()

        def expire() -> None:
            expired.set()
            process.kill()

        timer = threading.Timer(min(self._time_limit, threading.TIMEOUT_MAX), expire)
        timer.daemon = True
        timer.start()
        try:
            if not self._version:
                greeting = read_line(self._replies)
                if "error" in greeting:
                    raise NotVerifiedError(explain_load_failure(self._library, greeting["error"]))
                self._version = greeting["version"]
            yield
        except RejectedInputError:
            raise
        except (EOFError, BrokenPipeError):
            try:
                raise self._explain_death(expired.is_set()) from None
            finally:
                self._stop()
        except BaseException:
            self._stop()
            raise
        finally:
            timer.cancel()

    def _exchange(
        self, request: Message, arrays: Mapping[str, Array], transform: Transform | None = None
    ) -> tuple[Message, list[Array]]:
        write_line(self._requests, {**request, "arrays": len(arrays)})
        for name, given in arrays.items():
            array = np.asarray(transform(name, given) if transform else given, _native(given), order="C")
            write_line(self._requests, {"name": name, "shape": array.shape, "dtype": _DTYPES.index(array.dtype)})
            self._requests.write(_memory(array))
        self._requests.flush()
        reply = read_line(self._replies)
        if "error" in reply:
            raise RejectedInputError(_one_line(reply["error"]))
        outputs = []
        for _ in range(reply["arrays"]):
            header = read_line(self._replies)
            outputs.append(np.empty(header["shape"], _DTYPES[header["dtype"]]))
            read_into(self._replies, _memory(outputs[-1]))
        return reply, outputs

    def _explain_death(self, timed_out: bool) -> Exception:
        status = self._process.wait()
        if timed_out:
            return NotVerifiedError(
                f"MXNet gave no answer within {self._time_limit:g} s and was stopped. "
                f"If the model needs longer, set {TIME_LIMIT_VARIABLE} to a number of seconds."
            )
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
        log = self._log.read().decode(errors="replace")
        # A check that fails inside a parallel loop cannot be caught, so MXNet's refusal arrives as an abort.
        if refusal := re.search(r"instance of 'dmlc::\w*Error'\s+what\(\):(.*)", log, re.DOTALL):
            return RejectedInputError(_one_line(refusal[1]))
        if status == -signal.SIGKILL:
            return NotVerifiedError("MXNet's process was killed, most likely for lack of memory. Try smaller inputs.")
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        # MXNet's routine notices start with a time in brackets.
        last_words = "".join(f": {line}" for line in log.strip().splitlines()[-1:] if not line.startswith("["))
        return NotVerifiedError(f"MXNet crashed ({cause}){last_words}")


def _end(process: subprocess.Popen[bytes], *streams: IO[bytes]) -> None:
    process.kill()
    process.wait()
    for stream in streams:
        with suppress(BrokenPipeError):
            stream.close()


def _native(array: Array) -> np.dtype[Any]:
    return array.dtype if array.dtype.isnative else array.dtype.newbyteorder()


def _memory(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def _check_representable(name: str, array: Array, numpy_shapes: bool) -> None:
    if _native(array) not in _DTYPES:
        raise RejectedInputError(f"variable '{name}' has dtype {array.dtype}, which MXNet does not have")
    if not numpy_shapes and not (array.ndim and array.size):
        raise RejectedInputError(f"variable '{name}' has shape {array.shape}, which needs MXNet's numpy semantics")


def _one_line(error: str) -> str:
    """Reduce MXNet's error text to its reason: no stack, times or paths of C++ files."""
    text = re.sub(r'^(Traceback \(most recent call last\):|\s+(File "|\[bt\]|\d+: ).*)$', "", error, flags=re.MULTILINE)
    text = text.partition("Stack trace")[0]
    text = re.sub(r"\[\d\d:\d\d:\d\d\] \S+:\d+: |MXNetError: ", "", text)
    text = re.sub(r", Possible Arguments:.*?(?=, in operator|$)", "", " ".join(text.split())).rstrip(" :")
    return text if len(text) <= _LONGEST_REASON else text[:_LONGEST_REASON] + "..."
