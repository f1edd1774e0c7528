"""Computes one node on constants: in numpy where that is exact and quick, else in ONNX Runtime."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir import DataType

from onnxport._model.arrays import Array
from onnxport._optimise.editing import attributes_of, op_set

RANDOM = op_set("Bernoulli Dropout Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike")
Evaluator = Callable[[Sequence[Array | None]], list[Array]]

_FATAL_ONLY = 4


def _reshape(x: Array, shape: Array, allowzero: int = 0) -> Array:
    return x.reshape([x.shape[axis] if size == 0 and not allowzero else size for axis, size in enumerate(shape)])


def _slice(x: Array, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None) -> Array:
    index = [slice(None)] * x.ndim
    for place, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        axis, step = place if axes is None else int(axes[place]), 1 if steps is None else int(steps[place])
        # Going backward, ONNX clamps the start to the first element, and ONNX Runtime reads these ends as "all".
        unbounded = end in (2**31 - 1, 2**63 - 1)
        index[axis] = slice(max(start, -x.shape[axis]), None if unbounded else end, step)
    return x[tuple(index)]


def _axes(axes: Any) -> tuple[int, ...] | None:
    return None if axes is None else tuple(np.ravel(axes).tolist())


def _divide(a: Array, b: Array) -> Array:
    if a.dtype.kind not in "iu":
        return np.divide(a, b)
    if not b.all():
        raise ZeroDivisionError
    return np.asarray((a - np.fmod(a, b)) // b)


def _range(start: Array, limit: Array, step: Array) -> Array:
    return np.arange(start.item(), limit.item(), step.item()).astype(start.dtype)


def _constant_of_shape(shape: Array, value: ir.TensorProtocol | None = None) -> Array:
    return np.broadcast_to(np.float32(0) if value is None else value.numpy().reshape(()), shape.tolist())


_IN_NUMPY: dict[str, Callable[..., Array]] = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Cast": lambda x, to, **_: x.astype(DataType(to).numpy()),
    "Ceil": np.ceil,
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "ConstantOfShape": _constant_of_shape,
    "Div": _divide,
    "Equal": np.equal,
    "Expand": lambda x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape.tolist()))),
    "Flatten": lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])),
    "Floor": np.floor,
    "Gather": lambda x, indices, axis=0: np.take(x, indices, axis),
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Identity": lambda x: x,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Reciprocal": np.reciprocal,
    "Reshape": _reshape,
    "Slice": _slice,
    "Sqrt": np.sqrt,
    "Squeeze": lambda x, axes=None: np.squeeze(x, _axes(axes) or None),
    "Sub": np.subtract,
    "Tile": np.tile,
    "Transpose": lambda x, perm=None: np.transpose(x, perm),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, _axes(axes) or ()),
    "Where": np.where,
}
# On floats, numpy differs from the runtime in rounding or in the sign of zero.
_FOR_INTEGERS: dict[str, Callable[..., Array]] = {
    "Max": lambda *values: functools.reduce(np.maximum, values),
    "Min": lambda *values: functools.reduce(np.minimum, values),
    "Range": _range,
}


def runs_in_numpy(node: ir.Node) -> bool:
    if node.op_type == "Cast":  # The 8-bit floats and smaller types saturate by rules of their own.
        target = DataType(node.attributes["to"].as_int())
        return target.bitwidth >= (16 if target.is_floating_point() else 8)
    if node.op_type in _FOR_INTEGERS:
        return node.outputs[0].dtype in (DataType.INT32, DataType.INT64)
    return node.op_type in _IN_NUMPY or node.op_type == "Split"


def evaluator(node: ir.Node, opset: int, shapes: Sequence[Sequence[int] | None]) -> Evaluator:
    """The node as a function of arrays, which still works after the node is gone. `shapes` are its outputs'."""
    op_type, attributes = node.op_type, attributes_of(node)
    if op_type == "Split":
        axis = attributes.get("axis", 0)
        cuts = np.cumsum([(shape or ())[axis] for shape in shapes[:-1]], dtype=np.int64)
        return lambda arrays: np.split(np.asarray(arrays[0]), cuts, axis)
    if not runs_in_numpy(node):
        return _in_runtime(node, opset)
    function = _IN_NUMPY.get(op_type) or _FOR_INTEGERS[op_type]

    def compute(arrays: Sequence[Array | None]) -> list[Array]:
        with np.errstate(all="ignore"):
            return [np.asarray(function(*arrays, **attributes))]

    return compute


def _in_runtime(node: ir.Node, opset: int) -> Evaluator:
    names = ["" if value is None else f"input{index}" for index, value in enumerate(node.inputs)]
    results = [f"output{index}" for index in range(len(node.outputs))]
    attributes = map(ir.serde.serialize_attribute, node.attributes.values())
    graph = onnx.GraphProto(
        node=[onnx.NodeProto(op_type=node.op_type, input=names, output=results, attribute=attributes)],
        input=[
            ir.serde.serialize_value(value, name=name) for value, name in zip(node.inputs, names, strict=True) if value
        ],
        output=map(onnx.helper.make_empty_tensor_value_info, results),
    )
    model = onnx.helper.make_model_gen_version(graph, opset_imports=[onnx.helper.make_opsetid("", opset)])
    serialised = model.SerializeToString()

    def compute(arrays: Sequence[Array | None]) -> list[Array]:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level, options.enable_cpu_mem_arena = 1, _FATAL_ONLY, False
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = onnxruntime.InferenceSession(serialised, options, providers=["CPUExecutionProvider"])
        feeds = {name: np.asarray(array, order="C") for name, array in zip(names, arrays, strict=True) if name}
        return list(session.run(None, feeds))

    return compute
