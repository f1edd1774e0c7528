"""Follows elements of a tensor back through the ops that only move them.

Models lay their heads out in countless ways. So no layout is matched: each dynamic size is given a large prime, and
the flat indices of some rows are traced to where they came from.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from onnxport._fuse.base.reading import NoMatch, dims, expect, made_by, scalar, scaling
from onnxport._model.arrays import Array
from onnxport._model.sizes import Dim, evaluate, symbols
from onnxport._optimise.editing import op_set, operand, optional, small_array, source_of

RESHAPES = op_set("Flatten Identity Reshape Squeeze Unsqueeze")
# Large enough to leave several frames after the strides of an audio model.
_FIRST_SIZE = 2003
_MOST_ELEMENTS = 2**62


class Elements(NamedTuple):
    """`factor` times the elements of `value` at these flat indices."""

    value: ir.Value
    flat: Array
    factor: float = 1.0


class Tracer:
    def __init__(self) -> None:
        self._sizes: dict[str, int] = {}
        self._primes = (n for n in itertools.count(_FIRST_SIZE) if all(n % d for d in range(2, math.isqrt(n) + 1)))

    def size(self, dim: Dim) -> int:
        if isinstance(dim, int):
            return dim
        for name in sorted(symbols(dim).difference(self._sizes)):
            self._sizes[name] = next(self._primes)
        return evaluate(dim, self._sizes)

    def shape(self, of: ir.Value | Sequence[Dim]) -> tuple[int, ...]:
        shape = tuple(map(self.size, dims(of) if isinstance(of, ir.Value) else of))
        expect(all(size > 0 for size in shape) and math.prod(shape) < _MOST_ELEMENTS)
        return shape

    def trail(self, start: Elements) -> Iterator[Elements]:
        """The same numbers in each earlier tensor that holds them all. An output ends it: it is computed anyway."""
        here: Elements | None = start
        while here is not None:
            yield here
            here = None if here.value.is_graph_output() else self.back(here)

    def back(self, here: Elements) -> Elements | None:
        """One step, or None if the node computes something."""
        try:
            if scaled := scaling(here.value):
                return self.spread(here._replace(factor=here.factor * scaled[1]), scaled[0])
            node = source_of(here.value, "Expand", "Gather", "Slice", "Split", "Tile", "Transpose", *RESHAPES)
            return None if node is None else Elements(operand(node), self._moved(node, here), here.factor)
        except NoMatch:
            return None

    def counted(self, start: Elements) -> Elements:
        """The elements as places in 0, 1, 2, ..., which are also their values."""
        *_, end = self.trail(start)
        if (constant := end.value.const_value) is not None:
            expect(np.array_equal(constant.numpy().ravel(), np.arange(constant.size)))
        else:
            count = made_by(end.value, "Range")
            expect(scalar(count.inputs[0]) == 0 and scalar(count.inputs[2]) == 1)
        expect(end.factor == 1)
        return end

    def spread(self, here: Elements, source: ir.Value) -> Elements:
        """The elements of `source` that broadcasting puts at these places."""
        return Elements(source, broadcast(here.flat, self.shape(here.value), self.shape(source)), here.factor)

    def parts(self, here: Elements, concat: ir.Node) -> Iterator[tuple[Array, Elements]]:
        """For each input of a Concat, which of the elements come from it, and where they lie in it."""
        place = unravel(here.flat, self.shape(here.value))
        axis, start = concat.attributes["axis"].as_int(), 0
        expect(isinstance(dims(here.value)[axis], int))
        for part in filter(None, concat.inputs):
            shape = self.shape(part)
            inside = (place[axis] >= start) & (place[axis] < start + shape[axis])
            moved = [each[inside] for each in place]
            moved[axis] -= start
            yield inside, Elements(part, ravel(moved, shape), here.factor)
            start += shape[axis]

    def _moved(self, node: ir.Node, here: Elements) -> Array:
        old, new = self.shape(operand(node)), self.shape(here.value)
        if node.op_type in RESHAPES:
            expect(math.prod(old) == math.prod(new))
            return here.flat
        if node.op_type in ("Expand", "Tile"):
            return broadcast(here.flat, new, old)
        place = unravel(here.flat, new)
        if node.op_type == "Transpose":
            order = node.attributes.get_ints("perm", range(len(old))[::-1])
            place = [place[axis] for axis in np.argsort(order)]
        elif node.op_type == "Split":
            axis = node.attributes.get_int("axis", 0)
            expect(isinstance(dims(operand(node))[axis], int))
            place[axis] += sum(self.shape(earlier)[axis] for earlier in node.outputs[: here.value.index()])
        elif node.op_type == "Gather":
            axis, chosen = node.attributes.get_int("axis", 0) % len(old), _constant(node.inputs[1])
            expect(chosen.size == 1 and isinstance(dims(operand(node))[axis], int))
            place[axis : axis + chosen.ndim] = [np.full_like(here.flat, chosen.item() % old[axis])]
        else:
            for axis, taken in _slices(node):
                expect(isinstance(dims(operand(node))[axis], int) and taken.step > 0)
                place[axis] = place[axis] * taken.step + taken.indices(old[axis])[0]
        return ravel(place, old)


def _constant(value: ir.Value | None) -> Array:
    array = small_array(value)
    if array is None:
        raise NoMatch
    return array


def _slices(node: ir.Node) -> Iterator[tuple[int, slice]]:
    starts, ends = _constant(node.inputs[1]).tolist(), _constant(node.inputs[2]).tolist()
    axes = _constant(node.inputs[3]).tolist() if optional(node, 3) else range(len(starts))
    steps = _constant(node.inputs[4]).tolist() if optional(node, 4) else [1] * len(starts)
    return zip(axes, map(slice, starts, ends, steps), strict=True)


def unravel(index: Array, shape: Sequence[int]) -> list[Array]:
    place = []
    for size in reversed(shape):
        index, within = np.divmod(index, size)
        place.append(within)
    return place[::-1]


def ravel(place: Sequence[Array], shape: Sequence[int]) -> Array:
    index = np.zeros((), np.int64)
    for within, size in zip(place, shape, strict=True):
        index = index * size + within
    return index


def broadcast(index: Array, shape: Sequence[int], smaller: Sequence[int]) -> Array:
    """Flat indices in a tensor of shape `smaller`, which is repeated to fill `shape`."""
    expect(len(smaller) <= len(shape))
    place = unravel(index, shape)[len(shape) - len(smaller) :]
    inside = [within % size for within, size in zip(place, smaller, strict=True)]
    return np.broadcast_to(ravel(inside, smaller), index.shape)
