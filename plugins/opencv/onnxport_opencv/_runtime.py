"""OpenCV in a worker."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from onnxport.plugin import Array
from onnxport.workers import WorkerRuntime

_FIRST_FOR_NUMPY_2 = (4, 11)


@dataclass(frozen=True)
class OpenCv(WorkerRuntime):
    def fitted(self, output: Array, declared: ir.Value) -> Array:
        """OpenCV 4 gives floats for every dtype, and adds or drops axes of size 1. Its users undo both."""
        if declared.dtype is not None:
            with np.errstate(invalid="ignore", over="ignore"):
                output = output.astype(declared.dtype.numpy(), copy=False)
        if declared.shape is None:
            return output
        sizes = [dim if isinstance(dim, int) else -1 for dim in declared.shape]
        fixed = math.prod(size for size in sizes if size >= 0)
        fits = output.size == fixed if -1 not in sizes else sizes.count(-1) == 1 and fixed and not output.size % fixed
        if fits and np.squeeze(output).shape == np.squeeze(output.reshape(sizes)).shape:
            return output.reshape(sizes)
        return output

    def explained(self, error: str) -> str:
        """Without the paths of OpenCV's sources, with which each of its nested messages starts."""
        text = re.sub(r"OpenCV\([^)]*\) \S+ error: \([^)]*\)|^>", "", error, flags=re.MULTILINE)
        return " ".join(text.split())


def runtime_for(version: str, numbers: tuple[int, ...], *, is_installed: bool) -> OpenCv:
    numpy = "numpy<2" if numbers[:2] < _FIRST_FOR_NUMPY_2 else "numpy"
    wheels = () if is_installed else (f"opencv-python-headless=={version}.*", numpy)
    return OpenCv("opencv", "OpenCV", Path(__file__).with_name("_adapter.py"), version, wheels)
