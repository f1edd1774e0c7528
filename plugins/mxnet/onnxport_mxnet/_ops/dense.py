"""Fully connected layers and embedding tables."""

from __future__ import annotations

from onnx_ir import DataType

from onnxport import Builder, Value, translates
from onnxport_mxnet._ops._checks import require_rank


@translates("FullyConnected", "_npx_fully_connected", "_sparse_FullyConnected")
def fully_connected(
    op: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    num_hidden: int,
    no_bias: bool = False,
    flatten: bool = True,
) -> Value:
    require_rank(weight, 2, "the weight")
    op.require_equal(weight.dims[0], num_hidden, "the rows of the weight and num_hidden")
    # A sparse bias is stored as a column.
    bias = None if no_bias or bias is None else op.reshape(bias, [num_hidden])
    if flatten or x.rank == 2:
        return op.Gemm(x if x.rank == 2 else op.Flatten(x), weight, bias, transB=1)
    result = op.MatMul(x, op.Transpose(weight))
    return result if bias is None else result + bias


@translates(
    "Embedding",
    "_npx_embedding",
    "_sparse_Embedding",
    "_contrib_SparseEmbedding",
    ignores=["dtype", "sparse_grad", "deterministic"],
)
def embedding(op: Builder, indices: Value, weight: Value, *, input_dim: int, output_dim: int) -> Value:
    """An index outside the table takes the nearest row. `dtype` only gives the weight a type where it has none."""
    require_rank(weight, 2, "the weight")
    op.require_equal(weight.dims[0], input_dim, "the rows of the weight and input_dim")
    op.require_equal(weight.dims[1], output_dim, "the columns of the weight and output_dim")
    op.expect_range(indices, 0, input_dim - 1)
    if indices.dtype != DataType.INT32:
        indices = op.cast(indices, DataType.INT64)
    return op.Gather(weight, op.Clip(indices, 0, input_dim - 1))
