"""Converts float32 to float16 wherever that only rounds. The model's inputs and outputs keep their dtypes."""

from __future__ import annotations

import functools

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from onnxport._model.graphs import bodies
from onnxport._optimise.editing import new_constant, node_like, op_set, operand
from onnxport._optimise.identities import remove_identities
from onnxport._translate.building import schemas

# The ops that gain from float16. They take the model's data, never sizes or indices.
_HEAVY = op_set("Conv ConvTranspose DeformConv Einsum Gemm GRU LSTM MatMul RNN")
# These are as safe as their inputs, so they follow them. All others stay in float32.
_FOLLOWING = op_set(
    "Abs Add AveragePool Clip Concat DepthToSpace Elu Erf Expand Flatten Gather GatherElements GatherND Gelu",
    "GlobalMaxPool HardSigmoid HardSwish Identity LeakyRelu Max MaxPool Min Mish Mul Neg Pad PRelu Relu Reshape Resize",
    "Selu Sigmoid Slice SpaceToDepth Split Squeeze Sub Sum Tanh Tile Transpose Trilu Unsqueeze Where",
)
# What these make of their inputs jumps, so rounding an input can change it wholly.
_DISCRETE = op_set("Ceil Equal Floor Mod NonZero OneHot Range Round")
_LARGEST, _SMALLEST = float(np.finfo(np.float16).max), float(np.finfo(np.float16).tiny)
_TABLE_FROM_BYTES = 2**16


def _fits(tensor: ir.TensorProtocol) -> bool:
    """Whether float16 holds the constant: nothing overflows, and it does not sink below the normal numbers."""
    array = tensor.numpy()
    peak = max(array.max(initial=0), -array.min(initial=0))
    if not np.isfinite(peak):
        peak = np.abs(array[np.isfinite(array)]).max(initial=0)
    return bool(peak == 0 or _SMALLEST <= peak <= _LARGEST)


def _halved(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    return ir.Tensor(tensor.numpy().astype(np.float16))


class _Converter:
    def __init__(self, model: ir.Model) -> None:
        self.model, self.opset = model, model.opset_imports[""]
        self.halves: set[ir.Value] = set()
        self.fits = functools.cache(lambda value: _fits(value.const_value))
        self.constants: dict[ir.Value, ir.Value] = {}
        self.exact = self.must_stay_exact()

    def must_stay_exact(self) -> set[ir.Node]:
        """The nodes that compute indices, sizes, scales or positions, back to the nearest learned layer."""
        pending: list[ir.Value | None] = []
        counting: set[ir.Node] = set()
        for node in self.model.graph.all_nodes():
            if _counts(node, counting):
                counting.add(node)
            result = node.outputs[0].dtype if node.outputs else None
            if node.op_type in _DISCRETE or (node.op_type == "Cast" and result is not None and result.is_integer()):
                pending += node.inputs
            elif node.op_type in ("GridSample", "Resize", "RoiAlign", "MaxRoiPool"):
                pending += node.inputs[1:]
        exact: set[ir.Node] = set()
        while pending:
            source = value.producer() if (value := pending.pop()) and value.dtype == DataType.FLOAT else None
            if source is not None and source not in exact and not _is_learned_layer(source):
                exact.add(source)
                pending += source.inputs
        return exact | counting

    def data_inputs(self, node: ir.Node) -> list[int]:
        """The places of the inputs that share the dtype of the first output."""
        signature = schemas.signature(node.op_type, self.opset)
        if signature is None or DataType.FLOAT16 not in signature.output(0).dtypes:
            return []
        variable = signature.output(0).variable
        return [
            index for index, value in enumerate(node.inputs) if value and signature.input(index).variable == variable
        ]

    def converts(self, node: ir.Node) -> bool:
        if node.domain or node in self.exact or not (node.op_type in _HEAVY or node.op_type in _FOLLOWING):
            return False
        data = [operand(node, index) for index in self.data_inputs(node)]
        if not data or any(value.dtype != DataType.FLOAT and value not in self.halves for value in data):
            return False
        constants = [value for value in data if value.const_value is not None]
        table = data[0].const_value
        embeds = node.op_type == "Gather" and table is not None and table.nbytes >= _TABLE_FROM_BYTES
        if node.op_type in _HEAVY or embeds or (node.op_type == "Transpose" and table is not None):
            return all(map(self.fits, constants))
        # A float32 operand may be out of range, as masks and sums are, and a square overflows from 256 on.
        variables = [value for value in data if value.const_value is None]
        squares = node.op_type == "Mul" and data[0] is data[1]
        follows = bool(variables) and self.halves.issuperset(variables)
        return follows and not squares and all(map(self.fits, constants))

    def convert(self, graph: ir.Graph, outer: dict[ir.Value, ir.Value]) -> None:
        casts = dict(outer)
        for node in list(graph):
            for body in bodies(node):
                self.convert(body, casts)
            halved = self.data_inputs(node) if self.converts(node) else []
            dtypeless = node.op_type in ("Shape", "Size", "Cast") and not node.domain
            for index, value in enumerate(node.inputs):
                if value is not None and not dtypeless and (index in halved) != (value in self.halves):
                    node.replace_input_with(index, self.other_precision(value, node, casts))
            for output in node.outputs if halved else ():
                if output.dtype == DataType.FLOAT:
                    output.type = ir.TensorType(DataType.FLOAT16)
                    self.halves.add(output)
        for index, output in enumerate(graph.outputs):
            if output in self.halves and (source := output.producer()):
                if output not in casts:
                    graph.append(cast := _cast(source, output, DataType.FLOAT))
                    casts[output] = cast.outputs[0]
                graph.outputs[index] = widened = casts[output]
                widened.name, output.name = output.name, widened.name

    def other_precision(self, value: ir.Value, user: ir.Node, casts: dict[ir.Value, ir.Value]) -> ir.Value:
        if (tensor := value.const_value) is not None:
            if value not in self.constants:
                lazy = ir.LazyTensor(
                    functools.partial(_halved, tensor), DataType.FLOAT16, ir.Shape(tensor.shape.numpy())
                )
                self.constants[value] = new_constant(self.model, f"{value.name}/float16", lazy)
            return self.constants[value]
        if value not in casts:
            cast = _cast(user, value, DataType.FLOAT if value in self.halves else DataType.FLOAT16)
            user.prepend(cast)
            casts[value] = cast.outputs[0]
        return casts[value]


def _is_learned_layer(node: ir.Node) -> bool:
    return node.op_type in _HEAVY and len(node.inputs) > 1 and operand(node, 1).const_value is not None


def _counts(node: ir.Node, counting: set[ir.Node]) -> bool:
    """Whether the node's floats stem from integers alone, such as positions, which float16 holds only to 2,048."""
    if node.op_type == "Cast":
        return operand(node).dtype in (DataType.INT32, DataType.INT64)
    variables = [
        value for value in node.inputs if value and value.const_value is None and value.dtype == DataType.FLOAT
    ]
    is_layer = _is_learned_layer(node)
    return node.op_type == "Range" or (
        bool(variables) and not is_layer and all(value.producer() in counting for value in variables)
    )


def _cast(origin: ir.Node, value: ir.Value, dtype: DataType) -> ir.Node:
    return node_like(origin, "Cast", [value], {"to": int(dtype)}, dtype=dtype, shape=value.shape)


def convert_to_half_precision(model: ir.Model) -> None:
    _Converter(model).convert(model.graph, {})
    remove_identities(model)
