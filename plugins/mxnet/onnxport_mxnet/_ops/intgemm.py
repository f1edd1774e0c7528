"""MXNet 2's int8 matrix products, which translation models use.

A prepared weight is laid out for the processor that prepared it. Here it keeps its plain layout, which is sound as
long as it is prepared inside the graph and only these ops read it.
"""

from __future__ import annotations

from typing import Literal

from onnx_ir import DataType

from onnxport import Builder, InputError, UnsupportedError, Value, translates
from onnxport_mxnet._ops._levels import ONE, from_levels, from_weight_levels, known, note_rounding, to_levels
from onnxport_mxnet._ops.dense import fully_connected

_PREPARERS = ("intgemm_prepare_weight", "intgemm_take_weight")
_WEIGHT_POSITIONS = {"intgemm_fully_connected": 1, "intgemm_take_weight": 0}


def _require_prepared_here(op: Builder, position: int) -> None:
    weight = op.source.inputs[position]
    producer = None if weight is None else weight.producer()
    if producer is None or not producer.op_type.endswith(_PREPARERS):
        raise UnsupportedError(
            "its weight is laid out for an unknown processor; apply intgemm_prepare_weight inside the graph instead"
        )


def _require_read_as_weight(op: Builder) -> None:
    weight = op.source.outputs[0]
    readers = [(use.node.op_type.split("_", 2)[-1], use.idx) for use in weight.uses()]
    if weight.is_graph_output() or any(_WEIGHT_POSITIONS.get(name) != position for name, position in readers):
        raise UnsupportedError("its result is laid out for one processor, so only intgemm's own ops may read it")


@translates("_contrib_intgemm_maxabsolute", "_npx_intgemm_maxabsolute")
def largest_magnitude(op: Builder, x: Value) -> Value:
    return op.full([1], 0, x.dtype) if 0 in x.dims else op.reshape(op.ReduceMax(op.Abs(x)), [1])


@translates("_contrib_intgemm_prepare_data", "_npx_intgemm_prepare_data")
def prepare_data(op: Builder, x: Value, largest: Value) -> Value:
    return to_levels(op, op.Max(x * (127 / op.reshape(largest, [])), -127), DataType.INT8)


@translates("_contrib_intgemm_prepare_weight", "_npx_intgemm_prepare_weight")
def prepare_weight(
    op: Builder, weight: Value, largest: Value | None = None, *, already_quantized: bool = False
) -> Value:
    _require_read_as_weight(op)
    return weight if already_quantized or largest is None else prepare_data(op, weight, largest)


@translates("_contrib_intgemm_take_weight", "_npx_intgemm_take_weight")
def take_weight(op: Builder, weight: Value, indices: Value) -> Value:
    _require_prepared_here(op, 0)
    _require_read_as_weight(op)
    return op.Gather(weight, indices, axis=0)


@translates("_contrib_intgemm_fully_connected", "_npx_intgemm_fully_connected")
def integer_fully_connected(
    op: Builder,
    x: Value,
    weight: Value,
    *others: Value,
    num_hidden: int,
    no_bias: bool = False,
    flatten: bool = True,
    out_type: Literal["float32", "int32"] = "float32",
) -> Value:
    _require_prepared_here(op, 1)
    if len(others) != (expected := (out_type == "float32") + (not no_bias)):
        raise InputError(f"it needs {expected + 2} inputs, but has {len(others) + 2}")
    note_rounding(op)
    largest = largest_magnitude(op, x) if x.dtype == DataType.FLOAT else None
    levels = x if largest is None else prepare_data(op, x, largest)
    factors = from_levels(op, levels), from_weight_levels(op, known(weight), ONE)
    result = fully_connected(op, *factors, num_hidden=num_hidden, flatten=flatten)
    if out_type == "int32":
        result = to_levels(op, result, DataType.INT32)
    else:
        scaling = op.reshape(others[0], [1])
        result *= scaling if largest is None else scaling / (127 / largest)
    return result if no_bias else result + others[-1]
