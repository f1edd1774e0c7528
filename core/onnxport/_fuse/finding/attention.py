"""Finds attention layers, and describes each by what it computes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from onnxport._fuse.base.reading import NoMatch, dims, expect, fixed, made_by
from onnxport._fuse.finding.elements import Elements, Tracer, broadcast
from onnxport._fuse.finding.heads import Grid, Layout, View
from onnxport._fuse.finding.rotary import Rotation, find_rotation
from onnxport._fuse.finding.scores import Scores, Term, find_scores, hides_later_keys, simplified, zeroed_result
from onnxport._model.arrays import Array
from onnxport._model.sizes import Dim, may_be_zero, product, terms_of
from onnxport._optimise.editing import attributes_of, operand, optional


@dataclass(frozen=True)
class Heads:
    """Queries, keys or values: `count` heads of `width` columns for each of `length` tokens."""

    view: View
    count: int
    width: int
    length: Dim
    rotation: Rotation | None = None


@dataclass(frozen=True)
class Cache:
    """Keys and values of earlier tokens, as (batch, head, token, width), and the same with the new ones after them."""

    past: tuple[ir.Value, ir.Value]
    present: tuple[ir.Value, ir.Value]


@dataclass(frozen=True)
class Attention:
    node: ir.Node
    """Where the values are mixed."""
    result: ir.Value
    """Its elements are in the order (batch, head, token, width)."""
    batch: Dim
    total: Dim
    """How many keys there are, with those in the cache."""
    query: Heads
    key: Heads
    value: Heads
    """With a cache, `key` and `value` are the new ones."""
    cache: Cache | None
    scale: float
    softcap: float
    terms: tuple[Term, ...]
    sinks: ir.Value | None
    is_causal: bool
    """Whether, apart from the terms, the nth query sees only the first n keys."""
    zeroes_empty_rows: bool


def find_attention(graph: ir.Graph, *, whole: bool) -> Iterator[Attention]:
    """Unless `whole`, a layer starts after its rotation and its cache."""
    tracer = Tracer()
    claimed: set[ir.Value] = set()
    for node in graph:
        if node.domain or node.op_type not in ("Attention", "MatMul") or node.outputs[0].dtype != DataType.FLOAT:
            continue
        try:
            found = _Finder(tracer, node, claimed, whole=whole).find()
        except NoMatch:
            continue
        claimed.update(found.cache.present if found.cache else ())
        yield found


class _Finder:
    def __init__(self, tracer: Tracer, node: ir.Node, claimed: set[ir.Value], *, whole: bool) -> None:
        self.tracer, self.node, self.claimed, self.whole = tracer, node, claimed, whole
        self.is_one_op = node.op_type == "Attention"
        self.scores = _scores_of_op(node) if self.is_one_op else find_scores(operand(node))
        self.operands = [operand(self.scores.product, 0), operand(self.scores.product, 1)]
        self.operands.append(operand(node, 2 if self.is_one_op else 1))
        expect(all(len(dims(each)) >= 3 for each in self.operands))

    def find(self) -> Attention:
        """Where batch and heads share an axis, the queries' origin tells how many heads there are."""
        result = self.node.outputs[0]
        leading = dims(result)[:-2]
        counts = [fixed(leading[-1])] if len(leading) > 1 else _divisors(math.gcd(*terms_of(leading[0]).values()))
        found = []
        for count in counts:
            try:
                found.append(self.with_heads(product(leading) // count, count))
            except NoMatch:
                continue
            if found[-1].query.view.layout is not Layout.HEADS:
                return found[-1]
        expect(found)
        return found[-1]

    def with_heads(self, batch: Dim, count: int) -> Attention:
        scores, result = self.scores, self.node.outputs[0]
        length, width, value_width = dims(result)[-2], fixed(dims(self.operands[0])[-1]), fixed(dims(result)[-1])
        total = dims(self.operands[2])[-2]
        expect(dims(self.operands[0])[-2] == length)
        expect(not any(map(may_be_zero, (batch, length, total))))  # The fused ops take no empty tensors.
        expect(all(_fits(term, batch, count) for term in scores.terms))
        queries, keys = Grid(self.tracer, batch, length), Grid(self.tracer, batch, total)

        query, factor = self.heads(queries, self.start(0, queries, count, width), scaled=True)
        key_start, value_start = self.start(1, keys, count, width), self.start(2, keys, count, value_width)
        key_start, value_start = _without_repeats(self.tracer, key_start, value_start)
        try:
            cache, key, value, key_factor = self.cached(keys, key_start, value_start)
        except NoMatch:
            cache, (key, key_factor) = None, self.heads(keys, key_start, scaled=True)
            value = _unturned(keys, value_start)

        scale = scores.scale * factor * key_factor
        expect(0 < scale < math.inf)
        zeroed, terms = zeroed_result(result, scores.terms), simplified(scores.terms)
        is_causal = self.is_one_op and bool(self.node.attributes.get_int("is_causal", 0))
        if len(terms) == 1 and hides_later_keys(self.tracer, terms[0]):
            terms, is_causal = (), True
        return Attention(
            self.node,
            zeroed or result,
            batch,
            total,
            query,
            key,
            value,
            cache,
            scale,
            scores.softcap,
            terms,
            scores.sinks,
            is_causal=is_causal,
            zeroes_empty_rows=bool(terms) and (bool(zeroed) or self.is_one_op),
        )

    def start(self, which: int, grid: Grid, count: int, width: int) -> Elements:
        """Where each head's columns lie in an operand, which may be broadcast."""
        value, (sample, head, token, column) = self.operands[which], grid.place(count, width)
        shape, group = self.tracer.shape(value), sample * count + head
        if self.is_one_op:
            group = sample * shape[1] + head // (count // shape[1])
        else:
            whole = self.node.outputs[0] if which == 2 else self.scores.product.outputs[0]
            group = broadcast(group, self.tracer.shape(whole)[:-2], shape[:-2])
        if which == 1 and not self.is_one_op:
            expect(dims(value)[-2:] == (width, grid.dims[1]))
            return Elements(value, (group * width + column) * grid.length + token)
        return Elements(value, (group * grid.length + token) * width + column)

    def cached(self, grid: Grid, key: Elements, value: Elements) -> tuple[Cache, Heads, Heads, float]:
        """Keys and values that are each a join of old and new tokens."""
        expect(self.whole)
        joins, factors = [], []
        for start in (key, value):
            *_, end = self.tracer.trail(start)
            _, count, width = start.flat.shape
            join = made_by(end.value, "Concat")
            expect(len(join.inputs) == 2 and join.attributes["axis"].as_int() in (2, -2))
            expect(join.graph is self.node.graph and end.value not in self.claimed)
            expect(dims(end.value) == (grid.dims[0], count, grid.dims[1], width))
            expect(np.array_equal(end.flat, grid.in_heads(count, width)))
            joins.append(join)
            factors.append(end.factor)
        length = dims(operand(joins[0], 1))[2]
        expect(factors[1] == 1 and dims(operand(joins[1], 1))[2] == length and joins[0] is not joins[1])
        new = Grid(self.tracer, grid.dims[0], length)
        new_key, new_value = (
            Elements(operand(join, 1), new.in_heads(*start.flat.shape[1:]))
            for join, start in zip(joins, (key, value), strict=True)
        )
        cache = Cache((operand(joins[0]), operand(joins[1])), (joins[0].outputs[0], joins[1].outputs[0]))
        return cache, self.heads(new, new_key, scaled=False)[0], _unturned(new, new_value), factors[0]

    def heads(self, grid: Grid, start: Elements, *, scaled: bool) -> tuple[Heads, float]:
        """If `scaled`, a constant factor is taken out, and returned."""
        _, count, width = start.flat.shape
        try:
            expect(self.whole)
            plain, rotation = find_rotation(grid, start)
            expect(scaled or plain.factor == 1)
            view, factor = grid.earliest_view(plain, scaled=scaled)
        except NoMatch:
            rotation, (view, factor) = None, grid.earliest_view(start, scaled=scaled)
        return Heads(view, count, width, grid.dims[1], rotation), factor


def _scores_of_op(node: ir.Node) -> Scores:
    """ONNX's own op, as a translator writes it."""
    attributes, mask = attributes_of(node), optional(node, 3)
    expect(len(node.inputs) <= 4 and len(node.outputs) == 1 and attributes.keys() <= {"is_causal", "scale"})
    expect(len(dims(operand(node))) == 4 and (mask is None or mask.dtype == DataType.FLOAT))
    *leading, width = dims(operand(node))
    terms = [] if mask is None else [Term(mask, (*leading, dims(operand(node, 1))[2]))]
    return Scores(node, attributes.get("scale", fixed(width) ** -0.5), terms=terms)


def _divisors(number: int) -> list[int]:
    return [each for each in range(min(number, 256), 0, -1) if number % each == 0]


def _fits(term: Term, batch: Dim, count: int) -> bool:
    """Whether it can be given the axes (batch, head, query, key) without being repeated."""
    leading = dims(term.value)[:-2]
    return term.scores[:-2] == (batch, count) or product(leading) in (1, batch * count)


def _without_repeats(tracer: Tracer, *starts: Elements) -> Sequence[Elements]:
    """Only the first of each run of heads that have the same keys and values."""
    ends: list[Array] = [list(tracer.trail(start))[-1].flat for start in starts]
    count = ends[0].shape[1]
    for run in _divisors(count):
        if all(np.array_equal(end, end[:, ::run].repeat(run, 1)) for end in ends):
            # Each must start after the repeats are undone, since they look like whole heads before that.
            undone = (
                next(here for here in tracer.trail(start) if run == 1 or _repeats(here.flat, run)) for start in starts
            )
            return [here._replace(flat=here.flat[:, ::run]) for here in undone]
    raise NoMatch


def _repeats(index: Array, run: int) -> bool:
    return np.array_equal(index, index[:, ::run].repeat(run, 1))


def _unturned(grid: Grid, start: Elements) -> Heads:
    expect(start.factor == 1)
    _, count, width = start.flat.shape
    return Heads(grid.earliest_view(start, scaled=False)[0], count, width, grid.dims[1])
