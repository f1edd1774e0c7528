"""Matrix products and embeddings."""

from __future__ import annotations

from onnx_ir import DataType

from onnxport import Builder, UnsupportedError, Value, translates
from onnxport.plugin import Step
from onnxport_torch._ops.promotion import Scalar, to_result


@translates("aten::matmul", "aten::mm.default", "aten::bmm.default", "aten::mv", "aten::dot", "aten::vdot")
def matmul(op: Builder, first: Value, second: Value) -> Value:
    return op.MatMul(to_result(op, first), to_result(op, second))


@translates("aten::linear")
def linear(op: Builder, x: Value, weight: Value, bias: Value | None = None) -> Value:
    x, weight, bias = to_result(op, x), to_result(op, weight), None if bias is None else to_result(op, bias)
    if x.rank == weight.rank == 2 and x.dtype.is_floating_point() and 0 not in weight.dims:
        return op.Gemm(x, weight, bias, transB=1)
    product = op.MatMul(x, op.transpose(weight, range(weight.rank)[::-1]))
    return product if bias is None else product + bias


@translates("aten::addmm.default", "aten::baddbmm.default", "aten::addmv")
def addmm(op: Builder, bias: Value, first: Value, second: Value, *, beta: Scalar = 1, alpha: Scalar = 1) -> Value:
    bias, first, second = (to_result(op, operand) for operand in (bias, first, second))
    plain = first.rank == second.rank == 2 and first.dtype.is_floating_point() and 0 not in second.dims
    if plain and isinstance(alpha, int | float) and isinstance(beta, int | float):
        return op.Gemm(first, second, None if beta == 0 else bias, alpha=float(alpha), beta=float(beta or 1))
    product = op.MatMul(first, second)
    if alpha != 1:
        product = product * to_result(op, alpha)
    # With a beta of 0, not even a NaN in the bias counts.
    return product if beta == 0 else product + (bias if beta == 1 else bias * to_result(op, beta))


@translates("aten::_grouped_mm", "transformers::grouped_mm_fallback")
def grouped_matmul(op: Builder, x: Value, weights: Value, ends: Value | None = None, *others: object) -> Value:
    """Rows in groups that stop at `ends`, each times its own matrix. A group without rows costs nothing."""
    if any(other is not None for other in others) or weights.rank != 3 or (ends is None) != (x.rank == 3):
        raise UnsupportedError("only groups of rows, with a matrix for each, can be exported")
    if ends is None:
        return op.MatMul(x, weights)
    ends = op.cast(ends, DataType.INT64)
    starts = op.Concat(op.tensor([0]), op.slice(ends, 0, None, -1), axis=0)
    chosen = op.Squeeze(op.NonZero(ends > starts), [0])

    def step(index: Value, done: list[Value]) -> Step:
        group = op.Gather(chosen, index)
        start, end = (op.Unsqueeze(op.Gather(each, group), [0]) for each in (starts, ends))
        return Step([op.Concat(done[0], op.MatMul(op.Slice(x, start, end, [0]), op.Gather(weights, group)), axis=0)])

    nothing = op.full([0, weights.dims[2]], 0, x.dtype)
    (product,) = op.loop(step, [nothing], count=chosen.dims[0], reshapes_state=True)
    rest = op.full([x.dims[0] - product.dims[0], weights.dims[2]], 0, x.dtype)
    return op.declare(op.Concat(product, rest, axis=0), [x.dims[0], weights.dims[2]])


@translates("aten::embedding")
def embedding(op: Builder, weight: Value, indices: Value, *_for_gradients: object) -> Value:
    return op.Gather(weight, indices)
