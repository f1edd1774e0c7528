"""Queries, keys and values in the layouts that the fused ops take."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from onnxport._fuse.base.reading import dims, fixed
from onnxport._fuse.base.splicing import Splice
from onnxport._fuse.finding.attention import Attention, Heads
from onnxport._fuse.finding.heads import Layout, View
from onnxport._model.arrays import Array
from onnxport._model.sizes import Dim
from onnxport._optimise.editing import attributes_of, operand, optional, source_of
from onnxport._translate.building.builder import Builder
from onnxport._translate.building.value import Value


class _Linear(NamedTuple):
    x: ir.Value
    weight: ir.Value
    is_transposed: bool
    bias: ir.Value | None


class Projection(NamedTuple):
    x: Value
    weight: Value
    bias: Value
    has_bias: bool


def _linear(view: View) -> _Linear | None:
    """The product with a weight, and the bias, that give the view's columns."""
    value, bias = view.source, None
    if add := source_of(value, "Add"):
        value, bias = sorted((operand(add), operand(add, 1)), key=lambda each: each.const_value is not None)
    node = source_of(value, "Gemm", "MatMul")
    if node is None or view.layout is Layout.HEADS or value.shape is None or dims(value)[-1:] != (view.width,):
        return None
    settings, weight = {"alpha": 1, "beta": 1, "transA": 0} | attributes_of(node), operand(node, 1)
    if (settings["alpha"], settings["beta"], settings["transA"]) != (1, 1, 0) or (bias and optional(node, 2)):
        return None
    bias = bias or optional(node, 2)
    if weight.const_value is None or len(dims(weight)) != 2 or operand(node).shape is None:
        return None
    if bias is not None and (bias.const_value is None or dims(bias) != (view.width,)):
        return None
    return _Linear(operand(node), weight, bool(settings.get("transB")), bias)


def projections(attention: Attention, parts: Sequence[Heads]) -> list[_Linear] | None:
    """The projection of each, if all are of one tensor and can be regrouped."""
    views = [each.view for each in (attention.query, attention.key, attention.value)]

    def is_used_up(view: View) -> bool:
        """If the layer took only some of the columns, their weight would be stored and applied twice."""
        taken = np.concatenate([each.columns for each in views if each.source is view.source])
        return np.array_equal(np.sort(taken), np.arange(view.width)) and not view.source.is_graph_output()

    found = [linear for each in parts if is_used_up(each.view) and (linear := _linear(each.view))]
    return found if len(found) == len(parts) and all(linear.x is found[0].x for linear in found) else None


def take(op: Builder, x: Value, columns: Array) -> Value:
    """These places along the last axis."""
    start, stop = int(columns[0]), int(columns[-1]) + 1
    if np.array_equal(columns, np.arange(start, stop)):
        return op.slice(x, -1, start, stop)
    return op.Gather(x, columns, axis=-1)


def split_heads(op: Builder, rows: Value, count: int) -> Value:
    batch, length, width = rows.dims
    return op.move_axis(op.reshape(rows, [batch, length, count, width // count]), 2, 1)


def join_heads(op: Builder, heads: Value) -> Value:
    batch, count, length, width = heads.dims
    return op.reshape(op.move_axis(heads, 1, 2), [batch, length, count * width])


def in_rows(op: Builder, x: Value, layout: Layout, batch: Dim, length: Dim, width: int) -> Value:
    if layout is Layout.STEPS:
        return op.move_axis(op.reshape(x, [length, batch, width]), 0, 1)
    return op.reshape(x, [1 if layout is Layout.SHARED else batch, length, width])


class Operands:
    """Where a projection's columns are wanted in another order, its weight is regrouped, which costs no time."""

    def __init__(self, splice: Splice, attention: Attention) -> None:
        self.splice, self.op, self.attention, self.batch = splice, splice.op, attention, attention.batch
        self.all = (attention.query, attention.key, attention.value)

    def heads(self, heads: Heads) -> Value:
        """As (batch, head, token, width), before any rotation."""
        if heads.view.layout is not Layout.HEADS:
            return split_heads(self.op, self.rows(heads), heads.count)
        return self.op.reshape(self.splice.use(heads.view.source), [self.batch, heads.count, heads.length, heads.width])

    def rows(self, heads: Heads) -> Value:
        """As (batch, token, columns), before any rotation."""
        view = heads.view
        if view.layout is Layout.HEADS:
            return join_heads(self.op, self.heads(heads))
        if not view.is_whole and (projected := self._projected([heads])) is not None:
            return projected
        whole = in_rows(self.op, self.splice.use(view.source), view.layout, self.batch, heads.length, view.width)
        return take(self.op, whole, view.columns)

    def packed(self) -> Value | None:
        """Queries, keys and values side by side, if one product can give them."""
        first = self.all[0].view
        if any(each.view.layout is not first.layout or each.length != self.all[0].length for each in self.all):
            return None
        if all(each.view.source is first.source for each in self.all) and first.layout is not Layout.HEADS:
            columns = np.concatenate([each.view.columns for each in self.all])
            if np.array_equal(columns, np.arange(first.width)):
                source = self.splice.use(first.source)
                return in_rows(self.op, source, first.layout, self.batch, self.all[0].length, first.width)
        return self._projected(self.all)

    def _projected(self, parts: Sequence[Heads]) -> Value | None:
        joined = self.joined_projection(parts)
        if joined is None:
            return None
        product = self.op.MatMul(joined.x, joined.weight)
        return product + joined.bias if joined.has_bias else product

    def joined_projection(self, parts: Sequence[Heads]) -> Projection | None:
        """One projection that gives these side by side."""
        found = projections(self.attention, parts)
        if found is None:
            return None
        op, use = self.op, self.splice.use
        weights, biases = [], []
        for linear, each in zip(found, parts, strict=True):
            weight, columns = use(linear.weight), each.view.columns
            weights.append(take(op, op.Transpose(weight) if linear.is_transposed else weight, columns))
            zeros = np.zeros(len(columns), np.float32)
            biases.append(op.tensor(zeros) if linear.bias is None else take(op, use(linear.bias), columns))
        weight, bias = op.Concat(*weights, axis=1), op.Concat(*biases, axis=0)
        x = in_rows(op, use(found[0].x), parts[0].view.layout, self.batch, parts[0].length, fixed(weight.dims[0]))
        return Projection(x, weight, bias, any(linear.bias for linear in found))
