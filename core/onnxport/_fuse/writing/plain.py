"""Attention from matrix products, for what no fused op computes."""

from __future__ import annotations

from onnxport._fuse.finding.attention import Attention
from onnxport._translate.building.builder import Builder
from onnxport._translate.building.value import Value


def attend(
    op: Builder, attention: Attention, query: Value, key: Value, value: Value, bias: Value | None, sinks: Value | None
) -> Value:
    """All are (batch, head, token, width). Heads that share keys count as more queries, so no key is copied."""
    batch, heads, length, _ = query.dims
    groups = key.dims[1]

    def regrouped(x: Value, count: int) -> Value:
        rows = length * attention.query.count // count
        if x.dims[1] == count:
            return x
        return op.declare(op.Reshape(x, [0, count, -1, 0]), [batch, count, rows, x.dims[3]])

    assert isinstance(heads, int) and isinstance(groups, int)
    scores = op.MatMul(regrouped(query, groups), op.move_axis(key, 3, 2))
    if attention.softcap:
        scores = op.Tanh(scores * (attention.scale / attention.softcap)) * attention.softcap
    else:
        scores = scores * attention.scale
    scores = regrouped(scores, heads)
    scores = scores if bias is None else scores + bias
    if sinks is None:
        shares = op.Softmax(scores, axis=-1)
    else:
        column = op.Expand(op.reshape(sinks, [heads, 1, 1]), [batch, heads, length, 1])
        shares = op.slice(op.Softmax(op.Concat(scores, column, axis=3), axis=-1), 3, None, -1)
    return regrouped(op.MatMul(regrouped(shares, groups), value), heads)
