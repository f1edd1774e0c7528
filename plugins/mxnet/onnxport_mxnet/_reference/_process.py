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
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from onnxport import NotVerifiedError, RejectedInputError
from onnxport.plugin import Array
from onnxport_mxnet._reference import _worker
from onnxport_mxnet._reference._graph import ANCHOR, Graph
from onnxport_mxnet._reference._library import explain_load_failure
from onnxport_mxnet._reference._weights import NO_WEIGHTS, Weights
from onnxport_mxnet._reference._worker import Message, read_into, read_line, write_line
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
_LOG_TAIL_BYTES = 16_384
_LONGEST_REASON = 500


class RefusedByOneDNN(RejectedInputError):
    """A refusal that MXNet's own kernels may not repeat."""


class Worker:
    """One libmxnet in a process of its own, which is started again after a crash."""

    def __init__(self, library: Path, time_limit: float, settings: Mapping[str, str]) -> None:
        self._settings = settings
        self._library = library
        self._time_limit = time_limit
        self._start()

    def version(self) -> str:
        """Wait until the library has loaded, and return the version that it states."""
        with self._conversation():
            return f"{self._version // 10000}.{self._version // 100 % 100}.{self._version % 100}"

    def operators(self) -> dict[str, Message]:
        """Return, for each registered op name, its canonical `name` and the declared types of its `arguments`."""
        with self._conversation():
            operators: dict[str, Message] = self._exchange({"action": "operators"})[0]["operators"]
        return operators

    def variables(self, graph: Graph) -> list[str]:
        """Load a graph, and return the names of the variables that it reads."""
        with self._conversation():
            reply, _ = self._exchange({"action": "load", "symbol": graph.text, "numpy_shapes": graph.numpy_shapes})
        return list(reply["variables"])

    def run(
        self, graph: Graph, arrays: Mapping[str, Array], weights: Weights = NO_WEIGHTS, *, seed: int | None = None
    ) -> list[Array]:
        """Run a graph. `weights` cross only if they are not those of the run before."""
        for name, array in arrays.items():
            _check_representable(name, array, graph.numpy_shapes)
        request = {"action": "run", "symbol": graph.text, "numpy_shapes": graph.numpy_shapes}
        with self._conversation():
            if not weights.is_same(self._held):
                self._keep(weights, graph.numpy_shapes)
            sent = Weights({**arrays, ANCHOR: np.zeros(1, np.float32)})
            _, outputs = self._exchange(request | {"seed": seed, "wrt": graph.wrt}, sent)
        return outputs[:-1]

    def misread(self, weights: Weights, params: os.PathLike[str], numpy_shapes: bool) -> list[str]:
        """Return the weights that differ from what MXNet itself reads from that file, if it can read it."""
        with suppress(RejectedInputError, NotVerifiedError), self._conversation():
            return self._keep(weights, numpy_shapes, os.fspath(params))
        return []

    def close(self) -> None:
        """End the process, and so free its memory. The next request starts another."""
        self._stop()

    def _keep(self, weights: Weights, numpy_shapes: bool, params: str | None = None) -> list[str]:
        for name, stored in weights.stored.items():
            if isinstance(stored, np.ndarray):
                _check_representable(name, stored, numpy_shapes)
        request = {"action": "keep", "params": params, "names": list(weights.stored), "numpy_shapes": numpy_shapes}
        differing: list[str] = self._exchange(request, weights)[0]["differing"]
        self._held = weights
        return differing

    def _start(self) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - lives as long as the process
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", _worker.__file__, str(self._library), str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            pipesize=2**20,
            env={**os.environ, **_ENVIRONMENT, **self._settings},
            start_new_session=True,  # Ctrl-C is for the caller, which then ends the worker.
        )
        assert self._process.stdin is not None and self._process.stdout is not None
        self._requests, self._replies = self._process.stdin, self._process.stdout
        self._stop = weakref.finalize(self, _end, self._process, self._requests, self._replies, self._log)
        self._version = 0
        self._held = NO_WEIGHTS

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

    def _exchange(self, request: Message, arrays: Weights = NO_WEIGHTS) -> tuple[Message, list[Array]]:
        write_line(self._requests, {**request, "arrays": len(arrays.stored)})
        for name, array, pieces in arrays:
            write_line(self._requests, {"name": name, "shape": array.shape, "dtype": _DTYPES.index(_native(array))})
            for piece in pieces:
                self._requests.write(_memory(piece))
        self._requests.flush()
        reply = read_line(self._replies)
        if "error" in reply:
            raise _refusal(reply["error"])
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
            return _refusal(refusal[1])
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
