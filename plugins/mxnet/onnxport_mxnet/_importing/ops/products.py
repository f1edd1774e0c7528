"""Matrix products and determinants."""

from __future__ import annotations

import math

import numpy as np

from onnxport import Builder, Value
from onnxport_mxnet._importing.nodes import (
    broadcast,
    computes,
    filled,
    is_float,
    layer,
    only_if,
    reshaped,
    result_shape,
    shape_of,
)


@computes("Gemm")
def gemm(
    op: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: bool = False,
    transB: bool = False,
) -> Value:
    dims = result_shape(op)
    if x.rank != 2:
        rows = op.move_axis(x, -1, -2) if transA and x.rank > 1 else x
        product = op.Gemm(op.reshape(rows, [math.prod(dims[:-1]), rows.dims[-1]]), weight, alpha=alpha, transB=transB)
        return op.reshape(product, dims) if bias is None or not beta else op.reshape(product, dims) + bias * beta
    only_if(is_float(x) and alpha == beta == 1 and 0 not in x.dims)
    only_if(bias is None or shape_of(bias) in (dims[1:], (1, dims[1])))
    inputs = [op.Transpose(x) if transA else x, weight if transB else op.Transpose(weight)]
    inputs += [] if bias is None else [reshaped(op, bias, dims[1:])]
    return layer(op, "FullyConnected", inputs, dims, num_hidden=dims[1], no_bias=bias is None)


@computes("MatMul")
def matmul(op: Builder, a: Value, b: Value) -> Value:
    dims = result_shape(op)
    if 0 in a.dims:
        return filled(op, dims, 0, a.dtype)
    a, b = a if a.rank > 1 else op.Unsqueeze(a, [0]), b if b.rank > 1 else op.Unsqueeze(b, [1])
    if not is_float(a):  # MXNet multiplies only matrices of floats.
        return reshaped(op, op.ReduceSum(op.Unsqueeze(a, [-1]) * op.Unsqueeze(b, [-3]), [-2]), dims)
    left, right = shape_of(a), shape_of(b)
    if b.rank == 2:
        return reshaped(op, layer(op, "dot", [a, b], [*left[:-1], right[1]]), dims)
    batch = np.broadcast_shapes(left[:-2], right[:-2])
    stacks = [
        reshaped(op, broadcast(op, x, (*batch, *shape[-2:])), (math.prod(batch), *shape[-2:]))
        for x, shape in ((a, left), (b, right))
    ]
    return reshaped(op, layer(op, "batch_dot", stacks, (math.prod(batch), left[-2], right[-1])), dims)


@computes("Det")
def determinant(op: Builder, x: Value) -> Value:
    stack = op.reshape(x, [-1, *x.dims[-2:]])
    return op.reshape(layer(op, "_linalg_det", [stack], shape_of(stack)[:1]), x.dims[:-2])
