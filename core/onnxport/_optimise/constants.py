"""Computes ahead what depends only on constants and fixed sizes. Large results wait until they are written."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from onnxport._model.arrays import Array
from onnxport._model.errors import InputError
from onnxport._model.graphs import bodies
from onnxport._optimise.editing import (
    SMALL_BYTES,
    forward,
    is_used,
    new_constant,
    op_set,
    operand,
    small_array,
    standard_nodes,
)
from onnxport._optimise.evaluation import RANDOM, Evaluator, evaluator, runs_in_numpy
from onnxport._translate.building import schemas
from onnxport._translate.building.inference import Inference

# How many bytes one fold may add to the file if it reads no weight, if it reads one, and how many all may add.
_GROWTH, _GROWTH_OF_WEIGHTS, _TOTAL_GROWTH = 2**20, 2**16, 2**25
_LAZY_FROM_BYTES = 2**16
# A lazy tensor is computed anew for each reader, by recursion, so a longer recipe is computed at once.
_LONGEST_RECIPE = 64
# Runtimes need DequantizeLinear of a weight to choose integer kernels.
_KEPT = RANDOM | {"DequantizeLinear"}
_SELECTIONS = op_set("Gather Slice Split")
# No data makes these fail, so ONNX Runtime may compute them as late as when the file is written.
_INFALLIBLE = op_set(
    "Abs Clip Exp Log Max Min Pad Pow QuantizeLinear ReduceL2 ReduceMax ReduceMean ReduceMin ReduceSum",
    "ReduceSumSquare Relu Round Sigmoid Sign Softplus Tanh Trilu MatMul",
)
_SIZED_BY_DATA = op_set("Compress NonZero Unique")
_ON_SIZES = op_set("Cast Concat Gather Identity Reshape Slice Squeeze Unsqueeze")


def fold_constants(model: ir.Model) -> None:
    folder = _Folder(model)
    for node in standard_nodes(model.graph):
        if node.op_type == "Constant":
            if (tensor := ir.convenience.get_const_tensor(node.outputs[0])) is not None:
                folder.replace(node, [tensor])
        elif node.op_type in ("Shape", "Size"):
            folder.fold_sizes(node)
        elif node.inputs and all(value is None or value.const_value is not None for value in node.inputs):
            folder.fold(node)
        else:
            folder.fold_sizes(node)


def _fixed_shape(value: ir.Value) -> Sequence[int] | None:
    return value.shape.numpy() if value.shape is not None and value.shape.is_static() else None


def _is_numeric(value: ir.Value) -> bool:
    return isinstance(value.type, ir.TensorType) and value.dtype != DataType.STRING


def _bytes(value: ir.Value, shape: Sequence[int] | None = None) -> float:
    shape = _fixed_shape(value) if shape is None else shape
    return math.inf if shape is None or value.dtype is None else math.prod(shape) * value.dtype.itemsize


class _Folder:
    def __init__(self, model: ir.Model) -> None:
        self.model, self.opset = model, model.opset_imports[""]
        self.infer = Inference()
        self.growth = 0.0
        self.tables: set[ir.Value] = set()
        """Results that owe nothing to a weight, such as masks and anchors."""
        self.divided: dict[ir.Value, bool] = {}
        self.recipe_lengths: dict[ir.Value, int] = {}
        self.sizes: dict[ir.Value, Array] = {}
        """Parts of shapes, with -1 for each size that only the run knows."""

    def replace(self, node: ir.Node, results: Sequence[ir.TensorProtocol | Array]) -> list[ir.Value]:
        constants = []
        for output, result in zip(node.outputs, results, strict=True):
            if is_used(output):
                name = f"{output.name}/constant" if output.is_graph_output() else output.name
                constants.append(new_constant(self.model, name, result))
                forward(output, constants[-1])
        return constants

    def fold_sizes(self, node: ir.Node) -> None:
        if node.op_type in ("Shape", "Size") and (shape := operand(node).shape) is not None:
            sizes = np.array([dim if isinstance(dim, int) else -1 for dim in shape], np.int64)
            sizes = sizes[node.attributes.get_int("start") : node.attributes.get_int("end")]
            if node.op_type == "Size":
                sizes = np.array(sizes.prod() if (sizes >= 0).all() else -1, np.int64)
        elif self.sizes and node.op_type in _ON_SIZES and node.outputs[0].dtype == DataType.INT64:
            count = len(node.inputs) if node.op_type == "Concat" else 1
            arrays = [self.sizes.get(value, small_array(value)) if value else None for value in node.inputs[:count]]
            arrays += map(small_array, node.inputs[count:])
            if any(array is None for array in arrays):
                return
            if (results := _attempt(evaluator(node, self.opset, []), arrays)) is None:
                return
            (sizes,) = results
        else:
            return
        if (sizes >= 0).all():
            self.replace(node, [sizes])
        else:
            self.sizes[node.outputs[0]] = sizes

    def fold(self, node: ir.Node) -> None:
        if (
            node.op_type in _KEPT
            or bodies(node)
            or not all(map(_is_numeric, filter(None, [*node.inputs, *node.outputs])))
        ):
            return
        if node.op_type == "Identity":
            forward(node.outputs[0], operand(node))
            return
        inputs = list(dict.fromkeys(filter(None, node.inputs)))
        large = [value for value in inputs if _bytes(value) > SMALL_BYTES]
        weights = [value for value in large if value not in self.tables]
        if node.op_type == "Cast" and weights and operand(node).dtype == DataType.BFLOAT16:
            return  # The file keeps the dtype of the model's weights, although the runtime computes in a wider one.
        shapes = self.output_shapes(node)
        size = sum(map(_bytes, node.outputs, shapes))
        if node.op_type in _SIZED_BY_DATA and not large:
            size = 0
        freed = [value for value in large if self.is_freed(value)]
        growth = size - sum(map(_bytes, freed))
        shared = [value for value in weights if value not in freed]
        if shared and size > max(SMALL_BYTES, min(map(_bytes, shared)) / 4):
            return  # It would store a tied weight a second time.
        allowed = _GROWTH_OF_WEIGHTS if weights else _GROWTH
        if growth > max(SMALL_BYTES, min(allowed, _TOTAL_GROWTH - self.growth)):
            return

        compute = evaluator(node, self.opset, shapes)
        tensors = [None if value is None else value.const_value for value in node.inputs]
        length = 1 + sum(self.recipe_lengths.get(value, 0) for value in node.inputs if value)
        lazy = size > _LAZY_FROM_BYTES and bool(weights) and length <= _LONGEST_RECIPE
        results: Sequence[ir.TensorProtocol | Array] | None
        if not lazy:
            results = _attempt(compute, _arrays(tensors))
        elif _cannot_fail(node):
            results = [
                ir.LazyTensor(functools.partial(_compute_one, compute, tensors, index), output.dtype, ir.Shape(shape))
                for index, (output, shape) in enumerate(zip(node.outputs, shapes, strict=True))
                if output.dtype is not None and shape is not None
            ]
        else:
            return
        if results is None:
            return
        constants = self.replace(node, results)
        self.growth += max(growth, -self.growth)
        self.recipe_lengths.update(dict.fromkeys(constants if lazy else (), length))
        self.tables.update(() if weights else constants)
        for value in large:
            if not is_used(value) and value.graph is not None and value.name is not None:
                del value.graph.initializers[value.name]
                value.const_value = None

    def output_shapes(self, node: ir.Node) -> list[Sequence[int] | None]:
        shapes = [_fixed_shape(value) for value in node.outputs]
        signature = schemas.signature(node.op_type, self.opset)
        if None not in shapes or signature is None:
            return shapes
        try:  # Inputs that have since become constants may now tell.
            inferred = self.infer(signature, node.inputs, list(node.attributes.values()), len(shapes))  # type: ignore[arg-type]
        except InputError:
            return shapes
        found = [None if dims is None else ir.Shape(dims) for _, dims in inferred]
        return [shape.numpy() if shape is not None and shape.is_static() else None for shape in found]

    def is_freed(self, value: ir.Value) -> bool:
        """Whether `value` leaves the file: one node reads it, or its readers only divide it among them."""
        if self.divided.get(value):
            return True
        users = value.consumers()
        if len(users) == 1:
            return True
        if value not in self.divided:
            self.divided[value] = all(
                user.op_type in _SELECTIONS
                and all(each is None or each.const_value is not None for each in user.inputs)
                for user in users
            ) and sum(_bytes(part) for user in users for part in user.outputs) <= _bytes(value)
        return self.divided[value]


def _cannot_fail(node: ir.Node) -> bool:
    x = operand(node)
    if node.op_type == "Gather":
        indices, size = operand(node, 1).const_value, (_fixed_shape(x) or ())[node.attributes.get_int("axis", 0)]
        return indices is not None and bool(((indices.numpy() >= -size) & (indices.numpy() < size)).all())
    if node.op_type == "Div":
        return x.dtype is not None and x.dtype.is_floating_point()
    plain = (
        x.dtype in (DataType.FLOAT, DataType.DOUBLE) and node.attributes.get_string("mode", "constant") == "constant"
    )
    return runs_in_numpy(node) or (node.op_type in _INFALLIBLE and plain)


def _arrays(tensors: Sequence[ir.TensorProtocol | None]) -> list[Array | None]:
    return [None if tensor is None else tensor.numpy() for tensor in tensors]


def _compute_one(compute: Evaluator, tensors: Sequence[ir.TensorProtocol | None], index: int) -> ir.TensorProtocol:
    return ir.Tensor(compute(_arrays(tensors))[index])


def _attempt(compute: Evaluator, arrays: Sequence[Array | None]) -> list[Array] | None:
    try:
        return compute(arrays)
    except MemoryError:
        raise
    except Exception:
        return None  # The node stays: it may sit in a branch that never runs.
