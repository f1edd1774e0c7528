"""Puts QuantizeLinear and DequantizeLinear around convolutions, so that a runtime stays in integers between them."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from onnxport._optimise.editing import only_user, op_set, operand, optional, set_input
from onnxport._optimise.quantisation.nodes import Inserter
from onnxport._optimise.quantisation.rounding import Rounded
from onnxport._optimise.quantisation.statistics import Histogram

# Ops with integer kernels. The first kind only moves values, so its output keeps the range of its input.
_MOVING = op_set("DepthToSpace Flatten MaxPool Reshape Squeeze Transpose Unsqueeze")
_COMBINING = op_set("Add AveragePool Concat GlobalAveragePool")
# A range that ends where they clip does their work.
_CLIPPING = op_set("Clip Relu")
_LEARNED = op_set("Conv ConvTranspose Gemm MatMul MatMulInteger")
_LARGEST_BIAS = 2**30


class Range(NamedTuple):
    scale: float
    zero: np.integer

    @classmethod
    def of(cls, histogram: Histogram, *, symmetric: bool) -> Range:
        low, high = histogram.best_range(symmetric=symmetric)
        scale = (high - low) / (254 if symmetric else 255)
        scale = scale if scale > 1e-20 else 1.0
        return cls(scale, np.int8(0) if symmetric else np.uint8(round(-low / scale)))


def can_be_static(convolution: ir.Node, graph: ir.Graph) -> bool:
    bias = optional(convolution, 2)
    has_fixed_bias = bias is None or bias.const_value is not None
    return convolution.graph is graph and operand(convolution).dtype == DataType.FLOAT and has_fixed_bias


def result_of(node: ir.Node) -> ir.Value:
    """The node's output, or that of the activation which clips it."""
    user = only_user(node.outputs[0])
    is_clipped = user is not None and user.op_type in _CLIPPING and user.graph is node.graph
    return user.outputs[0] if user is not None and is_clipped else node.outputs[0]


class Region:
    """The values that are held as integers if these convolutions are."""

    def __init__(self, graph: ir.Graph, convolutions: Collection[ir.Node]) -> None:
        self.convolutions = set(convolutions)
        self.made: dict[ir.Value, ir.Value] = {}
        """The results of integer ops, each with the value whose range it has."""
        self.entries: dict[ir.Value, ir.Value] = {}
        """The float values that a convolution reads."""
        feeding = _feeding_a_layer(graph)
        for node in graph:
            if node in self.convolutions:
                if (x := operand(node)) not in self.made:
                    self.entries[x] = x
                self.made[result_of(node)] = result_of(node)
            elif node.domain or node not in feeding or len(node.outputs) != 1:
                continue
            elif node.op_type in _MOVING and node.inputs[0] in self.made:
                self.made[node.outputs[0]] = self.made[operand(node)]
            elif node.op_type in _COMBINING and all(value in self.made for value in node.inputs):
                self.made[result_of(node)] = result_of(node)

    @property
    def measured(self) -> list[ir.Value]:
        return [*self.entries, *self.made]

    def range_name(self, value: ir.Value) -> str:
        return str(self.made.get(value, value).name)

    def write(self, model: ir.Model, ranges: Mapping[str, Range]) -> None:
        chosen = {value: ranges[self.range_name(value)] for value in self.measured}
        place = {node: index for index, node in enumerate(model.graph)}
        for value in self.entries:
            readers = [user for user in value.consumers() if user in self.convolutions and user.inputs[0] is value]
            rounded = through_integers(Inserter(model, min(readers, key=place.__getitem__)), value, chosen[value])
            for reader in readers:
                reader.replace_input_with(0, rounded)
        for value in self.made:
            round_result(model, value, chosen[value])


def _feeding_a_layer(graph: ir.Graph) -> set[ir.Node]:
    """After the last learned layer, rounding would gain nothing."""
    feeding: set[ir.Node] = set()
    for node in reversed(graph):
        if any(user in feeding or user.op_type in _LEARNED for user in node.successors()):
            feeding.add(node)
    return feeding


def through_integers(op: Inserter, value: ir.Value, limits: Range) -> ir.Value:
    scale, zero = op.constant("scale", limits.scale, np.float32), op.constant("zero", limits.zero)
    rounded = op("DequantizeLinear", op("QuantizeLinear", value, scale, zero), scale, zero)
    rounded.type, rounded.shape = value.type, value.shape
    return rounded


def round_result(model: ir.Model, value: ir.Value, limits: Range) -> None:
    """All who read `value` get it rounded, under its name."""
    source = value.producer()
    assert source is not None and source.graph is not None
    rounded = through_integers(Inserter(model, source), value, limits)
    restorer = rounded.producer()
    assert restorer is not None
    quantiser = operand(restorer).producer()
    assert quantiser is not None
    source.append([quantiser, restorer])
    value.replace_all_uses_with(rounded, replace_graph_outputs=True)
    quantiser.replace_input_with(0, value)
    rounded.name, value.name = value.name, f"{value.name}/float:0"


def write_convolution(model: ir.Model, node: ir.Node, rounded: Rounded, input_scale: float) -> None:
    """Its weights, and its bias in the units of their sums."""
    op, shape, bias = Inserter(model, node), operand(node, 1).shape, optional(node, 2)
    assert shape is not None
    codes, scales = rounded.codes, rounded.scales[:, 0]
    if bias is not None and bias.const_value is not None:
        offsets = bias.const_value.numpy().astype(np.float64)
        # A channel whose weights have all but vanished needs a coarser scale, or its bias would overflow.
        coarser = np.maximum(scales, np.abs(offsets) / input_scale / _LARGEST_BIAS).astype(np.float32)
        codes, scales = np.rint(codes * (scales / coarser)[:, None]).astype(np.int8), coarser
        units = np.float32(input_scale) * scales
        sums = op.constant("bias", np.rint(offsets / np.maximum(units, np.finfo(np.float32).tiny)), np.int32)
        set_input(node, 2, op("DequantizeLinear", sums, op.constant("bias scales", units), axis=0))
    stored = op.constant("codes", codes.reshape(shape.numpy())), op.constant("scales", scales)
    set_input(node, 1, op("DequantizeLinear", *stored, op.constant("zeros", np.zeros(len(scales)), np.int8), axis=0))
