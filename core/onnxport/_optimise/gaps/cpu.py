"""Avoids what ONNX Runtime's CPU provider gets wrong."""

from __future__ import annotations

import onnx_ir as ir

from onnxport._optimise.editing import apply_rules, attributes_of, source_of
from onnxport._optimise.legalise import expand_node
from onnxport._translate.replace import replace_node


def fit_to_the_cpu(model: ir.Model) -> None:
    apply_rules(model, {"LRN": [_sum_each_window], "ReverseSequence": [_reverse_at_least_one]})


def _sum_each_window(model: ir.Model, node: ir.Node) -> None:
    """Its LRN slides one sum along the channels, so a large value spoils the results of all that follow it."""
    expand_node(model, node)


def _reverse_at_least_one(model: ir.Model, node: ir.Node) -> None:
    """Older releases do not copy a sequence of length 0. To reverse one step is to copy it too."""
    if not source_of(node.inputs[1], "Max"):
        replace_node(
            model, node, lambda op, x, lengths: op.ReverseSequence(x, op.Max(lengths, 1), **attributes_of(node))
        )
