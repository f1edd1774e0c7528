"""Matrix products and embeddings."""

from __future__ import annotations

import onnx_ir as ir
from onnx_ir import DataType

from onnxport import Builder, UnsupportedError, Value, translates
from onnxport.plugin import Step
from onnxport_torch._ops.promotion import Scalar, to_result

_SPLITS_AT_RUN_TIME = 13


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


def _is_fixed(weights: ir.Value) -> bool:
    while (node := weights.producer()) and node.op_type in ("Cast", "Identity", "Transpose") and node.inputs[0]:
        weights = node.inputs[0]
    return weights.const_value is not None


@translates("aten::_grouped_mm", "transformers::grouped_mm_fallback")
def grouped_matmul(op: Builder, x: Value, weights: Value, ends: Value | None = None, *others: object) -> Value:
    """Rows in groups that stop at `ends`, each times its own matrix. A group without rows costs nothing."""
    if any(other is not None for other in others) or weights.rank != 3 or (ends is None) != (x.rank == 3):
        raise UnsupportedError("only groups of rows, with a matrix for each, can be exported")
    if ends is None:
        return op.MatMul(x, weights)
    ends = op.cast(ends, DataType.INT64)
    starts = op.Concat(op.tensor([0]), op.slice(ends, 0, None, -1), axis=0)
    if _is_fixed(weights) and op.opset >= _SPLITS_AT_RUN_TIME and isinstance(count := weights.dims[0], int) and count:
        # With a product of its own, each matrix is packed or quantised ahead, and is not copied at each run.
        sizes = op.Concat(ends - starts, op.tensor([x.dims[0]]) - op.slice(ends, 0, -1), axis=0)
        *groups, unused = (
            op.declare(each, [None, x.dims[1]]) for each in op.emit("Split", x, sizes, outputs=count + 1)
        )
        matrices = op.emit("Split", weights, num_outputs=count, outputs=count)
        products = [op.MatMul(rows, op.Squeeze(matrix, [0])) for rows, matrix in zip(groups, matrices, strict=True)]
        zeros = op.full([unused.dims[0], weights.dims[2]], 0, x.dtype)
        return op.declare(op.Concat(*products, zeros, axis=0), [x.dims[0], weights.dims[2]])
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
