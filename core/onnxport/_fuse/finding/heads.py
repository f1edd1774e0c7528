"""Where the queries, keys or values of an attention layer come from."""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnxport._fuse.base.reading import NoMatch, dims
from onnxport._fuse.finding.elements import Elements, Tracer
from onnxport._model.arrays import Array
from onnxport._model.sizes import Dim, product

_DRAWN_ROWS = 6


class Layout(enum.Enum):
    """How a tensor's elements lie in memory, whatever its shape."""

    ROWS = "batch, token, columns"
    STEPS = "token, batch, columns"
    SHARED = "token, columns; the same for the whole batch"
    HEADS = "batch, head, token, width"


@dataclass(frozen=True, eq=False)
class View:
    """A tensor read as rows of `width` columns, one row for each token, of which `columns` are meant."""

    source: ir.Value
    layout: Layout
    width: int
    columns: Array

    @property
    def is_whole(self) -> bool:
        return np.array_equal(self.columns, np.arange(self.width))

    @property
    def key(self) -> tuple[object, ...]:
        return self.source, self.layout, self.columns.tobytes()


class Grid:
    """Some tokens of a batch. Arrays of indices have the axes (these tokens, heads, width)."""

    def __init__(self, tracer: Tracer, batch: Dim, length: Dim) -> None:
        self.tracer, self.dims = tracer, (batch, length)
        self.batch, self.length = tracer.shape(self.dims)
        drawn = np.random.default_rng(0).integers([self.batch, self.length], size=(_DRAWN_ROWS, 2))
        rows = np.minimum(
            [[0, 0], [0, 1], [1, 0], [self.batch, self.length], *drawn], [self.batch - 1, self.length - 1]
        )
        self.sample, self.token = rows.T[:, :, None, None]

    def place(self, heads: int, width: int) -> list[Array]:
        return list(np.broadcast_arrays(self.sample, np.arange(heads)[:, None], self.token, np.arange(width)))

    def in_heads(self, heads: int, width: int) -> Array:
        sample, head, token, column = self.place(heads, width)
        index: Array = ((sample * heads + head) * self.length + token) * width + column
        return index

    def view(self, here: Elements, *, shared: bool = False) -> View | None:
        """How these elements lie in their tensor, if that is one of the layouts."""
        try:
            count, size = product(dims(here.value)), math.prod(self.tracer.shape(here.value))
        except NoMatch:
            return None
        batch, length = self.dims
        rows = {
            Layout.ROWS: (batch * length, self.sample * self.length + self.token),
            Layout.STEPS: (batch * length, self.token * self.batch + self.sample),
            **({Layout.SHARED: (length, self.token)} if shared else {}),
        }
        for layout, (tokens, row) in rows.items():
            width = size // self.tracer.size(tokens)
            columns = here.flat - row * width
            if (
                count == tokens * width
                and (columns == columns[0]).all()
                and 0 <= columns.min() <= columns.max() < width
            ):
                return View(here.value, layout, width, columns[0].ravel())
        _, heads, width = here.flat.shape
        if count == batch * length * heads * width and np.array_equal(here.flat, self.in_heads(heads, width)):
            return View(here.value, Layout.HEADS, heads * width, np.arange(heads * width))
        return None

    def earliest_view(self, start: Elements, *, scaled: bool, shared: bool = False) -> tuple[View, float]:
        """The first tensor that holds these elements in a known layout, and, if `scaled`, a factor that they lack."""
        for here in reversed(list(self.tracer.trail(start))):
            if (scaled or here.factor == start.factor) and (view := self.view(here, shared=shared)):
                return view, here.factor
        raise NoMatch
