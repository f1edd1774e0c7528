"""Moves BatchNormalization, and other scaling and shifting by channel, into the weights of the layer before."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from onnxport._model.arrays import Array
from onnxport._optimise.editing import (
    SMALL_BYTES,
    is_used,
    new_constant,
    only_user,
    operand,
    optional,
    record_merge,
    set_input,
    standard_nodes,
    take_over,
)

_LAYERS = ("BatchNormalization", "Conv", "ConvTranspose", "Gemm")
# Narrower floats would round the weights a second time, which shows in the results.
_PRECISE = (DataType.FLOAT, DataType.DOUBLE)
# Beyond this, a scaled weight or bias might overflow where the original did not.
_LARGEST = 1e12

Affine = tuple[Array, Array]
"""A factor, then an offset, for each channel."""


def fuse_channel_scaling(model: ir.Model) -> None:
    with np.errstate(all="ignore"):
        for node in standard_nodes(model.graph):
            if node.op_type in _LAYERS and node.outputs[0].dtype in _PRECISE and _is_inference(node):
                _fuse(model, node)


def _is_inference(node: ir.Node) -> bool:
    return not node.attributes.get_int("training_mode", 0) and not any(map(is_used, node.outputs[1:]))


def _per_channel(value: ir.Value | None, channels: int, rank: int) -> Array | None:
    """A constant that varies only along axis 1 of a tensor of this rank, in float64."""
    if value is None or value.const_value is None:
        return None
    shape = value.const_value.shape.numpy()
    padded = [*[1] * (rank - len(shape)), *shape]
    if len(padded) > rank or padded[1] not in (1, channels) or any(size != 1 for size in (padded[0], *padded[2:])):
        return None
    return value.const_value.numpy().astype(np.float64).ravel()


def _as_affine(node: ir.Node, x: ir.Value, channels: int, rank: int) -> Affine | None:
    if node.op_type == "BatchNormalization" and node.inputs[0] is x and _is_inference(node):
        scale, bias, mean, variance = (_per_channel(value, channels, 2) for value in node.inputs[1:])
        if scale is None or bias is None or mean is None or variance is None:
            return None
        factor = scale / np.sqrt(variance + node.attributes.get_float("epsilon", 1e-5))
        return factor, bias - mean * factor
    if node.op_type not in ("Add", "Mul", "Sub", "Div"):
        return None
    first = node.inputs[0] is x
    other = _per_channel(node.inputs[int(first)], channels, rank)
    if other is None or (node.op_type == "Div" and not first):
        return None
    one, zero = np.ones(1), np.zeros(1)
    difference = (one, -other) if first else (-one, other)
    return {"Add": (one, other), "Sub": difference, "Mul": (other, zero), "Div": (1 / other, zero)}[node.op_type]


def _fuse(model: ir.Model, node: ir.Node) -> None:
    weight, result = operand(node, 1), node.outputs[0]
    tensor, user = weight.const_value, only_user(result)
    if tensor is None or user is None or result.shape is None or len(result.shape) < 2 or weight.dtype not in _PRECISE:
        return
    channels, rank, given = result.shape[1], len(result.shape), optional(node, 2)
    if not isinstance(channels, int):
        return
    bias = np.zeros(1) if given is None else _per_channel(given, channels, 2)
    if bias is None:
        return
    factor, bias = np.ones(channels), np.zeros(channels) + bias * node.attributes.get_float("beta", 1.0)
    tied, fused = only_user(weight) is not node and tensor.nbytes > SMALL_BYTES, []
    while user is not None and user.graph is node.graph and not user.domain:
        step = _as_affine(user, result, channels, rank)
        if step is None or (tied and (step[0] != 1).any()):
            break
        combined = factor * step[0], bias * step[0] + step[1]
        if not all(np.abs(part).max(initial=0) <= _LARGEST for part in combined):
            break
        (factor, bias), result = combined, user.outputs[0]
        fused.append(user)
        user = only_user(result)
    if not fused:
        return
    dtype = tensor.dtype.numpy()
    if (factor != 1).any():
        scaled = _scaled(node, tensor, factor.astype(dtype))
        set_input(node, 1, new_constant(model, f"{node.name}/weight", scaled))
    if given is not None or bias.any():
        set_input(node, 2, new_constant(model, f"{node.name}/bias", bias.astype(dtype)))
        node.attributes.pop("beta", None)
    for each in fused:
        record_merge(node, each)
    take_over(result, node.outputs[0])


def _scaled(node: ir.Node, weight: ir.TensorProtocol, factor: Array) -> ir.TensorProtocol:
    shape = weight.shape.numpy()
    grouped, aligned = shape, [-1, *[1] * (len(shape) - 1)]
    if node.op_type == "ConvTranspose":
        groups = node.attributes.get_int("group", 1)
        grouped, aligned = (groups, shape[0] // groups, *shape[1:]), [groups, 1, *aligned[:-1]]
    elif node.op_type == "Gemm" and not node.attributes.get_int("transB", 0):
        aligned = [1, -1]

    def compute() -> ir.TensorProtocol:
        with np.errstate(all="ignore"):
            return ir.Tensor((weight.numpy().reshape(grouped) * factor.reshape(aligned)).reshape(shape))

    return ir.LazyTensor(compute, weight.dtype, ir.Shape(shape))
