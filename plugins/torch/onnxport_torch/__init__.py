"""Exports PyTorch models to ONNX."""

from onnxport_torch._export import export

__all__ = ["export"]
