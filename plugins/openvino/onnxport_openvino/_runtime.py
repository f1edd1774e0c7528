"""OpenVINO in a worker, where keeping it from reporting to Intel does not touch the user's own process."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from onnxport.plugin import Component
from onnxport.workers import WorkerRuntime

_ADAPTER = Path(__file__).with_name("_adapter.py")


@dataclass(frozen=True)
class Installed(WorkerRuntime):
    name: str = "openvino"
    title: str = "OpenVINO"
    adapter: Path = _ADAPTER

    def command(self) -> tuple[str, ...]:
        Component.of_package("openvino", "openvino").require()
        return super().command()


def fetched(version: str) -> WorkerRuntime:
    return WorkerRuntime("openvino", "OpenVINO", _ADAPTER, version, (f"openvino=={version}.*", "numpy", "packaging"))
