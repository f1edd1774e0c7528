"""OpenVINO as a runtime: `--runtime openvino`, or `openvino:DEVICE`."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnxport import InputError, UnsupportedError, hookimpl
from onnxport.plugin import Component, Runtime

if TYPE_CHECKING:
    from onnxport.plugin import Array

__all__: list[str] = []


def _package() -> Component:
    return Component.of_package("openvino", "openvino")


def _core() -> Any:
    _package().require()
    # Importing OpenVINO reports to Intel, unless this module of its is absent.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino

    return openvino.Core()


@dataclass(frozen=True)
class _OpenVino:
    device: str = "CPU"
    name = "openvino"

    @property
    def description(self) -> str:
        return f"OpenVINO {_package().require()}" + f" on {self.device}" * (self.device != "CPU")

    def on(self, device: str) -> _OpenVino:
        present = _core().available_devices
        if device.upper() not in {*present, *(each.partition(".")[0] for each in present)}:
            raise InputError(f"OpenVINO has no device '{device}' here; it has: {', '.join(present)}")
        return _OpenVino(device.upper())

    def load(self, path: Path) -> _Session:
        return _Session(_core(), path, self.device)


class _Session:
    def __init__(self, core: Any, path: Path, device: str) -> None:
        import onnx

        try:
            # By default it would quietly compute in 16 bits where the processor can.
            self._model = core.compile_model(core.read_model(path), device, {"EXECUTION_MODE_HINT": "ACCURACY"})
        except Exception as error:  # The file has passed ONNX's checker, so the gap is OpenVINO's.
            raise UnsupportedError("".join(str(error).strip().splitlines()[-1:])) from error
        self.devices = {device: [node.name for node in onnx.load(path, load_external_data=False).graph.node]}

    def __call__(self, inputs: Mapping[str, Array]) -> list[Array]:
        feeds = [next(inputs[name] for name in port.names if name in inputs) for port in self._model.inputs]
        return list(self._model(feeds).to_tuple())


@hookimpl
def onnxport_runtimes() -> list[Runtime]:
    return [_OpenVino()]


@hookimpl
def onnxport_components() -> list[Component]:
    return [_package()]
