"""Forms of ops that OpenVINO lacks or gets wrong, from those that it has."""

from __future__ import annotations

from collections.abc import Callable

import onnx_ir as ir

from onnxport import Builder, Value, passes
from onnxport.plugin import Pass, ceil_divide, minimum


def _rewrite(model: ir.Model) -> None:
    rules = {op_type: [_expand] for op_type in _IS_FAULTY}
    passes.apply_rules(model, {**rules, "Pad": [_wrap_by_gathering], "Split": [_split_unevenly]})
    passes.apply_rules(model, {"IsNaN": [_compare_with_itself]})
    smoothing = (node for node in passes.standard_nodes(model.graph) if node.attributes.get_int("antialias"))
    passes.refuse_nodes("OpenVINO", dict.fromkeys(smoothing, "it gets antialiasing wrong"))


_IS_FAULTY: dict[str, Callable[[ir.Node], object]] = {
    "AveragePool": lambda node: node.attributes.get_int("ceil_mode") and node.attributes.get_int("count_include_pad"),
    "GlobalLpPool": lambda node: True,
    "GridSample": lambda node: len(passes.operand(node).shape or ()) != 4,
    "LpPool": lambda node: node.attributes.get_int("ceil_mode"),
    "RoiAlign": lambda node: node.attributes.get_int("sampling_ratio", 0) <= 0,
}


def _expand(model: ir.Model, node: ir.Node) -> None:
    if _IS_FAULTY[node.op_type](node):
        passes.expand_node(model, node)


def _compare_with_itself(model: ir.Model, node: ir.Node) -> None:
    """A Where that it fuses with IsNaN picks the wrong side."""
    passes.replace_node(model, node, lambda op, x: ~op.Equal(x, x))


def _wrap_by_gathering(model: ir.Model, node: ir.Node) -> None:
    def gather(
        op: Builder, x: Value, pads: Value, fill: Value | None = None, axes: Value | None = None
    ) -> Value | None:
        if pads.array is None or (axes is not None and axes.array is None):
            return None
        places = range(x.rank) if axes is None or axes.array is None else axes.array.tolist()
        for axis, (before, after) in zip(places, pads.array.reshape(2, -1).T.tolist(), strict=True):
            if before or after:
                x = op.Gather(x, op.Mod(op.arange(x.dims[axis] + before + after) - before, x.dims[axis]), axis=axis)
        return x

    if node.attributes.get_string("mode") == "wrap":
        passes.replace_node(model, node, gather)


def _split_unevenly(model: ir.Model, node: ir.Node) -> None:
    """It splits into equal parts only, unless it is given their sizes."""
    count, axis = node.attributes.get_int("num_outputs", 0), node.attributes.get_int("axis", 0)

    def split(op: Builder, x: Value) -> list[Value] | None:
        size = x.dims[axis]
        if size % count == 0:
            return None
        ends = [minimum(ceil_divide(size, count) * index, size) for index in range(count + 1)]
        return op.emit("Split", x, [ends[index + 1] - ends[index] for index in range(count)], axis=axis, outputs=count)

    if count and passes.operand(node).shape is not None:
        passes.replace_node(model, node, split)


# After the core has expanded what ONNX Runtime lacks, and before it tidies up.
REWRITES = Pass("fit to OpenVINO", _rewrite, order=150, required=True)
