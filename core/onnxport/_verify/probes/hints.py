"""What the graphs say about where a model's behaviour changes."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from onnxport._model.facts import origins
from onnxport._model.graphs import SOURCE_OP
from onnxport._verify.sides.traits import COMPARISONS, constant_of, values_from_inputs, with_bodies

LIMITS = frozenset({"Clip", "Max", "Min"})
_COUNTING = frozenset({"Add", "Div", "Mod", "Sub", "Trilu"})
# For each op, its operands that decide a size or how long it runs.
_SIZING = {"ConstantOfShape": [0], "Expand": [1], "Loop": [0, 1], "OneHot": [1], "Pad": [1], "Range": [0, 1, 2]}
_SIZING |= {"Resize": [2, 3], "Tile": [1], "RoiAlign": [1], "MaxUnpool": [2], "DFT": [1], "Col2Im": [1]}
# The result of these is no larger than their input has elements.
_BOUNDED = COMPARISONS | {"ArgMax", "ArgMin", "IsInf", "IsNaN", "NonMaxSuppression", "NonZero", "Shape", "Size"}
# The model's own ops for missing values. A translation may also test for NaN, as that of a sort does.
_ABOUT_NAN = re.compile("nan|finite|is_?inf", re.IGNORECASE)
_INVERSES = {"Add": operator.sub, "Sub": operator.add, "Mul": operator.truediv, "Div": operator.mul}
_HALVES = (-2.5, -0.5, 0.5, 2.5, 12.5, 62.5, 127.5)
_FEW, _SHORTEST, _LONGEST = 16, 8, 1 << 20


@dataclass
class Hints:
    thresholds: set[float] = field(default_factory=set)
    """The numbers that values are compared with or clipped to."""
    lengths: set[int] = field(default_factory=set)
    """The numbers that sizes and positions are compared with, and the lengths of tables of positions."""
    sizing: set[str] = field(default_factory=set)
    """The inputs whose values decide a size, or when a loop ends. Extreme values there might never finish."""
    joined: set[tuple[str, int]] = field(default_factory=set)
    """The axes of inputs that are joined to something new, as a cache is. These start empty."""
    expects_nan: bool = False

    @classmethod
    def of(cls, models: Iterable[ir.Model]) -> Hints:
        hints = cls()
        for graph in (model.graph for model in models):
            from_inputs = values_from_inputs(graph)
            for node in graph.all_nodes():
                hints._read(node, node.graph is not graph or not from_inputs.isdisjoint(node.inputs))
            hints.sizing |= _sizing_inputs(graph)
        return hints

    def _read(self, node: ir.Node, follows_inputs: bool) -> None:
        first = node.inputs[0] if node.inputs else None
        if first is None:
            return
        if follows_inputs and node.op_type in COMPARISONS | {"Round"}:
            edges = _HALVES if node.op_type == "Round" else _numbers(node.inputs)
            self.thresholds.update(number for edge in edges for number in _at_the_input(first, edge))
        counts = first.dtype is not None and first.dtype.is_integer()
        if node.op_type in COMPARISONS | LIMITS:
            self.thresholds.update(_numbers(node.inputs) if follows_inputs else ())
            self._add_lengths(_numbers(node.inputs) if counts or not follows_inputs else ())
        elif node.op_type in _COUNTING and (counts or node.op_type == "Trilu"):
            self._add_lengths(_numbers(node.inputs))
        elif node.op_type in ("Gather", "Slice") and (table := constant_of(first)) is not None:
            self._add_lengths(() if follows_inputs else table.shape.numpy()[:-1] or table.shape.numpy())
        elif node.op_type == "Slice" and first.shape is not None and len(node.inputs) > 3:
            axes = [int(axis) for axis in _numbers(node.inputs[3:4]) if -len(first.shape) <= axis < len(first.shape)]
            if any(not isinstance(first.shape[axis], int) for axis in axes):
                self._add_lengths(_numbers(node.inputs[1:3]))
        elif node.op_type == "Concat":
            axis, parts = node.attributes.get_int("axis", 0), [each for each in node.inputs if not constant_of(each)]
            for part in parts if len(set(parts)) > 1 else ():
                if part is not None and part.is_graph_input() and part.shape:
                    self.joined.add((str(part.name), axis % len(part.shape)))
        elif node.op_type in ("IsNaN", "IsInf") and _ABOUT_NAN.search(node.metadata_props.get(SOURCE_OP, "")):
            self.expects_nan = self.expects_nan or any(each.is_graph_input() for each in origins(first))

    def _add_lengths(self, numbers: Iterable[float]) -> None:
        self.lengths.update(int(abs(each)) for each in numbers if _SHORTEST <= abs(each) <= _LONGEST)


def _numbers(values: Sequence[ir.Value | None]) -> Iterator[float]:
    for tensor in map(constant_of, values):
        if tensor is not None and tensor.size <= _FEW and tensor.dtype not in (ir.DataType.BOOL, ir.DataType.STRING):
            numbers = tensor.numpy().astype(np.float64).reshape(-1)
            yield from numbers[np.abs(numbers) < 2.0**62].tolist()


def _at_the_input(value: ir.Value | None, number: float) -> Iterator[float]:
    """The round number that an input must hold for `value` to be `number`, if only scaling and shifting lie between."""
    while value is not None and (node := value.producer()):
        constants = list(_numbers(node.inputs[1:]))
        if node.op_type in _INVERSES and len(constants) == 1 and constants[0]:
            number = _INVERSES[node.op_type](number, constants[0])
        elif node.op_type != "Cast":
            return
        value = node.inputs[0]
    if abs(number) < 2.0**62 and math.isclose(number, rounded := round(number * 16) / 16, rel_tol=1e-6):
        yield rounded


def _sizing_inputs(graph: ir.Graph) -> set[str]:
    pending: list[ir.Value | None] = []
    for node in graph.all_nodes():
        pending += [node.inputs[index] for index in _SIZING.get(node.op_type, ()) if index < len(node.inputs)]
        if node.op_type == "Loop" and _may_not_end(node):
            pending += [value for inner in with_bodies(node) for value in inner.inputs]
    seen: set[ir.Value] = set()
    while pending:
        if (value := pending.pop()) is not None and value not in seen:
            seen.add(value)
            if (producer := value.producer()) and producer.op_type not in _BOUNDED:
                pending += [each for inner in with_bodies(producer) for each in inner.inputs]
    return {str(value.name) for value in graph.inputs if value in seen}


def _may_not_end(loop: ir.Node) -> bool:
    count = constant_of(loop.inputs[0])
    return loop.inputs[0] is None or (count is not None and int(count.numpy().max()) > _LONGEST)
