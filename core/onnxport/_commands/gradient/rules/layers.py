"""Matrix products, softmax and batch normalisation."""

from __future__ import annotations

from onnxport._commands.gradient.rules.table import Gradients, composite, rule
from onnxport._model.sizes import product
from onnxport._translate.building.builder import Builder
from onnxport._translate.building.value import Value


@rule("Gemm")
def _gemm(
    op: Builder,
    grad: Value,
    y: Value,
    a: Value,
    b: Value,
    bias: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Gradients:
    scaled = grad if alpha == 1 else grad * alpha
    of_a = op.Gemm(b, scaled, transA=transB, transB=1) if transA else op.Gemm(scaled, b, transB=1 - transB)
    of_b = op.Gemm(scaled, a, transA=1, transB=transA) if transB else op.Gemm(a, scaled, transA=1 - transA)
    return [of_a, of_b, grad if beta == 1 else grad * beta]


@rule("MatMul")
def _mat_mul(op: Builder, grad: Value, y: Value, a: Value, b: Value) -> Gradients:
    if b.rank == 1:
        column = op.Unsqueeze(grad, [grad.rank])
        return [column * b, column * a]
    if a.rank == 1:
        row = op.Unsqueeze(grad, [grad.rank - 1])
        return [op.ReduceSum(row * b, [b.rank - 1], keepdims=0), op.Unsqueeze(a, [1]) * row]
    of_a = op.MatMul(grad, op.move_axis(b, -1, -2))
    if b.rank > 2:
        return [of_a, op.MatMul(op.move_axis(a, -1, -2), grad)]
    # One product over all rows, or each item of the batch would get a matrix of the weight's size.
    rows = product(a.dims[:-1])
    return [of_a, op.Gemm(op.reshape(a, [rows, b.dims[0]]), op.reshape(grad, [rows, b.dims[1]]), transA=1)]


@rule("Softmax")
def _softmax(op: Builder, grad: Value, y: Value, x: Value, *, axis: int = -1) -> Value:
    return y * (grad - op.ReduceSum(grad * y, [x.axis(axis)]))


@rule("LogSoftmax")
def _log_softmax(op: Builder, grad: Value, y: Value, x: Value, *, axis: int = -1) -> Value:
    return grad - op.Exp(y) * op.ReduceSum(grad, [x.axis(axis)])


@composite("BatchNormalization")
def _batch_normalization(
    op: Builder, x: Value, *parameters: Value, epsilon: float = 1e-5, momentum: float = 0
) -> Value:
    scale, bias, mean, variance = (
        op.reshape(op.cast(each, x.dtype), [each.dims[0], *[1] * (x.rank - 2)]) for each in parameters
    )
    return (x - mean) * (scale / op.Sqrt(variance + epsilon)) + bias
