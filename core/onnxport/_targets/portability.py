"""Finds nodes whose meaning ONNX leaves open, so that a pass in one runtime says nothing of another."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from onnxport._model.graphs import is_fixed

_POOLS = ("AveragePool", "MaxPool", "LpPool")
# From this opset on, the specification drops a window that would start in the padding.
_DROPS_LATE_WINDOWS = 22
_DIVISOR = (
    "a last window reaches past the padding, and ONNX does not say what its sum is divided by; ONNX Runtime 1.32 "
    "leaves the excess out, while ONNX Runtime 1.16 and ONNX's reference evaluator count it"
)
_LATE_WINDOW = "a last window would start in the padding, which some runtimes keep and others drop"


@dataclass(frozen=True)
class Portability:
    notes: Sequence[str] = ()
    splits_runtimes: bool = False
    """Whether a pass in ONNX Runtime leaves open what the file computes by ONNX's own reading."""


def portability_of(model: ir.Model) -> Portability:
    """The model's values need their shapes, or a pooling is doubted at every size."""
    doubtful: dict[str, list[ir.Node]] = {}
    for node in filter(_rounds_up, model.graph.all_nodes()):
        for doubt in set(_doubts(node, model)):
            doubtful.setdefault(doubt, []).append(node)
    notes = [
        f"the file's result depends on the runtime: in the {nodes[0].op_type} that gives '{nodes[0].outputs[0].name}'"
        f"{f' and {len(nodes) - 1} more' * (len(nodes) > 1)}, {doubt}; name the one that you deploy on with --runtime"
        for doubt, nodes in sorted(doubtful.items())
    ]
    return Portability(notes, _DIVISOR in doubtful)


def _rounds_up(node: ir.Node) -> bool:
    if node.op_type not in _POOLS or node.domain or node.attributes.get_string("auto_pad", "").startswith("SAME"):
        return False
    return node.attributes.get_int("ceil_mode", 0) != 0


def _doubts(node: ir.Node, model: ir.Model) -> Iterator[str]:
    """What is left open at the input's shape, or at some size where that is unknown."""
    shape = None if node.inputs[0] is None else node.inputs[0].shape
    kernel = node.attributes.get_ints("kernel_shape", [])
    strides, dilations = (node.attributes.get_ints(name, [1] * len(kernel)) for name in ("strides", "dilations"))
    pads = node.attributes.get_ints("pads", [0] * 2 * len(kernel))
    counts_padding = node.attributes.get_int("count_include_pad", 0) != 0
    for axis, (width, stride, dilation) in enumerate(zip(kernel, strides, dilations, strict=True)):
        span, before, after = (width - 1) * dilation + 1, pads[axis], pads[axis + len(kernel)]
        known = shape[axis + 2] if shape else None
        for size in [known] if isinstance(known, int) and is_fixed(known) else range(span, span + min(stride, 64)):
            last_start = -((span - size - before - after) // stride) * stride
            if last_start >= size + before:
                if model.opset_imports[""] < _DROPS_LATE_WINDOWS:
                    yield _LATE_WINDOW
            elif last_start + span > size + before + after and counts_padding:
                yield _DIVISOR
