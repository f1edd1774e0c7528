"""What a bias looks like for ordinary inputs. This only chooses the faster form; each form checks its own premise."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from onnxport._fuse.base.reading import NoMatch, dims, expect
from onnxport._fuse.finding.attention import Attention
from onnxport._fuse.finding.scores import HIDING
from onnxport._model.arrays import Array
from onnxport._model.graphs import bodies
from onnxport._model.sizes import Dim, evaluate, symbols
from onnxport._optimise.editing import op_set, operand
from onnxport._optimise.evaluation import RANDOM, evaluator

_SHORT, _LONGEST_WINDOW = 3, 2**17
_MOST_ELEMENTS, _MOST_DEPTH = 2**23, 100
_COSTLY = op_set("Attention Conv Gemm LayerNormalization MatMul") | RANDOM


@dataclass(frozen=True)
class Habit:
    is_empty: bool = False
    """The bias is all zeros."""
    is_causal: bool = False
    """No query sees a later key."""
    is_only_causal: bool = False
    """And it adds nothing to the other keys."""
    window: int | None = None
    """How many keys a query sees at most."""


def habit_of(attention: Attention, opset: int) -> Habit:
    # Which of its two values a mask has for an ordinary token is not known.
    for ordinary in (1, 0):
        try:
            bias = _bias(attention, _Run(opset, ordinary, {}))
        except NoMatch:
            break
        length, total = bias.shape[-2:]
        later = np.arange(total) > np.arange(total - length, total)[:, None]
        if later.any() and (bias[..., later] < HIDING).all() and (bias.max(-1) > HIDING).all():
            window = _window(attention, opset, ordinary)
            return Habit(is_causal=True, is_only_causal=not window and not bias[..., ~later].any(), window=window)
        if not bias.any():
            return Habit(is_empty=True)
    return Habit()


def _window(attention: Attention, opset: int, ordinary: int) -> int | None:
    """Asks what the last query sees after very many tokens."""
    past = symbols(attention.total - attention.query.length)
    sizes = dict.fromkeys(symbols(attention.batch) | symbols(attention.query.length), 1)
    try:
        expect(past)
        bias = _bias(attention, _Run(opset, ordinary, sizes | dict.fromkeys(past, _LONGEST_WINDOW)))
    except NoMatch:
        return None
    seen: Array = bias[:, -1].max(0) > HIDING
    return None if seen[0] or not seen.any() else len(seen) - int(seen.argmax())


def _bias(attention: Attention, run: _Run) -> Array:
    shape = run.shape((attention.query.length, attention.total))
    bias = np.zeros((1, *shape), np.float32)
    if attention.is_causal:
        bias = np.triu(np.full_like(bias, -np.inf), 1)
    for term in attention.terms:
        given = np.atleast_2d(run.array(term.value))
        given = given.reshape(-1, *given.shape[-2:])
        count = min(len(given), len(bias)) if 1 not in (len(given), len(bias)) else None
        given, bias = given[:count], bias[:count]
        with np.errstate(all="ignore"):
            bias = bias + given * term.factor if term.fill is None else np.where(given == term.hides, term.fill, bias)
    return bias


class _Run:
    """Computes cheap values of the graph, for inputs without padding."""

    def __init__(self, opset: int, ordinary: int, sizes: Mapping[str, int]) -> None:
        self.opset, self.ordinary, self.sizes = opset, ordinary, sizes
        self.known: dict[ir.Value, Array] = {}

    def shape(self, of: tuple[Dim, ...], most: float = _MOST_ELEMENTS) -> list[int]:
        shape = [evaluate(dim, {name: self.sizes.get(name, _SHORT) for name in symbols(dim)}) for dim in of]
        expect(all(size > 0 for size in shape) and math.prod(shape) <= most)
        return shape

    def array(self, value: ir.Value, depth: int = 0) -> Array:
        if value not in self.known:
            expect(depth < _MOST_DEPTH)
            node = value.producer()
            if value.const_value is not None:
                self.known[value] = value.const_value.numpy()
            elif node is None:
                self.known[value] = self.given(value)
            else:
                self.known.update(zip(node.outputs, self.results(node, depth + 1), strict=False))
        return self.known[value]

    def given(self, value: ir.Value) -> Array:
        shape = self.shape(dims(value))
        assert value.dtype is not None
        if "position" in str(value.name) and shape and value.dtype != DataType.BOOL:
            return np.broadcast_to(np.arange(shape[-1]), shape).astype(value.dtype.numpy())
        return np.full(shape, self.ordinary, value.dtype.numpy())

    def results(self, node: ir.Node, depth: int) -> list[Array]:
        expect(not node.domain and node.op_type not in _COSTLY and not bodies(node))
        if node.op_type == "Shape":
            shape = np.array(self.shape(dims(operand(node)), math.inf), np.int64)
            return [shape[node.attributes.get_int("start") : node.attributes.get_int("end")]]
        shapes = [self.shape(dims(output)) for output in node.outputs]
        arrays = [None if value is None else self.array(value, depth) for value in node.inputs]
        try:
            results = evaluator(node, self.opset, shapes)(arrays)
        except Exception:  # These inputs are made up, and the model may not take them.
            raise NoMatch from None
        expect([list(each.shape) for each in results] == shapes)  # A table may be shorter than these sizes.
        return results
