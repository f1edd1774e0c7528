"""Embeddings that are pooled or renormalised."""

from __future__ import annotations

import math

from onnx_ir import DataType

from onnxport import Builder, UnsupportedError, Value, translates
from onnxport_torch._ops.axes import expand_to, flat
from onnxport_torch._ops.outputs import is_used
from onnxport_torch._ops.promotion import to_result, widen
from onnxport_torch._ops.reductions import norm

_SUM, _MEAN, _MAX = range(3)


@translates("aten::embedding_bag", "aten::_embedding_bag", "aten::_embedding_bag_forward_only")
def embedding_bag(
    op: Builder,
    weight: Value,
    indices: Value,
    offsets: Value,
    _scale_gradients: bool = False,
    mode: int = _SUM,
    _sparse: bool = False,
    sample_weights: Value | None = None,
    include_last_offset: bool = False,
    padding_index: int | None = None,
) -> list[Value | None]:
    if any(is_used(op, index) for index in (1, 2, 3)):
        raise UnsupportedError("only its first output can be exported; the others serve the gradient")
    indices, offsets = (flat(op, op.cast(each, DataType.INT64)) for each in (indices, offsets))
    length, count, width = indices.dims[0], offsets.dims[0] - include_last_offset, weight.dims[1]
    vectors = widen(op, op.Gather(weight, indices))
    if sample_weights is not None:
        vectors = vectors * op.reshape(widen(op, sample_weights), [length, 1])

    op.expect_range(offsets, 0, 0)
    starts = op.slice(offsets, 0, 0, count)
    marks = op.ScatterElements(op.full([length + 1], 0, starts.dtype), starts, starts * 0 + 1, reduction="add")
    bags = op.declare(op.slice(op.CumSum(marks, 0), 0, 0, length), [length]) - 1
    if padding_index is not None and (padding_index >= 0 or op.source.op_type == "embedding_bag"):
        # Padding goes to a spare bag at the end.
        bags = op.Where(op.Equal(indices, padding_index % weight.dims[0]), count, bags)
    bags = op.Unsqueeze(bags, [1])

    def pooled(items: Value, start: float, reduction: str) -> Value:
        totals = op.full([count + 1, items.dims[1]], start, items.dtype)
        return op.slice(
            op.ScatterElements(totals, expand_to(op, bags, items.dims), items, reduction=reduction), 0, 0, count
        )

    result = pooled(vectors, -math.inf, "max") if mode == _MAX else pooled(vectors, 0, "add")
    if mode != _SUM:
        sizes = pooled(op.full([length, 1], 1, vectors.dtype), 0, "add")
        result = result / op.Max(sizes, 1) if mode == _MEAN else op.Where(sizes > 0, result, 0)
    return [op.declare(to_result(op, result), [count, width]), None, None, None]


@translates("aten::embedding_renorm")
def embedding_renorm(op: Builder, weight: Value, indices: Value, max_norm: float, order: float) -> Value:
    indices = flat(op, op.cast(indices, DataType.INT64))
    vectors = widen(op, op.Gather(weight, indices))
    lengths = norm(op, vectors, order, [1], True)
    shortened = op.Where(lengths > max_norm, vectors * (max_norm / (lengths + 1e-7)), vectors)
    return op.ScatterND(weight, op.Unsqueeze(indices, [1]), to_result(op, shortened))
