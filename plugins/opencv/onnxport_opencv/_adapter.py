"""What the worker runs OpenCV with: the plain calls that a user makes. It imports nothing of onnxport's."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any


def describe() -> dict[str, Any]:
    import cv2

    return {"version": cv2.__version__, "devices": ["cpu"]}


def load(path: str, device: str, outputs: Sequence[str]) -> Callable[[Mapping[str, Any]], Any]:
    import cv2

    net = cv2.dnn.readNetFromONNX(path)

    def run(inputs: Mapping[str, Any]) -> list[Any]:
        for name, array in inputs.items():
            net.setInput(array, name)
        return list(net.forward(outputs))

    return run
