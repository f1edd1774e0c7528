"""Attention of any kind as ONNX Runtime's MultiHeadAttention, or as ONNX's Attention."""

from __future__ import annotations

import math

import numpy as np

from onnxport._fuse.base.splicing import Splice
from onnxport._fuse.finding.attention import Attention, Heads
from onnxport._fuse.finding.habits import Habit
from onnxport._fuse.finding.heads import Layout
from onnxport._fuse.writing.bias import bias_of, filled_out, without_empty_rows
from onnxport._fuse.writing.operands import Operands, join_heads
from onnxport._fuse.writing.rotation import turned_by_own_op, turned_by_standard_op
from onnxport._translate.building.builder import Builder
from onnxport._translate.building.value import Value

# ONNX Runtime's Attention takes the lowest float for minus infinity, and would zero a row that is full of it.
_LOWEST_BIAS = float(np.finfo(np.float32).min) / 2


def fits_own_op(attention: Attention) -> bool:
    """With a cache, the op is no faster than plain products unless each head has its own keys."""
    grouped_cache = attention.cache is not None and attention.key.count != attention.query.count
    return not attention.softcap and attention.sinks is None and not grouped_cache


def write_own_op(splice: Splice, attention: Attention, habit: Habit) -> list[Value]:
    op, operands, query = splice.op, Operands(splice, attention), attention.query

    def turned(x: Value, heads: Heads) -> Value:
        return turned_by_own_op(splice, x, heads, attention.batch)

    queries, both = turned(operands.rows(query), query), (attention.key, attention.value)
    in_heads = attention.cache or any(each.view.layout is Layout.HEADS for each in both)
    if in_heads or attention.key.count != query.count:
        given = [turned(operands.heads(each), each) for each in both]
    else:
        given = [turned(operands.rows(each), each) for each in both]
    present = []
    if attention.cache:
        given = present = [
            op.Concat(splice.use(old), new, axis=2) for old, new in zip(attention.cache.past, given, strict=True)
        ]
    if attention.key.count != query.count:
        given = [op.Gather(each, np.arange(query.count) * attention.key.count // query.count, axis=1) for each in given]
    if given[0].rank == 4 and attention.key.width != attention.value.width:  # The op takes these only in rows.
        given = [join_heads(op, each) for each in given]

    def fused(bias: Value | None) -> Value:
        shape = [attention.batch, query.length, query.count * attention.value.width]
        settings = {"num_heads": query.count, "scale": float(attention.scale)}
        return splice.own_op("MultiHeadAttention", [queries, *given, None, None, bias], [shape], **settings)[0]

    bias = bias_of(splice, attention)
    if bias is None:
        return [fused(None), *present]

    def prepared() -> tuple[Value, Value | None]:
        usable, kept = without_empty_rows(op, bias) if attention.zeroes_empty_rows else (bias, None)
        return filled_out(op, usable, query.length, attention.total), kept

    def masked(whole: Value, kept: Value | None) -> list[Value]:
        return [fused(whole) if kept is None else _scaled_rows(op, fused(whole), kept)]

    # A mask of padding is small, and is only filled out where it is needed.
    is_late = habit.is_empty and bias.dims[2] == 1
    shared = None if is_late else splice.once(("prepared", bias, attention.zeroes_empty_rows, query.length), prepared)
    if shared and not habit.is_empty:
        return [*masked(*shared), *present]
    # Without a bias, the op takes a faster kernel, whose memory does not grow with the square of the length.
    is_empty = splice.once(("empty", bias), lambda: op.Equal(op.ReduceMax(op.Abs(bias), keepdims=0), 0.0))
    return [*op.if_else(is_empty, lambda: [fused(None)], lambda: masked(*(shared or prepared()))), *present]


def _scaled_rows(op: Builder, rows: Value, factors: Value) -> Value:
    """`factors` is (batch, head, token, 1)."""
    batch, length, width = rows.dims
    count = factors.dims[1]
    if count == 1:
        return op.declare(rows * op.Squeeze(factors, [1]), rows.dims)
    scaled = op.reshape(rows, [batch, length, count, width // count]) * op.move_axis(factors, 1, 2)
    return op.reshape(op.declare(scaled, [batch, length, count, width // count]), rows.dims)


def fits_standard_op(attention: Attention) -> bool:
    # Runtimes disagree on whether the op caps the scores before or after it adds the mask.
    return not attention.softcap and attention.sinks is None


def write_standard_op(splice: Splice, attention: Attention) -> list[Value]:
    op, operands, batch = splice.op, Operands(splice, attention), attention.batch
    query, key, value = operands.all
    in_heads = any(each.view.layout is Layout.HEADS for each in (key, value))
    laid_out = operands.heads if in_heads else operands.rows
    given = [turned_by_standard_op(splice, laid_out(each), each, batch) for each in operands.all]
    past = [splice.use(each) for each in attention.cache.past] if attention.cache else []

    only_causal = attention.is_causal and not attention.terms and not past
    bias = None if only_causal else bias_of(splice, attention)
    key_of_mask = ("mask", bias, attention.zeroes_empty_rows, query.length)
    mask, kept = (None, None) if bias is None else splice.once(key_of_mask, lambda: _mask(op, bias, attention))
    counts = {} if in_heads else {"q_num_heads": query.count, "kv_num_heads": key.count}
    settings = {"scale": float(attention.scale), "is_causal": int(only_causal), **counts}
    result, *present = op.emit("Attention", *given, mask, *past, outputs=1 + len(past), **settings)
    for each, heads in zip(present, (key, value), strict=False):
        op.declare(each, [batch, heads.count, attention.total, heads.width])
    if in_heads:
        result = join_heads(op, op.declare(result, [batch, query.count, query.length, value.width]))
    op.declare(result, [batch, query.length, query.count * value.width])
    return [result if kept is None else _scaled_rows(op, result, kept), *present]


def _mask(op: Builder, bias: Value, attention: Attention) -> tuple[Value, Value | None]:
    """Older kernels of the op give NaN for a query that sees nothing, so none is left to them."""
    usable, kept = without_empty_rows(op, bias) if attention.zeroes_empty_rows else (bias, None)
    floored = op.Where(usable > -math.inf, op.Max(usable, _LOWEST_BIAS), usable)
    return filled_out(op, floored, attention.query.length, attention.total), kept
