"""One bias for all the masks and position terms of a layer, computed once for all layers that share them."""

from __future__ import annotations

import math

from onnx_ir import DataType

from onnxport._fuse.base.reading import dims
from onnxport._fuse.base.splicing import Splice
from onnxport._fuse.finding.attention import Attention
from onnxport._fuse.finding.scores import Term
from onnxport._model.sizes import Dim, product
from onnxport._translate.building.builder import Builder
from onnxport._translate.building.value import Value


def bias_of(splice: Splice, attention: Attention) -> Value | None:
    """It has four axes, and broadcasts to (batch, head, query, key)."""
    if not attention.terms and not attention.is_causal:
        return None
    key = ("bias", attention.terms, attention.is_causal, attention.query.length, attention.total, attention.query.count)
    return splice.once(key, lambda: _bias(splice, attention))


def _bias(splice: Splice, attention: Attention) -> Value:
    op, bias = splice.op, None
    if attention.is_causal:
        later = op.arange(attention.total) > op.Unsqueeze(op.arange(attention.query.length), [1])
        bias = op.Unsqueeze(op.Where(later, op.tensor(-math.inf), 0.0), [0, 1])
    for term in attention.terms:
        value = _with_four_axes(op, splice.use(term.value), term, attention)
        if term.fill is not None:
            choices = (op.tensor(term.fill, DataType.FLOAT), op.tensor(0.0) if bias is None else bias)
            bias = op.Where(value, *(choices if term.hides else choices[::-1]))
        else:
            value = value if term.factor == 1 else value * term.factor
            bias = value if bias is None else bias + value
    assert bias is not None
    return bias


def _with_four_axes(op: Builder, value: Value, term: Term, attention: Attention) -> Value:
    both = (attention.batch, attention.query.count)
    padded = (1, 1, 1, 1, *value.dims)[-max(4, value.rank) :]
    if term.scores[:-2] == both or product(padded[:-2]) == 1:
        return op.Unsqueeze(value, list(range(4 - value.rank))) if value.rank < 4 else op.reshape(value, padded[-4:])
    return op.reshape(value, [*both, *padded[-2:]])


def filled_out(op: Builder, bias: Value, length: Dim, total: Dim) -> Value:
    """The fused ops broadcast a bias over batch and heads only."""
    if bias.dims[2:] == (length, total):
        return bias
    return op.declare(op.Expand(bias, [length, total]), [*bias.dims[:2], length, total])


def without_empty_rows(op: Builder, bias: Value) -> tuple[Value, Value]:
    """The bias with zeros in each row that is all minus infinity, and a factor that is 0 for these rows and else 1."""
    empty = op.Equal(op.ReduceMax(bias, [3]), -math.inf)
    return op.Max(bias, op.Where(empty, op.tensor(0.0), -math.inf)), op.cast(~empty, DataType.FLOAT)


def is_padding(attention: Attention) -> bool:
    """Whether the only mask hides some keys of each sample from all its queries, and gives no NaN."""
    if attention.is_causal or len(attention.terms) != 1:
        return False
    (term,) = attention.terms
    is_of_keys = dims(term.value) == (attention.batch, 1, 1, attention.total) and term.fill is not None
    return is_of_keys and (attention.zeroes_empty_rows or term.fill != -math.inf)


def unpadded(splice: Splice, attention: Attention) -> Value:
    """For a mask of padding, which keys are seen, as (batch, key)."""
    (term,) = attention.terms
    given = splice.op.reshape(splice.use(term.value), [attention.batch, attention.total])
    return ~given if term.hides else given
