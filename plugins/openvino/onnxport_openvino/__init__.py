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


def _openvino() -> Any:
    _package().require()
    # Importing OpenVINO reports to Intel, unless this module of its is absent.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino

    return openvino


@dataclass(frozen=True)
class _OpenVino:
    device: str = "CPU"
    name = "openvino"

    @property
    def description(self) -> str:
        return f"OpenVINO {_package().require()}" + f" on {self.device}" * (self.device != "CPU")

    def on(self, device: str) -> _OpenVino:
        present = _openvino().Core().available_devices
        if device.upper() not in {*present, *(each.partition(".")[0] for each in present)}:
            raise InputError(f"OpenVINO has no device '{device}' here; it has: {', '.join(present)}")
        return _OpenVino(device.upper())

    def load(self, path: Path) -> _Session:
        return _Session(_openvino().Core(), path, self.device)


class _Session:
    def __init__(self, core: Any, path: Path, device: str) -> None:
        import onnx

        try:
            # By default it would quietly compute in 16 bits where the processor can.
            self._model = core.compile_model(core.read_model(path), device, {"EXECUTION_MODE_HINT": "ACCURACY"})
        except Exception as error:  # The file has passed ONNX's checker, so the gap is OpenVINO's.
            raise UnsupportedError(str(error)) from error
        self.devices = {device: [node.name for node in onnx.load(path, load_external_data=False).graph.node]}

    def __call__(self, inputs: Mapping[str, Array]) -> list[Array]:
        feeds = [next(inputs[name] for name in port.names if name in inputs) for port in self._model.inputs]
        results = self._model(list(map(_feed, feeds))).to_tuple()
        return [_result(result, port) for result, port in zip(results, self._model.outputs, strict=True)]


def _feed(array: Array) -> Any:
    """OpenVINO passes the bits of bfloat16, which numpy lacks, as float16."""
    if array.dtype.name != "bfloat16":
        return array
    openvino = _openvino()
    return openvino.Tensor(array.copy().view("float16"), openvino.Shape(array.shape), openvino.Type.bf16)


def _result(array: Array, port: Any) -> Array:
    import ml_dtypes

    return array.view(ml_dtypes.bfloat16) if port.element_type == _openvino().Type.bf16 else array


@hookimpl
def onnxport_runtimes() -> list[Runtime]:
    return [_OpenVino()]


@hookimpl
def onnxport_components() -> list[Component]:
    return [_package()]
