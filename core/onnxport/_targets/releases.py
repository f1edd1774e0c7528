"""ONNX Runtime as a target: any release, on the CPU or a GPU, and in the browser."""

from __future__ import annotations

import functools
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from onnxport._model.contracts import Pass, Runtime, Target
from onnxport._report.errors import NotVerifiedError
from onnxport._targets.kernels import OLDEST, kernels_in, limits, newest_release
from onnxport._targets.runtimes import OnnxRuntime
from onnxport._targets.scripts import onnxruntime_adapter
from onnxport._workers.cache import Download
from onnxport._workers.runtime import WorkerRuntime, is_release

_SCRIPTS = Path(onnxruntime_adapter.__file__).parent
_FIRST_FOR_NUMPY_2 = 19
# The first that runs in Node with external data, and the one that `web` alone means.
_OLDEST_ON_THE_WEB, _USUAL_ON_THE_WEB = 19, "1.31"
_TENSORRT_OPSET = 20
_GPUS = {"cuda": "CUDA", "tensorrt": "TensorRT"}


@dataclass(frozen=True)
class _Release(WorkerRuntime):
    def explained(self, error: str) -> str:
        return " ".join(error.split()).rpartition(" : ")[2]


@dataclass(frozen=True)
class _Web(_Release):
    def command(self) -> tuple[str, ...]:
        node, npm = shutil.which("node"), shutil.which("npm")
        if node is None or npm is None:
            raise NotVerifiedError(f"{self.title} runs in Node.js; install that with npm, or use --no-verify")
        package = f"onnxruntime-web@{self.version}"
        download = Download(
            f"{self.title} {self.version}",
            f"onnxruntime-web-{self.version}",
            "node_modules/onnxruntime-web/package.json",
            "use --no-verify",
        )
        install = [npm, "install", "--ignore-scripts", "--no-audit", "--no-fund", package, "--prefix"]
        folder = download.fetch(lambda into: download.run("npm", [*install, into]))
        return (node, str(_SCRIPTS / "web_server.js"), str(folder))


def _numbers(version: str, oldest: int) -> tuple[int, ...] | None:
    """None unless the version names a release from 1.`oldest` on."""
    parts = version.split(".")
    numbers = tuple(map(int, parts)) if all(part.isdecimal() for part in parts) else ()
    return numbers if len(numbers) in (2, 3) and numbers[0] == 1 and numbers[1] >= oldest else None


def _target(name: str, runtime: Runtime, version: tuple[int, ...], oldest: int, passes: Sequence[Pass]) -> Target:
    opset, ir_version = limits(version[1])
    kernels = functools.partial(kernels_in, version[1])
    versions = f"1.{oldest} to 1.{newest_release()}"
    return Target(name, runtime, opset, ir_version, passes, kernels, version, versions=versions)


def onnxruntime_targets(version: str | None, device: str, passes: Sequence[Pass]) -> list[Target]:
    """The installed build runs the file if it can. Any other is fetched."""
    installed = onnxruntime_adapter.describe()
    is_installed = is_release(installed["version"], version)
    version = ".".join(installed["version"].split(".")[:2]) if is_installed else version
    if (numbers := _numbers(str(version), OLDEST)) is None:
        return []
    numpy = "numpy<2" if numbers[1] < _FIRST_FOR_NUMPY_2 else "numpy"

    def fetched(package: str, device: str = "cpu") -> WorkerRuntime:
        wheels = (f"{package}=={version}.*", numpy, "packaging")
        return _Release("onnxruntime", "ONNX Runtime", Path(onnxruntime_adapter.__file__), version, wheels, device)

    on_cpu = OnnxRuntime() if is_installed else fetched("onnxruntime")
    target = _target("onnxruntime", on_cpu, numbers, OLDEST, passes)
    if device not in _GPUS:
        return [target]
    if is_installed and device in map(str.lower, installed["devices"]):
        return [replace(target, runtime=OnnxRuntime().on(device), device=device)]
    if shutil.which("nvidia-smi"):
        return [replace(target, runtime=fetched("onnxruntime-gpu", device), device=device)]
    stand_in = f"{_GPUS[device]}, for lack of a GPU: the ops were checked against its table, but not verified there"
    return [replace(target, device=device, stand_in=stand_in)]


def tensorrt_targets(version: str | None, passes: Sequence[Pass]) -> list[Target]:
    """On a GPU, it runs as ONNX Runtime's provider, so its version is that of the machine."""
    targets = onnxruntime_targets(None, "tensorrt", passes) if version is None else []
    return [replace(each, name="tensorrt", opset=_TENSORRT_OPSET, version=(), versions="") for each in targets]


def web_targets(version: str | None, passes: Sequence[Pass]) -> list[Target]:
    version = version or _USUAL_ON_THE_WEB
    if (numbers := _numbers(version, _OLDEST_ON_THE_WEB)) is None:
        return []
    runtime = _Web("web", "onnxruntime-web", _SCRIPTS / "web_server.js", version)
    return [_target("web", runtime, numbers, _OLDEST_ON_THE_WEB, passes)]
