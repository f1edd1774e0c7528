"""Converts float32 to float16 wherever that only rounds. The model's inputs and outputs keep their dtypes."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from onnxport._model.arrays import Array
from onnxport._model.contracts import Pass
from onnxport._model.graphs import bodies, layer_of
from onnxport._optimise.editing import new_constant, node_like, op_set, operand
from onnxport._optimise.identities import remove_identities
from onnxport._optimise.switches import behind_switches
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
# Of the ops that follow their inputs, only these give larger values than they take.
_GROWING = op_set("Add Mul PRelu Sub Sum")
# Inputs that calibration did not see may give values this many times as large.
_HEADROOM = 2
_NAMES_SHOWN = 3


def _fits(tensor: ir.TensorProtocol) -> bool:
    """Whether float16 holds the constant: nothing overflows, and it does not sink below the normal numbers."""
    peak = _peak(tensor.numpy())
    return peak == 0 or _SMALLEST <= peak <= _LARGEST


def _peak(array: Array) -> float:
    peak = max(array.max(initial=0), -array.min(initial=0))
    return float(peak if np.isfinite(peak) else np.abs(array[np.isfinite(array)]).max(initial=0))


def _halved(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    return ir.Tensor(tensor.numpy().astype(np.float16))


class _Converter:
    def __init__(self, model: ir.Model, precise: Collection[str | None] = ()) -> None:
        """`precise` names the results of the nodes that stay in float32."""
        self.model, self.opset = model, model.opset_imports[""]
        self.halves: set[ir.Value] = set()
        self.fits = functools.cache(lambda value: _fits(value.const_value))
        self.constants: dict[ir.Value, ir.Value] = {}
        self.exact = self.must_stay_exact() | {node for node in model.graph if _result(node) in precise}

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


def _result(node: ir.Node) -> str | None:
    return next((value.name for value in node.outputs if value.name), None)


def convert_to_half_precision(model: ir.Model, precise: Collection[str | None] = ()) -> None:
    _Converter(model, precise).convert(model.graph, {})
    remove_identities(model)


FLOAT16_PASS = Pass("float16", convert_to_half_precision, order=800, lossy=True)


class Halver:
    """Watches a model's values, and then converts it but for the layers whose values float16 cannot hold.

    ONNX Runtime's CPU kernels often compute in float32 between casts, so running the result would not show those.
    """

    def __init__(self, model: ir.Model, *, is_used: bool) -> None:
        self._model, converter = model, _Converter(model)
        nodes = list(model.graph) if is_used else []
        self.layers = [(node, _weights(node)) for node in nodes if converter.converts(node)]
        """Those that turn to float16 of their own accord, with the number of their weights."""
        growing = [node for node in nodes if node.op_type in _GROWING]
        self._values = {node: _floats_of(node) for node in (*(node for node, _ in self.layers), *growing)}
        self._peaks = {name: 0.0 for names in self._values.values() for name in names}
        self.watched = list(self._peaks)

    def observe(self, values: Mapping[str, Array]) -> None:
        for name, peak in self._peaks.items():
            self._peaks[name] = max(peak, _peak(values[name]))

    def overflows(self, node: ir.Node) -> bool:
        return any(self._peaks[name] * _HEADROOM > _LARGEST for name in self._values[node])

    def convert(self, model: ir.Model, kept: Collection[int]) -> list[str]:
        """`model` is a copy, and `kept` are further layers to leave in float32."""
        overflowing = [node for node in self._values if self.overflows(node)]
        precise = [*overflowing, *(self.layers[index][0] for index in kept)]
        convert_to_half_precision(model, {_result(node) for node in precise})
        names = list(dict.fromkeys(f"'{layer_of(node)}'" for node, _ in self.layers if node in overflowing))
        listed = ", ".join(names[:_NAMES_SHOWN]) + f" and {len(names) - _NAMES_SHOWN} more" * (
            len(names) > _NAMES_SHOWN
        )
        return [f"kept in float32, since their values overflow float16 or come close: {listed}"] * bool(names)

    def with_switches(self, groups: Sequence[Sequence[int]]) -> ir.Model:
        """The float32 model, in which the inputs of a group's layers are rounded when its switch is set."""
        model = self._model.clone()
        by_result = {_result(node): node for node in model.graph}
        nodes = [[by_result[_result(self.layers[index][0])] for index in group] for group in groups]
        for copy in behind_switches(model, nodes).values():
            for index, value in enumerate(copy.inputs):
                if value is not None and value.dtype == DataType.FLOAT:
                    narrow = _cast(copy, value, DataType.FLOAT16)
                    wide = _cast(copy, narrow.outputs[0], DataType.FLOAT)
                    copy.prepend([narrow, wide])
                    copy.replace_input_with(index, wide.outputs[0])
        return model


def _weights(node: ir.Node) -> int:
    return max(1, sum(value.const_value.size for value in node.inputs if value and value.const_value is not None))


def _floats_of(node: ir.Node) -> list[str]:
    values = (value for value in (*node.inputs, *node.outputs) if value and value.const_value is None)
    return [value.name for value in values if value.name and value.dtype == DataType.FLOAT]
