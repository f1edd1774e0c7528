"""Scaled dot-product attention."""

from __future__ import annotations

import math

from onnx_ir import DataType

from onnxport import Builder, UnsupportedError, Value, translates
from onnxport_torch._ops.axes import expand_to, with_size
from onnxport_torch._ops.promotion import to_result, widen

_FUSED_FROM_OPSET = 23


@translates("aten::scaled_dot_product_attention")
def scaled_dot_product_attention(
    op: Builder,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Value:
    if dropout_p != 0:
        raise UnsupportedError("dropout is active in attention; call .eval() on the model")
    fusable = query.rank == 4 and query.dims[:2] == key.dims[:2] == value.dims[:2] and key.rank == value.rank == 4
    if op.opset >= _FUSED_FROM_OPSET and fusable and not isinstance(scale, Value):
        bias = None
        if mask is not None:
            bias = _as_bias(op, mask, query.dtype)
            bias = expand_to(op, bias, [*bias.dims[:-2], query.dims[2], key.dims[2]])
        result = op.Attention(query, key, value, bias, is_causal=int(is_causal), scale=scale)
        op.declare(result, [*query.dims[:3], value.dims[3]])
    else:
        query, key, value = widen(op, query), widen(op, key), widen(op, value)
        if enable_gqa:
            key, value = _repeat_heads(op, key, query), _repeat_heads(op, value, query)
        width = query.dims[-1]
        if scale is None and isinstance(width, int):
            scale = 1 / math.sqrt(max(width, 1))
        factor = op.Reciprocal(op.Sqrt(widen(op, width))) if scale is None else widen(op, scale)
        scores = op.MatMul(query, op.move_axis(key, -1, -2))
        scores = scores if scale == 1 else scores * factor
        if is_causal:
            visible = op.Unsqueeze(op.arange(query.dims[-2]), [1]) >= op.arange(key.dims[-2])
            scores = scores + _as_bias(op, visible, scores.dtype)
        if mask is not None:
            scores = scores + _as_bias(op, mask, scores.dtype)
        result = op.MatMul(op.Softmax(scores, axis=-1), value)
    if mask is not None:
        # A row that may attend to nothing gives zeros in torch, where a softmax gives NaN.
        best = op.ReduceMax(_as_bias(op, mask, result.dtype), [-1])
        result = op.Where(op.Equal(best, -math.inf), 0.0, result)
    return to_result(op, result)


def _as_bias(op: Builder, mask: Value, dtype: DataType) -> Value:
    if mask.dtype == DataType.BOOL:
        return op.Where(mask, op.tensor(0.0, dtype), -math.inf)
    return op.cast(mask, dtype)


def _repeat_heads(op: Builder, x: Value, query: Value) -> Value:
    heads, wanted = x.dims[-3], query.dims[-3]
    if heads == wanted:
        return x
    copies = expand_to(op, op.Unsqueeze(x, [-3]), with_size(x.dims, -3, heads, wanted // heads))
    return op.reshape(copies, with_size(x.dims, -3, wanted))
