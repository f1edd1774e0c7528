"""Exports models of transformers, sentence-transformers, timm and PEFT as folders that are ready to serve."""

from onnxport_transformers._api import export, verify

__all__ = ["export", "verify"]
