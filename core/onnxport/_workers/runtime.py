"""A runtime in a worker, so that it may be of any version, and may crash."""

from __future__ import annotations

import functools
import itertools
import math
import os
import shutil
import sys
import sysconfig
import threading
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import ml_dtypes
import numpy as np
import onnx_ir as ir

from onnxport._io.onnx_file import load_model, stored_tensors
from onnxport._model.arrays import Array
from onnxport._model.contracts import Session
from onnxport._model.errors import InputError, OnnxportError, UnsupportedError
from onnxport._report.errors import NotVerifiedError
from onnxport._workers.cache import Download
from onnxport._workers.process import Worker

_SERVER = str(Path(__file__).with_name("server.py"))
_TIME_VARIABLE = "ONNXPORT_TARGET_TIME_LIMIT"
_NAME_A_PYTHON = (
    "choose another version, "
    "or use --target-python to name an interpreter that has it, or one that is old enough for its wheels"
)
# On a GPU, TF32 would round like float16.
_ENVIRONMENT = {"NVIDIA_TF32_OVERRIDE": "0"}


def is_release(found: str, wanted: str | None) -> bool:
    """Whether 1.17.3, say, is a release of 1.17. Any is one of None."""
    return wanted is None or f"{found}.".startswith(f"{wanted}.")


@dataclass(frozen=True)
class WorkerRuntime:
    """A `Runtime` that is a Python package. `adapter` is the script that its worker runs it with."""

    name: str
    title: str
    adapter: Path
    version: str | None = None
    """What the version must start with."""
    requirements: tuple[str, ...] = ()
    """All the wheels to fetch, the runtime's own first. Without any, the installed package runs."""
    device: str = "cpu"
    pythons: tuple[str, ...] = ()
    """The interpreters that the user named. The first that has the runtime runs it; if none does, the very first."""

    @property
    def description(self) -> str:
        on = "" if self.device == "cpu" else f" on {self.device.upper()}"
        return f"{self.title} {self._host().greeting()['version']}{on}"

    def on(self, device: str) -> Self:
        present = self._host().greeting()["devices"]
        if device.lower() not in {part for each in present for part in (each.lower(), each.lower().partition(".")[0])}:
            raise InputError(f"{self.title} has no device '{device}' here; it has: {', '.join(present)}")
        return replace(self, device=device.lower())

    def load(self, path: Path) -> Session:
        return _Session(self, self._host(), Path(path).absolute())

    def fitted(self, output: Array, declared: ir.Value) -> Array:
        """For subclasses whose runtime has ranks or dtypes of its own: the output as the file declares it."""
        return output

    def explained(self, error: str) -> str:
        """For subclasses: the cause, in one line. Compilers end a long trace with it."""
        return error.strip().rpartition("\n")[2].lstrip("- ")

    def command(self) -> tuple[str, ...]:
        """What starts the worker. It first fetches what is missing."""
        tags = []
        for python in map(_interpreter, self.pythons):
            command = (python, "-E", _SERVER, str(self.adapter))
            greeting = _host(self.title, command, os.getpid()).greeting()
            if "error" not in greeting and is_release(greeting["version"], self.version):
                return command
            tags.append((python, greeting["python"]))
        if not self.requirements:
            return (sys.executable, "-I", _SERVER, str(self.adapter), *filter(None, sys.path))
        python, tag = (
            tags[0] if tags else (sys.executable, f"{sys.implementation.cache_tag}-{sysconfig.get_platform()}")
        )
        package = self.requirements[0].partition("==")[0]
        download = Download(
            f"{self.title} {self.version}", f"{package}-{self.version}-{tag}", "numpy/__init__.py", _NAME_A_PYTHON
        )
        folder = download.fetch(
            lambda into: download.pip("install", "--no-compile", "--target", into, *self.requirements, python=python)
        )
        return (python, "-I", "-S", _SERVER, str(self.adapter), str(folder))

    def _host(self) -> _Host:
        host = _host(self.title, self._command, os.getpid())
        if error := host.greeting().get("error"):
            raise NotVerifiedError(f"{self.title} does not start: {error}")
        return host

    @functools.cached_property
    def _command(self) -> tuple[str, ...]:
        return self.command()


def _interpreter(name: str) -> str:
    if (path := shutil.which(str(Path(name).expanduser()))) is None:
        raise InputError(f"there is no interpreter '{name}'; give --target-python the path of a Python program")
    return str(Path(path).absolute())


def _time_limit() -> float:
    text = os.environ.get(_TIME_VARIABLE) or "600"
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise InputError(f"{_TIME_VARIABLE} is '{text}'; give a number of seconds")


class _Host(Worker):
    """Holds any number of sessions. Each request names its file, so that a new process can load it again."""

    def __init__(self, title: str, command: Sequence[str]) -> None:
        super().__init__(title, command, _ENVIRONMENT, _time_limit(), _TIME_VARIABLE)
        self.numbers = itertools.count()
        self._turn = threading.Lock()
        self._released: list[int] = []

    def greeting(self) -> Mapping[str, Any]:
        with self._turn, self.conversation() as greeting:
            return greeting

    def crashed(self, cause: str, log: str) -> Exception:
        if self._greeting is None:
            return super().crashed(cause, log)
        return UnsupportedError(f"it crashes ({cause})")

    def ask(self, request: Mapping[str, Any], inputs: Mapping[str, Array]) -> tuple[dict[str, Any], list[Array]]:
        arrays = {name: np.asarray(each, each.dtype.newbyteorder("="), "C") for name, each in inputs.items()}
        headers = [
            {"name": name, "shape": each.shape, "dtype": each.dtype.name, "bytes": each.nbytes}
            for name, each in arrays.items()
        ]
        with self._turn, self.conversation():
            released = [self._released.pop() for _ in range(len(self._released))]
            self.send({**request, "arrays": headers, "release": released})
            for array in arrays.values():
                self.send(array)
            reply = self.receive()
            return reply, [self.receive_array(each["shape"], _dtype(each["dtype"])) for each in reply["arrays"]]

    def release(self, number: int) -> None:
        """Frees a session's memory and files. The garbage collector may call this in the middle of a request."""
        self._released.append(number)
        if self.is_running and not self._turn.locked():
            with suppress(OnnxportError):
                self.ask({}, {})


@functools.cache
def _host(title: str, command: tuple[str, ...], _of_process: int) -> _Host:
    """One worker serves all exports of a process."""
    return _Host(title, command)


def _dtype(name: str) -> np.dtype[Any]:
    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


class _Session:
    def __init__(self, runtime: WorkerRuntime, host: _Host, path: Path) -> None:
        graph = load_model(path).graph
        self._runtime, self._host = runtime, host
        self._outputs = [ir.Value(name=each.name, type=each.type, shape=each.shape) for each in graph.outputs]
        self.devices = {runtime.device.upper(): [str(node.name) for node in graph]}
        number, names = next(host.numbers), [each.name for each in graph.outputs]
        self._request = {"session": number, "path": str(path), "device": runtime.device, "outputs": names}
        external = (each for each in stored_tensors(graph) if isinstance(each, ir.ExternalTensor))
        self._request["data"] = sorted({str(each.location) for each in external})
        weakref.finalize(self, host.release, number).atexit = False
        self._ask(self._request, {})

    def __call__(self, inputs: Mapping[str, Array]) -> list[Array]:
        outputs = self._ask({**self._request, "run": True}, inputs)
        if len(outputs) != len(self._outputs):
            return outputs
        return list(map(self._runtime.fitted, outputs, self._outputs))

    def _ask(self, request: Mapping[str, Any], inputs: Mapping[str, Array]) -> list[Array]:
        try:
            reply, outputs = self._host.ask(request, inputs)
        except UnsupportedError as crash:
            # Where a new release raises an error, as on a division by zero, an old one may die. The two count alike.
            raise RuntimeError(str(crash)) if request.get("run") else crash from None
        if "error" not in reply:
            return outputs
        if reply.get("unavailable"):
            raise NotVerifiedError(reply["error"])
        # The file has passed ONNX's checker, so a failure to load it is the runtime's gap.
        raise (RuntimeError if request.get("run") else UnsupportedError)(self._runtime.explained(reply["error"]))
