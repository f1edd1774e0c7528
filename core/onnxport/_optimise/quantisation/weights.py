"""Writes a rounded layer into the graph: its stored numbers, and the nodes that compute with them."""

from __future__ import annotations

import functools
from collections.abc import Hashable, MutableMapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from onnxport._model.arrays import Array
from onnxport._optimise.editing import new_constant, operand, optional, set_input, take_over
from onnxport._optimise.quantisation.forms import Abilities, Form
from onnxport._optimise.quantisation.layers import Layer, Use
from onnxport._optimise.quantisation.nodes import Inserter
from onnxport._optimise.quantisation.rounding import Rounded

_ORT_DOMAIN = "com.microsoft"
# MatMulNBits may then round its input to 8 bits, block by block. ONNX Runtime gives the standard form this too.
_INTEGER_ACCURACY = 4
# The two weights that each byte holds.
_NIBBLES = np.stack([np.arange(256) % 16, np.arange(256) // 16], 1).astype(np.float32) - 8
_NIBBLES_NAME = "onnxport/nibbles"

QuantisedInputs = MutableMapping[Hashable, Sequence[ir.Value]]


class _Stored(NamedTuple):
    codes: ir.Value
    scales: ir.Value


class LayerWriter:
    """All uses of the layer share one copy of its numbers."""

    def __init__(self, model: ir.Model, layer: Layer, form: Form, rounded: Rounded, can: Abilities) -> None:
        self.model, self.layer, self.form, self.rounded, self.can = model, layer, form, rounded, can
        self.block = form.grid.block or layer.width
        self.blocks = rounded.scales.shape[1]

    def write(self, factors: Array | None, inputs: QuantisedInputs) -> None:
        """`factors` divide a product's input. `inputs` lets the layers that read one value round it once."""
        for use in self.layer.uses:
            op, dtype = Inserter(self.model, use.node), operand(use.node, use.place).dtype
            if use.role == "table":
                result = self._looked_up(op, operand(use.node, 1))
                take_over(use.node.outputs[0], op.cast(result, DataType.FLOAT, dtype))
            elif self.form.arithmetic == "float":
                set_input(use.node, use.place, op.cast(self._whole(op, use), DataType.FLOAT, dtype))
            else:
                is_dynamic = self.form.arithmetic == "dynamic"
                product = self._in_integers(op, use, factors, inputs) if is_dynamic else self._by_blocks(op, use)
                take_over(use.node.outputs[0], _rest_of_gemm(op, op.cast(product, DataType.FLOAT, dtype), dtype))

    def _constant(self, part: str, data: Array | ir.TensorProtocol) -> ir.Value:
        return new_constant(self.model, f"{self.layer.weight.name}/{part}", data)

    @functools.cached_property
    def _by_rows(self) -> _Stored:
        """By row, block and byte, which is how MatMulNBits takes them."""
        codes = np.pad(self.rounded.codes, ((0, 0), (0, -self.layer.width % self.block)))
        codes = codes.reshape(self.layer.rows, self.blocks, self.block)
        if self.form.grid.is_4_bit:
            codes = _packed(codes + np.int8(8))
        elif self.form.arithmetic == "blocks":
            codes = codes.view(np.uint8) ^ np.uint8(128)
        return _Stored(self._constant("codes", codes), self._constant("scales", self.rounded.scales))

    @functools.cached_property
    def _by_columns(self) -> _Stored:
        """As the right side of a MatMul."""
        codes, scales = np.ascontiguousarray(self.rounded.codes.T), np.ascontiguousarray(self.rounded.scales.T)
        tensor: ir.TensorProtocol = ir.Tensor(codes)
        if self.form.grid.is_4_bit:
            packed = _packed(np.pad(codes.reshape(-1), (0, codes.size % 2)))
            tensor = ir.PackedTensor(packed, DataType.INT4, shape=codes.shape)
        scales = scales if self.form.grid.block else scales[0]
        return _Stored(self._constant("codes", tensor), self._constant("scales", scales))

    def _by_blocks(self, op: Inserter, use: Use) -> ir.Value:
        x = op.cast(use.data, use.data.dtype, DataType.FLOAT)
        if not self.can.has_own_op:
            return op("MatMul", x, op("DequantizeLinear", *self._by_columns, axis=0, block_size=self.block))
        sizes = {"K": self.layer.width, "N": self.layer.rows, "bits": 4 if self.form.grid.is_4_bit else 8}
        product = op("MatMulNBits", x, *self._by_rows, block_size=self.block, accuracy_level=_INTEGER_ACCURACY, **sizes)
        _producer(product).domain = _ORT_DOMAIN
        self.model.opset_imports.setdefault(_ORT_DOMAIN, 1)
        # ONNX cannot infer these for an op of another domain.
        product.dtype, product.shape = DataType.FLOAT, use.node.outputs[0].shape
        return product

    def _in_integers(self, op: Inserter, use: Use, factors: Array | None, inputs: QuantisedInputs) -> ir.Value:
        key = use.node.graph, use.data, id(factors)
        if key not in inputs:
            x = op.cast(use.data, use.data.dtype, DataType.FLOAT)
            if factors is not None:
                x = op("Mul", x, op.constant("smoothing", 1 / factors))
            quantiser = _producer(op("DynamicQuantizeLinear", x))
            quantiser.resize_outputs(3)
            inputs[key] = quantiser.outputs
        x, scale, zero = inputs[key]
        sums = op("Cast", op("MatMulInteger", x, self._by_columns.codes, zero), to=int(DataType.FLOAT))
        return op("Mul", sums, op("Mul", scale, self._by_columns.scales))

    def _looked_up(self, op: Inserter, indices: ir.Value) -> ir.Value:
        assert indices.shape is not None
        arithmetic = self.form.arithmetic
        is_by_columns = arithmetic == "dynamic" or (arithmetic == "blocks" and not self.can.has_own_op)
        if is_by_columns and not self.layer.width % self.block:
            # The head's numbers, turned into a table by nodes that a runtime computes once, as it loads the file.
            codes, scales = self._by_columns
            codes = op("Transpose", op.cast(codes, codes.dtype, DataType.INT8), perm=[1, 0])
            codes = op.reshape(codes, [self.layer.rows, self.blocks, self.block])
            scales = op("Transpose", op.reshape(scales, [self.blocks, self.layer.rows]), perm=[1, 0])
            dtype = DataType.INT8
        else:
            codes, scales = self._by_rows
            dtype = codes.dtype or DataType.INT8
        return self._restored(
            op, op("Gather", codes, indices), op("Gather", scales, indices), dtype, len(indices.shape)
        )

    def _whole(self, op: Inserter, use: Use) -> ir.Value:
        """The weight as the node took it. Runtimes compute it once, so the layer is as fast as it was."""
        codes, scales = self._by_rows
        matrix = self._restored(op, codes, scales, codes.dtype or DataType.INT8, 1)
        if use.role == "product":
            is_by_rows = use.node.attributes.get_int("transB", 0)
            return matrix if is_by_rows else op("Transpose", matrix, perm=[1, 0])
        shape = operand(use.node, use.place).shape
        assert shape is not None
        return op.reshape(matrix, shape.numpy())

    def _restored(self, op: Inserter, codes: ir.Value, scales: ir.Value, dtype: DataType, rank: int) -> ir.Value:
        """Float rows, from rows of blocks behind `rank` other axes."""
        kept = [0] * rank
        if dtype == DataType.UINT8 and self.form.grid.is_4_bit:
            nibbles = self.model.graph.initializers.get(_NIBBLES_NAME) or new_constant(
                self.model, _NIBBLES_NAME, _NIBBLES
            )
            pairs = op("Gather", nibbles, op("Cast", codes, to=int(DataType.INT32)))
            steps = op.reshape(pairs, [*kept, self.blocks, self.block])
        else:
            steps = op("Cast", codes, to=int(DataType.FLOAT))
            steps = op("Sub", steps, op.constant("zero", 128, np.float32)) if dtype == DataType.UINT8 else steps
        values = op("Mul", steps, op.reshape(scales, [*kept, self.blocks, 1]))
        rows = op.reshape(values, [*kept, self.blocks * self.block])
        if not self.layer.width % self.block:
            return rows
        ends = (op.constant("slice", [each], np.int64) for each in (0, self.layer.width, rank))
        return op("Slice", rows, *ends)


def _rest_of_gemm(op: Inserter, product: ir.Value, dtype: DataType | None) -> ir.Value:
    def times(value: ir.Value, name: str) -> ir.Value:
        factor = op.node.attributes.get_float(name, 1.0)
        return value if factor == 1 else op("Mul", value, op.constant(name, factor, dtype and dtype.numpy()))

    product, bias = times(product, "alpha"), optional(op.node, 2)
    return product if bias is None else op("Add", product, times(bias, "beta"))


def _packed(codes: Array) -> Array:
    """Two 4-bit numbers of the last axis in each byte, the first in its low half."""
    nibbles = codes.view(np.uint8) & np.uint8(15)
    packed: Array = nibbles[..., 0::2] | (nibbles[..., 1::2] << np.uint8(4))
    return packed


def _producer(value: ir.Value) -> ir.Node:
    node = value.producer()
    assert node is not None
    return node
