"""Tests of a file that need no reference."""

from pathlib import Path

import onnx

from onnxport._model.contracts import Check


def _run_checker(path: Path) -> str | None:
    try:
        onnx.checker.check_model(path, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
        return " ".join(str(error).split())
    return None


CHECKS = [Check("onnx.checker", _run_checker)]
