"""Passes for what some runtimes lack or get wrong."""

from onnxport._model.contracts import Pass
from onnxport._optimise.gaps.gpus import fit_to_tensorrt, note_cuda_fallbacks
from onnxport._optimise.gaps.running_sums import sum_each_window

FOR_TENSORRT = Pass("fit to TensorRT", fit_to_tensorrt, order=150, required=True)
FOR_DEVICES = {
    "cpu": [Pass("sum each window", sum_each_window, order=50, required=True)],
    "cuda": [Pass("check against CUDA", note_cuda_fallbacks, order=950, required=True)],
    "tensorrt": [FOR_TENSORRT],
}
