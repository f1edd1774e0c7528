"""Exports diffusers pipelines as folders that optimum loads."""

from onnxport_diffusers._api import export, verify

__all__ = ["export", "verify"]
