"""What a capture took for granted about dynamic sizes, such as the side of an `if` that the example fell on."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram

from onnxport.plugin import Dim
from onnxport_torch._base import private
from onnxport_torch._capture.axes import Input
from onnxport_torch._capture.locations import source_line

_LARGEST_SIZE, _GROWTH, _MOST_ELEMENTS, _MOST_PROBES = 1100, 4, 2**22, 8
ASSUMED, NOTES = "onnxport.assumed", "onnxport.notes"
"""In the `meta` of a graph module: conditions that torch has not noted as guards, and lines for the report."""
Condition = tuple[Any, dict[object, Dim]]
"""A guard of another capture, with the size that each of its symbols stands for."""


def guards_of(examples: Iterable[torch.Tensor]) -> list[Any]:
    """The conditions on sizes that torch noted in the capture that these stand-ins belong to."""
    sizes: Iterator[Any] = (size for example in examples for size in example.shape if isinstance(size, torch.SymInt))
    return next((list(dict.fromkeys(guard.expr for guard in size.node.shape_env.guards)) for size in sizes), [])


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
        self._axes = {
            symbol: axis
            for node, axis in symbolic
            for symbol in (private.first_formula(node), node.expr)
            if symbol.is_Symbol
        }
        meta = program.graph_module.meta
        self._conditions = list(filter(self._is_ours, dict.fromkeys([*meta.get(ASSUMED, ()), *guards_of(examples)])))
        self._notes = meta.get(NOTES, ())
        checks = symbolic[0][0].shape_env.deferred_runtime_asserts.values() if symbolic else ()
        self._checks = [check.expr for each in checks for check in each]

    def _is_ours(self, condition: Any) -> bool:
        return bool(condition.free_symbols) and condition.free_symbols <= self._axes.keys()

    def adopt(self, conditions: Iterable[Condition], known: Mapping[object, Dim]) -> None:
        """Adds the conditions of single ops. `known` is the size that each of this program's formulas stands for."""
        formulas: dict[Dim | None, object] = {size: formula for formula, size in known.items()}
        for guard, sizes in conditions:
            ours = {symbol: formulas[sizes[symbol]] for symbol in guard.free_symbols if sizes.get(symbol) in formulas}
            if ours.keys() == guard.free_symbols and self._is_ours(condition := guard.xreplace(ours)):
                self._conditions += [condition] * (condition not in self._conditions)

    def notes(self) -> Iterator[str]:
        yield from self._notes
        for node in self._graph.nodes:
            if getattr(node.target, "overloadpacket", None) is torch.ops.aten.squeeze:
                shape = node.args[0].meta["val"].shape
                axes = private.tree_leaves(node.args[1:]) or range(len(shape))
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

    def multiples(self, start: Mapping[str, int]) -> dict[str, int]:
        """The dimensions that the capture holds for only in multiples of some number, with that number."""
        found = {}
        equations = [each for each in self._conditions if isinstance(each, sympy.Eq) and len(each.free_symbols) == 1]
        for symbol, axis in self._axes.items():
            own = [each for each in equations if symbol in each.free_symbols]
            if not own or axis.plain is None or not (size := start[name := axis.plain.name]):
                continue
            fitting = (step for step in itertools.count(1) if step > size or self._all_hold(own, {name: size + step}))
            step = next(fitting)
            others = [size + 2 * step, size + 3 * step, size + step + 1]
            if size % step == 0 and [self._all_hold(own, {name: each}) for each in others] == [True, True, False]:
                found[name] = step
        return found

    def _all_hold(self, conditions: Iterable[Any], sizes: Mapping[str, int]) -> bool:
        return all(self._holds(each, sizes) for each in conditions)

    def tied_to_data(self) -> set[str]:
        """The dimensions that must agree with an input's values, and so cannot be varied alone."""
        symbols = {symbol for each in self._checks if isinstance(each, sympy.Eq) for symbol in each.free_symbols}
        return {term.name for symbol in symbols & self._axes.keys() for term, _ in self._axes[symbol].terms}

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
