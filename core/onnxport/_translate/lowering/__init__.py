"""Rewrites an op from the newest opset's form to what an older opset has, so that no translator needs to."""

from onnxport._translate.lowering.table import LOWERINGS

__all__ = ["LOWERINGS"]
