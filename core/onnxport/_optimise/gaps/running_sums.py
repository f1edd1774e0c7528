"""Avoids kernels of ONNX Runtime's CPU provider that lose digits."""

from __future__ import annotations

import onnx_ir as ir

from onnxport._optimise.editing import apply_rules
from onnxport._optimise.legalise import expand_node


def sum_each_window(model: ir.Model) -> None:
    """Its LRN slides one sum along the channels, so a large value spoils the results of all that follow it."""
    apply_rules(model, {"LRN": [expand_node]})
