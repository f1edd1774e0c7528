"""The shapes of a layer's weights, for inspecting a symbol that comes without params."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from onnxport import Value
from onnxport.plugin import Dim, arguments_of, product
from onnxport_mxnet._symbols.attributes import Count, Length, Shape, attribute_of
from onnxport_mxnet._symbols.op_facts import WEIGHT_POSITIONS

_GATES = {"lstm": 4, "gru": 3}


def weight_shape(node: ir.Node, position: int, data: Value | None) -> list[int] | None:
    """None if the layer does not settle it, or it depends on a dynamic size."""
    positions = WEIGHT_POSITIONS.get(node.op_type, ())
    if data is None or position not in positions:
        return None
    dims = _dims(node, positions.index(position), data)
    fixed = [dim for dim in dims if isinstance(dim, int)]
    return fixed if dims and len(fixed) == len(dims) else None


def _dims(node: ir.Node, index: int, data: Value) -> Sequence[Dim]:
    op, attributes = node.op_type, arguments_of(node)[1]

    def number(name: str, default: int = 1) -> int:
        return attribute_of(node, name, default, Length)

    channels = data.dims[-1 if attributes.get("layout", "").endswith("C") else min(1, data.rank - 1)]
    if "convolution" in op.lower():
        filters, groups = number("num_filter"), number("num_group")
        kernel: Shape = attribute_of(node, "kernel", (), Shape)
        if index:
            return [filters]
        return (
            [channels, filters // groups, *kernel] if op == "Deconvolution" else [filters, channels // groups, *kernel]
        )
    if op == "FullyConnected":
        features = product(data.dims[1:]) if attribute_of(node, "flatten", True) else data.dims[-1]
        return [number("num_hidden")] if index else [number("num_hidden"), features]
    if op.endswith("Embedding"):
        return [number("input_dim"), number("output_dim")]
    if op == "UpSampling":
        side = 2 * number("scale") - number("scale") % 2
        return [channels, 1, side, side]
    if op == "RNN":
        hidden, directions = number("state_size"), 1 + attribute_of(node, "bidirectional", False)
        recurrent, gates = number("projection_size", hidden), _GATES.get(attributes.get("mode", ""), 1) * hidden
        projection = recurrent * hidden if number("projection_size", 0) else 0
        widths = [data.dims[2], *[recurrent * directions] * (attribute_of(node, "num_layers", 1, Count) - 1)]
        return [sum(directions * (gates * (width + recurrent + 2) + projection) for width in widths)]
    if op == "GroupNorm":  # MXNet 1 scales each group, and MXNet 2 each channel.
        return [channels if node.meta["mxnet_version"] >= 20000 else number("num_groups")]
    if op == "LeakyReLU":
        return [channels]
    return [data.dims[data.axis(number("axis", -1 if op == "LayerNorm" else 1))]]
