"""What a capture took for granted about dynamic sizes, such as the side of an `if` that the example fell on."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.utils._pytree import tree_leaves

from onnxport_torch._capture.axes import Input
from onnxport_torch._capture.locations import source_line

_LARGEST_SIZE, _GROWTH, _MOST_ELEMENTS, _MOST_PROBES = 1100, 4, 2**22, 8


class Assumptions:
    def __init__(self, program: ExportedProgram, examples: Sequence[torch.Tensor], inputs: Sequence[Input]) -> None:
        """`examples` are the program's own stand-ins for `inputs`."""
        self._inputs, self._ranges, self._graph = inputs, program.range_constraints, program.graph
        symbolic = [
            (size.node, axis)  # type: ignore[attr-defined]
            for example, each in zip(examples, inputs, strict=True)
            for index, axis in each.axes.items()
            if isinstance(size := example.shape[index], torch.SymInt)
        ]
        # Conditions speak of each axis by the symbol that it had before torch found it equal to another.
        self._axes = {symbol: axis for node, axis in symbolic for symbol in (node._expr, node.expr) if symbol.is_Symbol}
        guards = symbolic[0][0].shape_env.guards if symbolic else ()
        self._conditions = [each for each in dict.fromkeys(guard.expr for guard in guards) if self._is_ours(each)]

    def _is_ours(self, condition: Any) -> bool:
        return bool(condition.free_symbols) and condition.free_symbols <= self._axes.keys()

    def notes(self) -> Iterator[str]:
        for node in self._graph.nodes:
            if getattr(node.target, "overloadpacket", None) is torch.ops.aten.squeeze:
                shape = node.args[0].meta["val"].shape
                axes = tree_leaves(node.args[1:]) or range(len(shape))
                if any(isinstance(shape[axis], torch.SymInt) for axis in axes if shape):
                    where = source_line(node) or node.name
                    yield f"torch squeezes a dynamic axis away where its size is 1, and the file never does ({where})"
        for symbol, axis in self._axes.items():
            if (dimension := axis.plain) is None or (found := self._ranges.get(symbol)) is None:
                continue
            limits = [f"at least {found.lower}"] * bool(found.lower > max(dimension.minimum, 2))
            limits += [f"at most {found.upper}"] * bool(found.upper < (dimension.maximum or 2**31 - 1))
            if limits:
                yield f"the capture follows the model's path for when '{dimension.name}' is {' and '.join(limits)}"

    def counterexamples(self, start: Mapping[str, int]) -> list[dict[str, int]]:
        """Sizes that break an assumption: there the model may take another path than the file."""
        found: list[dict[str, int]] = []
        for condition in self._conditions:
            if len(found) < _MOST_PROBES and all(self._holds(condition, sizes) for sizes in found):
                tries = (sizes for sizes in self._candidates(condition, start) if self._is_fair(sizes, start))
                found += next(([sizes] for sizes in tries if not self._holds(condition, sizes)), [])
        return found

    def _holds(self, condition: Any, sizes: Mapping[str, int]) -> bool:
        values = {symbol: sympy.Integer(self._axes[symbol].at(sizes)) for symbol in condition.free_symbols}
        try:
            return bool(condition.xreplace(values))
        except (ArithmeticError, AssertionError, TypeError):  # The sizes are too small for some layer.
            return True

    def _candidates(self, condition: Any, start: Mapping[str, int]) -> Iterator[dict[str, int]]:
        names = sorted({each.name for symbol in condition.free_symbols for each, _ in self._axes[symbol].terms})
        numbers = sorted(abs(int(number)) + step for number in condition.atoms(sympy.Integer) for step in (0, 1))
        for name in names:
            size = start[name]
            growing = [size * 2**power for power in range(1, 10)]
            others = [start[other] + step for other in names for step in (0, 1, -1)]
            for candidate in dict.fromkeys([*others, *numbers, size // 2, 2, *growing]):
                yield {**start, name: candidate}

    def _is_fair(self, sizes: Mapping[str, int], start: Mapping[str, int]) -> bool:
        """Whether `sizes` are in the user's ranges, and small enough to run."""
        for dimension in (term for each in self._inputs for axis in each.axes.values() for term, _ in axis.terms):
            largest = min(dimension.maximum or math.inf, max(_LARGEST_SIZE, _GROWTH * start[dimension.name]))
            if not dimension.minimum <= sizes[dimension.name] <= largest:
                return False
        return self._elements(sizes) <= max(_MOST_ELEMENTS, _GROWTH * self._elements(start))

    def _elements(self, sizes: Mapping[str, int]) -> int:
        return sum(math.prod(shape_at(each, sizes)) for each in self._inputs)


def shape_at(given: Input, sizes: Mapping[str, int]) -> list[int]:
    return [given.axes[index].at(sizes) if index in given.axes else n for index, n in enumerate(given.example.shape)]
