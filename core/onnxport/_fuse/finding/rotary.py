"""Recognises a rotary embedding: pairs of a head's columns, each turned by an angle that depends on the token."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from onnxport._fuse.base.reading import NoMatch, dims, expect
from onnxport._fuse.finding.elements import Elements, Tracer
from onnxport._fuse.finding.heads import Grid, Layout, View
from onnxport._model.arrays import Array
from onnxport._optimise.editing import operand, optional, small_array, source_of


@dataclass(frozen=True, eq=False)
class Rotation:
    """(a, b) becomes (a cos - b sin, b cos + a sin). Columns beyond the pairs stay as they are."""

    cos: View
    sin: View
    interleaved: bool
    """Whether the two of a pair are neighbours. If not, one is in each half."""

    @property
    def pairs(self) -> int:
        return len(self.cos.columns)

    @property
    def is_shared(self) -> bool:
        """Whether all samples of a batch have the same angles."""
        return self.cos.layout is self.sin.layout is Layout.SHARED

    @property
    def key(self) -> tuple[object, ...]:
        return self.cos.key, self.sin.key, self.interleaved


class _Term(NamedTuple):
    """At the flat `places` of the result, it adds `data` times `table`."""

    places: Array
    data: Elements
    table: Elements | None


def find_rotation(grid: Grid, start: Elements) -> tuple[Elements, Rotation]:
    """The elements before they were turned, and how they were."""
    flat = start._replace(flat=start.flat.ravel())
    for data_side in (0, 1):
        try:
            terms = list(_terms(grid.tracer, flat, np.arange(flat.flat.size), data_side, summed=False))
            return _as_rotation(grid, terms, start.flat.shape)
        except NoMatch:
            continue
    raise NoMatch


def _terms(tracer: Tracer, here: Elements, places: Array, data_side: int, *, summed: bool) -> Iterator[_Term]:
    """Writes each element as a sum of at most two products."""
    for chosen, part in _origins(tracer, here):
        node = source_of(part.value, "Add", "Sub", "Mul")
        if node is not None and node.op_type == "Mul" and summed:
            data, table = (tracer.spread(part, operand(node, side)) for side in (data_side, 1 - data_side))
            for some, origin in _origins(tracer, data):
                yield _Term(places[chosen][some], origin, Elements(table.value, table.flat[some]))
        elif node is not None and not summed and node.op_type != "Mul" and _sums_products(tracer, node, part):
            for side, sign in enumerate((1, -1 if node.op_type == "Sub" else 1)):
                addend = tracer.spread(part._replace(factor=part.factor * sign), operand(node, side))
                yield from _terms(tracer, addend, places[chosen], data_side, summed=True)
        else:
            expect(not summed)
            yield _Term(places[chosen], part, None)


def _sums_products(tracer: Tracer, node: ir.Node, here: Elements) -> bool:
    ends = (list(tracer.trail(tracer.spread(here, operand(node, side))))[-1] for side in (0, 1))
    return all(source_of(end.value, "Mul") for end in ends)


def _origins(tracer: Tracer, here: Elements) -> Iterator[tuple[Array, Elements]]:
    """Follows elements through joins and changes of sign too. Yields which of them came from where."""
    *_, here = tracer.trail(here)
    if here.value.is_graph_output():
        yield np.arange(here.flat.size), here
    elif node := source_of(here.value, "Neg"):
        yield from _origins(tracer, Elements(operand(node), here.flat, -here.factor))
    elif (node := source_of(here.value, "Concat")) and _joins_columns(tracer, node):
        for inside, part in tracer.parts(here, node):
            if inside.any():
                yield from ((np.flatnonzero(inside)[some], origin) for some, origin in _origins(tracer, part))
    else:
        yield np.arange(here.flat.size), here


def _joins_columns(tracer: Tracer, concat: ir.Node) -> bool:
    """A join of tokens could have a part that none of the traced rows lies in."""
    rank = len(dims(concat.outputs[0]))
    return concat.attributes["axis"].as_int() % rank == rank - 1


def _as_rotation(grid: Grid, terms: list[_Term], shape: tuple[int, ...]) -> tuple[Elements, Rotation]:
    source, size = terms[0].data.value, int(np.prod(shape))
    expect(all(term.data.value is source for term in terms))
    factor = abs(terms[0].data.factor)
    expect(factor > 0 and all(abs(term.data.factor) == factor for term in terms))

    # For each element of the result, its one or two terms. A table is a number, and -1 stands for none.
    tables = list(dict.fromkeys(term.table.value for term in terms if term.table))
    fields, count = np.full((2, 4, size), -1), np.zeros(size, int)
    for term in terms:
        table = (tables.index(term.table.value), term.table.flat) if term.table else (-1, -1)
        row = np.broadcast_arrays(term.data.flat, int(np.sign(term.data.factor)), *table)
        fields[count[term.places], :, term.places] = np.transpose(row)
        count[term.places] += 1
    turned = int((count.reshape(shape)[0, 0] == 2).sum())
    expect(turned and turned % 2 == 0 and (count.reshape(shape) == 1 + (np.arange(shape[-1]) < turned)).all())

    # Of the two terms, one has the element's own column, which is the earlier one for the first of a pair.
    fields = fields.reshape(2, 4, *shape)
    for interleaved in (False, True):
        firsts = np.arange(0, turned, 2) if interleaved else np.arange(turned // 2)
        seconds = firsts + (1 if interleaved else turned // 2)
        swapped = np.zeros(shape, bool)
        swapped[..., firsts] = (fields[0, 0] > fields[1, 0])[..., firsts]
        swapped[..., seconds] = (fields[0, 0] < fields[1, 0])[..., seconds]
        own, other = np.where(swapped, fields[::-1], fields)
        paired = np.array_equal(other[0][..., firsts], own[0][..., seconds])
        if not paired or not np.array_equal(other[0][..., seconds], own[0][..., firsts]):
            continue
        expect((own[1] == 1).all() and (other[1][..., firsts] == -1).all() and (other[1][..., seconds] == 1).all())
        cos, sin = (_table(grid, tables, each[2:, ..., firsts], each[2:, ..., seconds]) for each in (own, other))
        return Elements(source, own[0], factor), Rotation(cos, sin, interleaved)
    raise NoMatch


def _table(grid: Grid, tables: list[ir.Value], of_firsts: Array, of_seconds: Array) -> View:
    """The one table from which both of each pair, in every head, take the same number."""
    (number, *others), first, second = np.unique([of_firsts[0], of_seconds[0]]), of_firsts[1], of_seconds[1]
    expect(not others and (first == first[:, :1]).all() and (second == second[:, :1]).all())
    one, two = (Elements(tables[number], index[:, :1]) for index in (first, second))
    expect(_hold_the_same(grid.tracer, one, two))
    view, _ = grid.earliest_view(one, scaled=False, shared=True)
    expect(view.layout is not Layout.HEADS)
    return view


def _hold_the_same(tracer: Tracer, one: Elements, two: Elements) -> bool:
    """Whether two sets of places in one tensor hold equal numbers, whatever the inputs."""
    if np.array_equal(one.flat, two.flat):
        return True
    value = one.value
    if value.const_value is not None:
        return _same_columns(value.const_value.numpy(), one.flat, two.flat)
    if (back := tracer.back(one)) and (other := tracer.back(two)):
        return _hold_the_same(tracer, back, other)
    if node := source_of(value, "Cast", "Cos", "Sin"):
        return _hold_the_same(tracer, Elements(operand(node), one.flat), Elements(operand(node), two.flat))
    if (node := source_of(value, "Concat")) and _joins_columns(tracer, node):
        wholes = [part for each in (one, two) for inside, part in tracer.parts(each, node) if inside.all()]
        if len(wholes) != 2 or wholes[0].value is not wholes[1].value:
            return False
        return _hold_the_same(tracer, *(part._replace(flat=part.flat.reshape(one.flat.shape)) for part in wholes))
    if (node := source_of(value, "Gather", "Slice")) and _picks_rows(node):
        width, table = tracer.shape(value)[-1], operand(node).const_value
        return table is not None and _same_columns(table.numpy(), one.flat, two.flat, width)
    return False


def _picks_rows(node: ir.Node) -> bool:
    rank = len(dims(operand(node)))
    axes = [node.attributes.get_int("axis", 0)] if node.op_type == "Gather" else small_array(optional(node, 3))
    return axes is not None and all(axis % rank != rank - 1 for axis in axes)


def _same_columns(table: Array, one: Array, two: Array, width: int | None = None) -> bool:
    """Whether the places are in the same rows, and in columns that are equal from top to bottom."""
    (rows, columns), (other_rows, other_columns) = (np.divmod(each, width or table.shape[-1]) for each in (one, two))
    pairs = np.unique(np.stack([columns.ravel(), other_columns.ravel()]), axis=1)
    return np.array_equal(rows, other_rows) and np.array_equal(table[..., pairs[0]], table[..., pairs[1]])
