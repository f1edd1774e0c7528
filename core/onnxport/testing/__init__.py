"""Assertions for your own tests."""

from onnxport.testing._parity import assert_parity

__all__ = ["assert_parity"]
