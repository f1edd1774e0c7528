"""Passes for what some runtimes lack or get wrong."""

from onnxport._model.contracts import Pass
from onnxport._optimise.gaps.cpu import fit_to_the_cpu
from onnxport._optimise.gaps.gpus import fit_to_tensorrt, note_cuda_fallbacks

FOR_TENSORRT = Pass("fit to TensorRT", fit_to_tensorrt, order=150, required=True)
FOR_DEVICES = {
    "cpu": [Pass("fit to ONNX Runtime", fit_to_the_cpu, order=50, required=True)],
    "cuda": [Pass("check against CUDA", note_cuda_fallbacks, order=950, required=True)],
    "tensorrt": [FOR_TENSORRT],
}
