"""OpenCV 4 holds every tensor in float32, and skips casts. This makes the file say so, and mean the same."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir
from onnx_ir import DataType

from onnxport import Builder, Value, functions, passes
from onnxport_opencv._kinds import ELEMENTWISE
from onnxport_opencv._rules import again

_OF_ALL_INPUTS = ELEMENTWISE | {"Concat", "Gemm", "MatMul"}
_MAY_OVERFLOW = frozenset({"Add", "Cast", "CumSum", "Mul", "Neg", "Pow", "ReduceProd", "ReduceSum", "Sub"})
_GIVE_WHOLE_NUMBERS = ("Ceil", "Floor", "Round", "Sign")


def compute_in_floats(model: ir.Model) -> None:
    """Afterwards no cast changes a value."""
    for node in [node for node in model.graph if not node.domain]:
        if node.op_type == "Cast":
            passes.replace_node(model, node, lambda op, x, node=node: _cast(op, node, x))
        elif node.op_type != "Identity" and any(_dtype(node, index) != DataType.FLOAT for index in _data_inputs(node)):
            passes.replace_node(model, node, lambda op, *inputs, node=node: _in_floats(op, node, inputs))
    passes.apply_rules(model, {"Cast": [_skip_cast]})
    passes.fold_constants(model)
    passes.apply_rules(model, {"Where": [_without_constant_condition]})


def _dtype(node: ir.Node, index: int) -> DataType | None:
    return passes.operand(node, index).dtype


def _data_inputs(node: ir.Node) -> list[int]:
    if node.op_type == "Where":
        return [1, 2]
    places = (
        range(len(node.inputs)) if node.op_type in _OF_ALL_INPUTS | {"Clip"} else [0, 2][: 1 + (node.op_type == "Pad")]
    )
    return [index for index in places if passes.optional(node, index) is not None]


def _in_floats(op: Builder, node: ir.Node, inputs: Sequence[Value | None]) -> Value | None:
    dtype, data = node.outputs[0].dtype, _data_inputs(node)
    if dtype is None or len(node.outputs) > 1 or "Quantize" in node.op_type:
        return None
    floats = [op.cast(x, DataType.FLOAT) if x is not None and index in data else x for index, x in enumerate(inputs)]
    result = again(op, node, floats)
    if dtype.is_integer() and node.op_type in ("Div", "Pow", "ReduceMean"):
        result = functions.trunc(op, result)
    return op.cast(_wrapped(op, result, dtype) if node.op_type in _MAY_OVERFLOW else result, dtype)


def _cast(op: Builder, node: ir.Node, x: Value) -> Value | None:
    dtype = DataType(node.attributes["to"].as_int())
    if dtype.is_floating_point() or x.dtype == DataType.BOOL:
        return None
    value = op.cast(x, DataType.FLOAT)
    if dtype == DataType.BOOL:
        return op.cast(op.Abs(value) <= 0, DataType.FLOAT) < 0.5  # NaN is true.
    if x.dtype.is_floating_point() and not passes.source_of(node.inputs[0], *_GIVE_WHOLE_NUMBERS):
        value = functions.trunc(op, value)
    return op.cast(_wrapped(op, value, dtype), dtype)


def _wrapped(op: Builder, x: Value, dtype: DataType) -> Value:
    """Narrow integers wrap around."""
    if not dtype.is_integer() or dtype.bitwidth > 16:
        return x
    span = 1 << dtype.bitwidth
    return x - op.Floor((x - dtype.min) / span) * span


def _skip_cast(model: ir.Model, node: ir.Node) -> None:
    while (earlier := passes.source_of(node.inputs[0], "Cast")) and earlier.outputs[0].dtype != DataType.FLOAT16:
        passes.set_input(node, 0, passes.operand(earlier))
    if _dtype(node, 0) == node.outputs[0].dtype:
        passes.forward(node.outputs[0], passes.operand(node))


def _without_constant_condition(model: ir.Model, node: ir.Node) -> None:
    """It cannot read a constant of booleans, but computes one."""
    if (condition := passes.operand(node).const_value) is not None:
        numbers = condition.numpy().astype("float32")
        passes.replace_node(model, node, lambda op, _, a, b: op.Where(op.tensor(numbers) > 0.5, a, b))
