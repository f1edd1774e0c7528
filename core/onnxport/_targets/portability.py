"""Finds nodes whose meaning ONNX leaves open, so that a pass in one runtime says nothing of another."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path

import onnx
import onnx_ir as ir

from onnxport._io.onnx_file import is_fixed

_POOLS = ("AveragePool", "MaxPool", "LpPool")
# From this opset on, the specification drops a window that would start in the padding.
_DROPS_LATE_WINDOWS = 22
_DIVISOR = (
    "a last window reaches past the padding, and ONNX does not say what its sum is divided by; ONNX Runtime 1.32 "
    "leaves the excess out, while ONNX Runtime 1.16 and ONNX's reference evaluator count it"
)
_LATE_WINDOW = "a last window would start in the padding, which some runtimes keep and others drop"


def notes_on_portability(model: ir.Model, path: Path) -> list[str]:
    pools = [node for node in model.graph.all_nodes() if _rounds_up(node)]
    shapes = _inferred_shapes(path) if any(any(_doubts(node, None, model)) for node in pools) else {}
    doubtful: dict[str, list[ir.Node]] = {}
    for node in pools:
        for doubt in set(_doubts(node, shapes.get(str(node.outputs[0].name)), model)):
            doubtful.setdefault(doubt, []).append(node)
    return [
        f"the file's result depends on the runtime: in the {nodes[0].op_type} that gives '{nodes[0].outputs[0].name}'"
        f"{f' and {len(nodes) - 1} more' * (len(nodes) > 1)}, {doubt}; name the one that you deploy on with --runtime"
        for doubt, nodes in sorted(doubtful.items())
    ]


def reference_evaluator_may_differ(notes: Iterable[str]) -> bool:
    """Whether a pass in ONNX Runtime leaves open what the file computes by ONNX's own reading."""
    return any(_DIVISOR in note for note in notes)


def _rounds_up(node: ir.Node) -> bool:
    if node.op_type not in _POOLS or node.domain or node.attributes.get_string("auto_pad", "").startswith("SAME"):
        return False
    return node.attributes.get_int("ceil_mode", 0) != 0


def _inferred_shapes(path: Path) -> dict[str, list[int | None]]:
    """The shape of each node's first input, by the name of its first output."""
    graph = onnx.shape_inference.infer_shapes(onnx.load(path, "protobuf", load_external_data=False)).graph
    known = {value.name: value.type.tensor_type.shape.dim for value in (*graph.input, *graph.value_info)}
    return {
        node.output[0]: [dim.dim_value if dim.HasField("dim_value") else None for dim in known[node.input[0]]]
        for node in graph.node
        if node.op_type in _POOLS and node.input[0] in known
    }


def _doubts(node: ir.Node, shape: list[int | None] | None, model: ir.Model) -> Iterator[str]:
    """What is left open at the input's `shape`, or at some size where that is unknown."""
    kernel = node.attributes.get_ints("kernel_shape", [])
    strides, dilations = (node.attributes.get_ints(name, [1] * len(kernel)) for name in ("strides", "dilations"))
    pads = node.attributes.get_ints("pads", [0] * 2 * len(kernel))
    counts_padding = node.attributes.get_int("count_include_pad", 0) != 0
    for axis, (width, stride, dilation) in enumerate(zip(kernel, strides, dilations, strict=True)):
        span, before, after = (width - 1) * dilation + 1, pads[axis], pads[axis + len(kernel)]
        known = shape[axis + 2] if shape else None
        for size in [known] if known is not None and is_fixed(known) else range(span, span + min(stride, 64)):
            last_start = -((span - size - before - after) // stride) * stride
            if last_start >= size + before:
                if model.opset_imports[""] < _DROPS_LATE_WINDOWS:
                    yield _LATE_WINDOW
            elif last_start + span > size + before + after and counts_padding:
                yield _DIVISOR
