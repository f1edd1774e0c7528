"""Rotary embeddings, as ONNX's op or as ONNX Runtime's."""

from __future__ import annotations

from typing import NamedTuple

from onnxport._fuse.base.splicing import Splice
from onnxport._fuse.finding.attention import Heads
from onnxport._fuse.finding.heads import View
from onnxport._fuse.writing.operands import in_rows, take
from onnxport._model.sizes import Dim
from onnxport._translate.building.value import Value


class Table(NamedTuple):
    """The angles that the model computed for this run, with a row for each token of the batch.

    ONNX Runtime's ops look angles up by position. Giving each token its own row keeps whatever the model does with
    its positions, and sets no longest sequence.
    """

    rows: Value
    cos: Value
    sin: Value


def angles(splice: Splice, heads: Heads, batch: Dim) -> list[Value]:
    """The cosines and sines, as (batch, token, pair)."""
    op = splice.op

    def of(view: View) -> Value:
        rows = in_rows(op, splice.use(view.source), view.layout, batch, heads.length, view.width)
        some = take(op, rows, view.columns)
        return some if some.dims[0] == batch else op.declare(op.Expand(some, [batch, 1, 1]), [batch, *some.dims[1:]])

    rotation = heads.rotation
    assert rotation is not None
    return splice.once(("angles", rotation.key, batch), lambda: [of(rotation.cos), of(rotation.sin)])


def table_of(splice: Splice, heads: Heads, batch: Dim) -> Table:
    op, (cos, sin), tokens = splice.op, angles(splice, heads, batch), batch * heads.length

    def make() -> Table:
        rows = op.reshape(op.arange(tokens), [batch, heads.length])
        return Table(rows, *(op.reshape(each, [tokens, each.dims[2]]) for each in (cos, sin)))

    return splice.once(("table", cos), make)


def turned_by_own_op(splice: Splice, x: Value, heads: Heads, batch: Dim) -> Value:
    """`x` is in rows or in heads."""
    if heads.rotation is None:
        return x
    settings = {"interleaved": int(heads.rotation.interleaved), "num_heads": heads.count}
    inputs, width = [x, *table_of(splice, heads, batch)], 2 * heads.rotation.pairs
    return splice.own_op("RotaryEmbedding", inputs, [x.dims], rotary_embedding_dim=width, **settings)[0]


def turned_by_standard_op(splice: Splice, x: Value, heads: Heads, batch: Dim) -> Value:
    if heads.rotation is None:
        return x
    settings = {"interleaved": int(heads.rotation.interleaved), "num_heads": heads.count}
    width = 2 * heads.rotation.pairs
    turned = splice.op.RotaryEmbedding(x, *angles(splice, heads, batch), rotary_embedding_dim=width, **settings)
    return splice.op.declare(turned, x.dims)
