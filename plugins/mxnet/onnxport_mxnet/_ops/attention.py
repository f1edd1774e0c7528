"""The fused attention ops of GluonNLP."""

from __future__ import annotations

import math

from onnx_ir import DataType

from onnxport import Builder, Value, translates
from onnxport_mxnet._ops._checks import require_positive, require_rank
from onnxport_mxnet._symbols.attributes import Count


@translates("_contrib_div_sqrt_dim")
def div_sqrt_dim(op: Builder, x: Value) -> Value:
    size = x.dims[-1]
    if isinstance(size, int):
        return x / op.tensor(math.sqrt(size), x.dtype)
    return x / op.cast(op.Sqrt(op.tensor(size, DataType.DOUBLE)), x.dtype)


def _projection(op: Builder, x: Value, heads: int, index: int, count: int) -> Value:
    """One of the `count` projections that each head has side by side in `x`, as (length, batch * heads, width)."""
    require_rank(x, 3, "the projections")
    require_positive(heads=heads)
    length, batch, channels = x.dims
    width = channels // (heads * count)
    if count == 1:
        return op.reshape(x, [length, batch * heads, width])
    return op.Gather(op.reshape(x, [length, batch * heads, count, width]), index, axis=2)


def _scores(op: Builder, queries: Value, keys: Value) -> Value:
    return op.MatMul(div_sqrt_dim(op, op.transpose(queries, [1, 0, 2])), op.transpose(keys, [1, 2, 0]))


def _attend(op: Builder, projections: Value, attention: Value, heads: int, count: int) -> Value:
    values = _projection(op, projections, heads, count - 1, count)
    op.require_equal(attention.dims[0], values.dims[1], "the first axis of the attention and batch * heads")
    context = op.transpose(op.MatMul(attention, op.transpose(values, [1, 0, 2])), [1, 0, 2])
    return op.reshape(context, [attention.dims[1], projections.dims[1], heads * values.dims[2]])


@translates("_contrib_interleaved_matmul_selfatt_qk", "_npx_interleaved_matmul_selfatt_qk")
def self_attention_scores(op: Builder, projections: Value, *, heads: int) -> Value:
    return _scores(op, _projection(op, projections, heads, 0, 3), _projection(op, projections, heads, 1, 3))


@translates("_contrib_interleaved_matmul_selfatt_valatt", "_npx_interleaved_matmul_selfatt_valatt")
def self_attention_context(op: Builder, projections: Value, attention: Value, *, heads: int) -> Value:
    return _attend(op, projections, attention, heads, 3)


@translates("_contrib_interleaved_matmul_encdec_qk", "_npx_interleaved_matmul_encdec_qk")
def cross_attention_scores(op: Builder, queries: Value, keys_and_values: Value, *, heads: int) -> Value:
    op.require_equal(queries.dims[1], keys_and_values.dims[1], "the batch sizes of the queries and the keys")
    return _scores(op, _projection(op, queries, heads, 0, 1), _projection(op, keys_and_values, heads, 0, 2))


@translates("_contrib_interleaved_matmul_encdec_valatt", "_npx_interleaved_matmul_encdec_valatt")
def cross_attention_context(op: Builder, keys_and_values: Value, attention: Value, *, heads: int) -> Value:
    return _attend(op, keys_and_values, attention, heads, 2)


def _window_places(op: Builder, x: Value, dilation: Value, reach: int, symmetric: bool) -> Value:
    """For `x` of shape (batch, length, heads, ...), the tokens in each window, as (length, heads, window)."""
    require_rank(x, 4)
    op.require_equal(x.dims[2], dilation.dims[0], "the numbers of heads and of dilations")
    op.expect_range(dilation, 1, 2)
    offsets = op.Unsqueeze(op.cast(dilation, DataType.INT64), [1]) * list(range(-reach, reach * symmetric + 1))
    return op.Unsqueeze(op.arange(x.dims[1]), [1, 2]) + offsets


def _windows(op: Builder, x: Value, dilation: Value, reach: int, symmetric: bool) -> Value:
    """The vectors in each window, as (batch, length, heads, window, width), with zeros outside the sequence."""
    places = _window_places(op, x, dilation, reach, symmetric)
    batch, length, heads, width = x.dims
    # One more token, of zeros, stands for all that lie outside.
    tokens = op.reshape(op.Pad(x, [0, 0, 0, 0, 0, 1, 0, 0]), [batch, (length + 1) * heads, width])
    places = op.Where((places >= 0) & (places < length), places, length)
    return op.Gather(tokens, places * heads + op.Unsqueeze(op.arange(heads), [1]), axis=1)


@translates("_contrib_sldwin_atten_score", "_npx_sldwin_atten_score")
def window_scores(op: Builder, query: Value, key: Value, dilation: Value, *, w: Count, symmetric: bool) -> Value:
    return op.Squeeze(op.MatMul(_windows(op, key, dilation, w, symmetric), op.Unsqueeze(query, [4])), [4])


@translates("_contrib_sldwin_atten_context", "_npx_sldwin_atten_context")
def window_context(op: Builder, score: Value, value: Value, dilation: Value, *, w: Count, symmetric: bool) -> Value:
    return op.Squeeze(op.MatMul(op.Unsqueeze(score, [3]), _windows(op, value, dilation, w, symmetric)), [3])


@translates("_contrib_sldwin_atten_mask_like", "_npx_sldwin_atten_mask_like")
def window_mask(op: Builder, score: Value, dilation: Value, lengths: Value, *, w: Count, symmetric: bool) -> Value:
    places = _window_places(op, score, dilation, w, symmetric)
    op.require_equal(score.dims[0], lengths.dims[0], "the batch sizes of the scores and the lengths")
    op.require_equal(score.dims[3], places.dims[2], "the last axis of the scores and the size of the window")
    op.expect_range(lengths, 1, score.dims[1])
    ends = op.Unsqueeze(op.cast(lengths, DataType.INT64), [1, 2, 3])
    own_places = op.slice(places, 2, w, w + 1)
    return op.cast((places >= 0) & (places < ends) & (own_places < ends), DataType.FLOAT)
