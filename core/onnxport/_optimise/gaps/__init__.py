"""Passes for what some runtimes lack or get wrong."""

from onnxport._model.contracts import Pass
from onnxport._optimise.gaps.gpus import fit_to_tensorrt, note_cuda_fallbacks

FOR_TENSORRT = Pass("fit to TensorRT", fit_to_tensorrt, order=150, required=True)
FOR_GPUS = {
    "cuda": [Pass("check against CUDA", note_cuda_fallbacks, order=950, required=True)],
    "tensorrt": [FOR_TENSORRT],
}
