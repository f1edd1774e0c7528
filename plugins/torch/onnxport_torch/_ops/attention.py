"""Scaled dot-product attention, and the fast paths of torch's attention layers."""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes
from onnx_ir import DataType

from onnxport import Builder, UnsupportedError, Value, translates
from onnxport_torch._ops.axes import expand_to, with_size
from onnxport_torch._ops.outputs import is_used
from onnxport_torch._ops.products import linear
from onnxport_torch._ops.promotion import Scalar, to_result, widen

_FUSED_FROM_OPSET = 23
_KEY_PADDING_MASK = 1


def as_bias(op: Builder, mask: Value, dtype: DataType) -> Value:
    if mask.dtype == DataType.BOOL:
        return op.Where(mask, op.tensor(0.0, dtype), -math.inf)
    return op.cast(mask, dtype)


def _causal_bias(op: Builder, query: Value, key: Value) -> Value:
    return as_bias(op, op.Unsqueeze(op.arange(query.dims[-2]), [1]) >= op.arange(key.dims[-2]), query.dtype)


def _repeat_heads(op: Builder, x: Value, query: Value) -> Value:
    heads, wanted = x.dims[-3], query.dims[-3]
    if heads == wanted:
        return x
    copies = expand_to(op, op.Unsqueeze(x, [-3]), with_size(x.dims, -3, heads, wanted // heads))
    return op.reshape(copies, with_size(x.dims, -3, wanted))


def _shares(op: Builder, query: Value, key: Value, bias: Value | None, scale: Scalar | None = None) -> Value:
    width = query.dims[-1]
    if scale is None:
        scale = 1 / math.sqrt(max(width, 1)) if isinstance(width, int) else op.Reciprocal(op.Sqrt(widen(op, width)))
    scores = op.MatMul(query, op.move_axis(key, -1, -2))
    scores = scores if scale == 1 else scores * widen(op, scale)
    return op.Softmax(scores if bias is None else scores + bias, axis=-1)


def _fits_the_fused_op(query: Value, key: Value, value: Value, grouped: bool) -> bool:
    if not query.rank == key.rank == value.rank == 4 or 0 in (*query.dims, *key.dims, *value.dims):
        return False
    same_heads = grouped or key.dims[1] == query.dims[1]
    return same_heads and key.dims[:2] == value.dims[:2] and key.dims[0] == query.dims[0]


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
    scale: Scalar | None = None,
    enable_gqa: bool = False,
) -> Value:
    if dropout_p != 0:
        raise UnsupportedError("dropout is active in attention; call .eval() on the model")
    fused = op.opset >= _FUSED_FROM_OPSET and _fits_the_fused_op(query, key, value, enable_gqa)
    # The op's scale is a float32, and the square root of it is taken.
    fused = fused and (scale is None or (isinstance(scale, int | float) and scale > 0))
    fused = fused and query.dtype != DataType.DOUBLE
    query, key, value = ((to_result if fused else widen)(op, x) for x in (query, key, value))
    bias = None if mask is None else as_bias(op, mask, query.dtype)
    if is_causal and (bias is not None or not fused):
        bias, is_causal = _causal_bias(op, query, key) if bias is None else bias + _causal_bias(op, query, key), False
    if fused and bias is not None and mask is not None and mask.dtype != DataType.BOOL:
        # ONNX Runtime takes the lowest finite number for minus infinity, and would zero a row that is full of it.
        floor = float(ml_dtypes.finfo(bias.dtype.numpy()).min) / 2
        bias = op.Where(bias > -math.inf, op.Max(bias, floor), bias)
    if fused:
        whole = None if bias is None else expand_to(op, bias, [*bias.dims[:-2], query.dims[2], key.dims[2]])
        result = op.Attention(query, key, value, whole, is_causal=int(is_causal), scale=scale)
        op.declare(result, [*query.dims[:3], value.dims[3]])
    else:
        if enable_gqa:
            key, value = _repeat_heads(op, key, query), _repeat_heads(op, value, query)
        result = op.MatMul(_shares(op, query, key, bias, scale), value)
    if mask is not None and bias is not None:
        # A row that may attend to nothing gives zeros in torch, where a softmax gives NaN.
        best = op.ReduceMax(bias, [bias.rank - 1]) if bias.rank else bias
        result = op.Where(op.Equal(best, -math.inf), 0.0, result)
    return to_result(op, result)


@translates("aten::_scaled_dot_product_flash_attention_for_cpu")
def flash_attention(
    op: Builder,
    query: Value,
    key: Value,
    value: Value,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Value | None = None,
    scale: float | None = None,
) -> list[Value | None]:
    if is_used(op, 1):
        raise UnsupportedError("only its first output can be exported; the other serves the gradient")
    arguments = (query, key, value, attn_mask, dropout_p, is_causal)
    return [scaled_dot_product_attention(op, *arguments, scale=scale, enable_gqa=True), None]


@translates("aten::_native_multi_head_attention")
def multi_head_attention(
    op: Builder,
    query: Value,
    key: Value,
    value: Value,
    width: int,
    heads: int,
    input_weight: Value,
    input_bias: Value,
    output_weight: Value,
    output_bias: Value,
    mask: Value | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> list[Value]:
    def projected(x: Value, start: int) -> Value:
        x = linear(op, x, *(op.slice(parameter, 0, start, start + width) for parameter in (input_weight, input_bias)))
        return widen(op, op.move_axis(op.reshape(x, [*x.dims[:2], heads, width // heads]), 2, 1))

    queries, keys, values = projected(query, 0), projected(key, width), projected(value, 2 * width)
    bias = None
    if mask is not None:
        # Here, unlike in scaled_dot_product_attention, whatever is not zero hides a key.
        bias = as_bias(op, ~op.cast(mask, DataType.BOOL), queries.dtype)
        bias = op.Unsqueeze(bias, [1, 2]) if mask_type == _KEY_PADDING_MASK and mask.rank == 2 else bias
    shares = _shares(op, queries, keys, bias)
    mixed = op.reshape(op.move_axis(op.MatMul(shares, values), 1, 2), query.dims)
    shares = op.ReduceMean(shares, [1], keepdims=0) if average_weights else shares
    return [linear(op, mixed, output_weight, output_bias), to_result(op, shares)]


@translates("aten::_transformer_encoder_layer_fwd")
def encoder_layer(
    op: Builder,
    x: Value,
    width: int,
    heads: int,
    input_weight: Value,
    input_bias: Value,
    output_weight: Value,
    output_bias: Value,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    *rest: Any,
) -> Value:
    norms, widening, narrowing, (mask, mask_type) = (rest[:2], rest[2:4]), rest[4:6], rest[6:8], rest[8:]

    def attend(x: Value) -> Value:
        parameters = (input_weight, input_bias, output_weight, output_bias)
        return multi_head_attention(op, x, x, x, width, heads, *parameters, mask, mask_type=mask_type)[0]

    def feed_forward(x: Value) -> Value:
        return linear(op, op.emit("Gelu" if use_gelu else "Relu", linear(op, x, *widening))[0], *narrowing)

    for block, norm in zip((attend, feed_forward), norms, strict=True):
        if norm_first:
            x = x + block(op.LayerNormalization(x, *norm, epsilon=eps))
        else:
            x = op.LayerNormalization(x + block(x), *norm, epsilon=eps)
    return x
