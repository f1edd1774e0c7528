"""What the worker runs OpenVINO with. It imports nothing of onnxport's."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any


def _openvino() -> Any:
    # Importing OpenVINO reports to Intel, unless this module of its is absent.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    return openvino


def describe() -> dict[str, Any]:
    openvino = _openvino()
    return {"version": openvino.get_version().partition("-")[0], "devices": openvino.Core().available_devices}


def load(path: str, device: str, outputs: Sequence[str]) -> Callable[[Mapping[str, Any]], Any]:
    openvino = _openvino()
    core = openvino.Core()
    # By default it would quietly compute in 16 bits where the processor can.
    model = core.compile_model(core.read_model(path), device.upper(), {"EXECUTION_MODE_HINT": "ACCURACY"})

    # OpenVINO passes the bits of bfloat16, which numpy lacks, as float16.
    def fed(array: Any) -> Any:
        if array.dtype.names:
            return openvino.Tensor(array.view("float16"), openvino.Shape(array.shape), openvino.Type.bf16)
        return array

    def given(array: Any, port: Any) -> Any:
        return array.view([("bfloat16", "u2")]) if port.element_type == openvino.Type.bf16 else array

    def run(inputs: Mapping[str, Any]) -> list[Any]:
        feeds = [next(fed(inputs[name]) for name in port.names if name in inputs) for port in model.inputs]
        return list(map(given, model(feeds).to_tuple(), model.outputs))

    return run
