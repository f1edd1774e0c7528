"""Finds the weights that can be quantised, and the nodes that use each."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from onnxport._model.arrays import Array
from onnxport._optimise.editing import operand, optional, source_of, standard_nodes

Role = Literal["product", "table", "convolution", "other"]

# Below these, the scales and the added nodes outweigh what is saved.
_LEAST_WEIGHTS, _LEAST_WIDTH = 128, 8
# Smaller tables hold positions or angles, which save little and suffer much.
_LEAST_TABLE_SHARE = 0.02
_FLOATS = (DataType.FLOAT, DataType.FLOAT16, DataType.BFLOAT16)
_WEIGHT_INPUTS = {"Conv": [1], "ConvTranspose": [1], "Einsum": [0, 1], "Gather": [0], "Gemm": [1], "MatMul": [0, 1]}
_WEIGHT_INPUTS |= {op_type: [1, 2] for op_type in ("GRU", "LSTM", "RNN")}


class Use(NamedTuple):
    node: ir.Node
    place: int
    role: Role

    @property
    def data(self) -> ir.Value:
        """What a product or a convolution is applied to."""
        return operand(self.node, 0)


@dataclass(eq=False)
class Layer:
    """One weight, seen as a matrix with a row for each output channel. A tied embedding and head are one layer."""

    weight: ir.Value
    is_transposed: bool
    rows: int
    uses: list[Use] = field(default_factory=list)

    @property
    def size(self) -> int:
        return math.prod(_shape(self.weight))

    @property
    def width(self) -> int:
        return self.size // self.rows

    @property
    def main_use(self) -> Use:
        return next((use for use in self.uses if use.role != "table"), self.uses[0])

    def matrix(self) -> Array:
        assert self.weight.const_value is not None
        array = self.weight.const_value.numpy().astype(np.float32, copy=False)
        return array.T if self.is_transposed else array.reshape(self.rows, -1)


def find_layers(model: ir.Model) -> list[Layer]:
    """In the order of the graph, so a copy of the model gives the same list."""
    layers: dict[tuple[ir.Value, bool, int], Layer] = {}
    for node in standard_nodes(model.graph):
        for place in _WEIGHT_INPUTS.get(node.op_type, ()):
            if found := _layer_at(node, place):
                key = found.weight, found.is_transposed, found.rows
                layers.setdefault(key, Layer(*key)).uses.extend(found.uses)
    large = [each for each in layers.values() if _is_large_enough(each)]
    least_table = _LEAST_TABLE_SHARE * sum(each.size for each in large)
    return [each for each in large if each.main_use.role != "table" or _is_worth_it(each, least_table)]


def _is_large_enough(layer: Layer) -> bool:
    """A small convolution counts too, or the values around it would have to be floats."""
    return layer.width >= _LEAST_WIDTH and (layer.size >= _LEAST_WEIGHTS or layer.main_use.role == "convolution")


def _is_worth_it(table: Layer, least: float) -> bool:
    """A table that a fused op also reads would stay in the file as it is."""
    users = {user.op_type for user in table.weight.consumers()}
    return table.size >= least and users <= {"Cast", "Gather", "Gemm", "MatMul", "Shape", "Transpose"}


def _layer_at(node: ir.Node, place: int) -> Layer | None:
    value = optional(node, place)
    if value is None or value.dtype not in _FLOATS:
        return None
    weight, is_flipped = _stored(value)
    if weight.const_value is None or weight.dtype not in _FLOATS or weight.is_graph_input():
        return None
    shape = _shape(weight)
    if len(shape) < 2 or 0 in shape or (role := _role(node, place, len(shape))) is None:
        return None
    if role == "product":
        has_channels_last = node.op_type == "MatMul" or not node.attributes.get_int("transB", 0)
        is_transposed = has_channels_last != is_flipped
    else:
        is_transposed = is_flipped
    is_by_first_axis = node.op_type in ("Conv", "ConvTranspose")
    rows = shape[1] if is_transposed else shape[0] if is_by_first_axis else math.prod(shape[:-1])
    return Layer(weight, is_transposed, rows, [Use(node, place, role)])


def _stored(value: ir.Value) -> tuple[ir.Value, bool]:
    """The weight behind casts and transpositions, and whether `value` is its transpose."""
    is_flipped = False
    while source := source_of(value, "Cast", "Transpose"):
        if source.op_type == "Transpose":
            if value.shape is None or len(value.shape) != 2:
                break
            is_flipped ^= list(source.attributes.get_ints("perm", [1, 0])) == [1, 0]
        value = operand(source)
    return value, is_flipped


def _role(node: ir.Node, place: int, rank: int) -> Role | None:
    if node.op_type == "Gather":
        indices = operand(node, 1)
        looks_up = rank == 2 and node.attributes.get_int("axis", 0) == 0 and indices.shape is not None
        return "table" if looks_up else None
    if node.op_type in ("Gemm", "MatMul") and place == 1 and rank == 2 and not node.attributes.get_int("transA", 0):
        return "product"
    return "convolution" if node.op_type == "Conv" else "other"


def _shape(weight: ir.Value) -> tuple[int, ...]:
    assert weight.const_value is not None
    return tuple(weight.const_value.shape.numpy())
