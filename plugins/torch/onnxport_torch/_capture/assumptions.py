"""What a capture took for granted about dynamic sizes, such as the side of an `if` that the example fell on."""

from __future__ import annotations

import re
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram

from onnxport.plugin import Dim
from onnxport_torch._base import private
from onnxport_torch._capture.axes import Input
from onnxport_torch._capture.counterexamples import Search
from onnxport_torch._capture.locations import is_users, source_line

ASSUMED, NOTES = "onnxport.assumed", "onnxport.notes"
"""In the `meta` of a graph module: the `Guards` that torch has not noted itself, and lines for the report."""
INSIDE_AN_OP = "inside an op"
"""The place of such a guard, where the model's own code has not asked."""
# The inputs' elements from which torch's checks for overflow set in, and from which a probe is no longer small.
_OVERFLOW, _MANY_ELEMENTS = 2**28, 2**22
# Where torch chooses a memory layout or a kernel.
_KERNEL_CHOICE = re.compile(r"_prims_common| in conv\b|" + INSIDE_AN_OP)
_MOST_RETRACES = 3
Guards = dict[Any, str]
"""Conditions on sizes in the order in which a capture met them, each with its place if that is in torch."""
Condition = tuple[Any, str, dict[object, Dim]]
"""A guard of another capture, with its place and the size that each of its symbols stands for."""


def _place_in_torch(guard: Any) -> str:
    place = guard.sloc.framework_loc
    if isinstance(place, traceback.FrameSummary):
        return "" if is_users(place.filename) else f"{place.filename} in {place.name}"
    return str(place)


def guards_of(examples: Iterable[torch.Tensor]) -> Guards:
    """What torch noted in the capture that these stand-ins belong to."""
    sizes: Iterator[Any] = (size for example in examples for size in example.shape if isinstance(size, torch.SymInt))
    return next(({guard.expr: _place_in_torch(guard) for guard in size.node.shape_env.guards} for size in sizes), {})


def _period(equations: Sequence[Any], symbol: Any, size: int) -> int:
    """The divisor of `size` whose multiples the equations hold for, and no size between them; or 1."""

    def hold(at: int) -> bool:
        return all(each.xreplace({symbol: sympy.Integer(at)}) for each in equations)

    step = next((each for each in sympy.divisors(size) if hold(size + each)), 1)
    repeats = hold(size + 2 * step) and hold(size + 3 * step)
    return int(step) if repeats and not any(map(hold, range(size + 1, size + step))) else 1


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
        self._notes = meta.get(NOTES, ())
        checks = symbolic[0][0].shape_env.deferred_runtime_asserts.values() if symbolic else ()
        self._checks = [check.expr for each in checks for check in each]
        guards = meta.get(ASSUMED, {}) | guards_of(examples)
        self._conditions = {guard: place for guard, place in guards.items() if self._is_ours(guard)}
        self._limits: list[Any] = []
        for symbol in self._axes:  # An assertion narrows a range, and may leave no guard.
            if (found := self._ranges.get(symbol)) is not None:
                self._limits += [symbol >= found.lower] if found.lower > 2 else []
                self._limits += [symbol <= found.upper] if found.upper < 2**31 - 1 else []

    def _is_ours(self, condition: Any) -> bool:
        return bool(condition.free_symbols) and condition.free_symbols <= self._axes.keys()

    def adopt(self, conditions: Iterable[Condition], known: Mapping[object, Dim]) -> None:
        """Adds the conditions of single ops. `known` is the size that each of this program's formulas stands for."""
        formulas: dict[Dim | None, object] = {size: formula for formula, size in known.items()}
        for guard, place, sizes in conditions:
            ours = {symbol: formulas[sizes[symbol]] for symbol in guard.free_symbols if sizes.get(symbol) in formulas}
            if ours.keys() == guard.free_symbols and self._is_ours(condition := guard.xreplace(ours)):
                self._conditions.setdefault(condition, place)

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
            if own and axis.plain and (step := _period(own, symbol, start[axis.plain.name])) > 1:
                found[axis.plain.name] = step
        return found

    def tied_to_data(self) -> set[str]:
        """The dimensions that must agree with an input's values, and so cannot be varied alone."""
        symbols = {symbol for each in self._checks if isinstance(each, sympy.Eq) for symbol in each.free_symbols}
        return {term.name for symbol in symbols & self._axes.keys() for term, _ in self._axes[symbol].terms}

    def counterexamples(self, start: Mapping[str, int], retrace: Retrace) -> list[dict[str, int]]:
        """For each assumption that can fail, sizes that break it: there the model may take another path than the file.

        One assumption can hide the next: after `x[:, :500]`, torch settles `if length > 2000` with no guard. So the
        model is captured again beyond those that larger sizes break.
        """
        found: list[dict[str, int]] = []
        waiting, retraces = [(self, dict(start))], 0
        for assumptions, traced_at in waiting:
            for sizes, is_limit in assumptions._broken(traced_at):
                grown = [name for name, size in sizes.items() if size > traced_at[name]]
                if sizes in found or not (grown or assumptions is self):
                    continue
                found.append(sizes)
                if is_limit and grown and retraces < _MOST_RETRACES:
                    retraces += 1
                    # Right at the limit, torch may fix the size.
                    beyond = sizes | {name: sizes[name] + 2 for name in grown}
                    waiting += [(other, sizes)] if (other := retrace(beyond)) else []
        return found

    def _broken(self, start: Mapping[str, int]) -> Iterator[tuple[dict[str, int], bool]]:
        """Counterexamples, each with whether it breaks a limit that may hide others."""
        conditions = dict(self._conditions)
        search = Search([*conditions, *self._limits], self._axes, self._inputs, start)
        usual = search.elements(start)
        found: list[dict[str, int]] = []
        for condition in dict.fromkeys([*conditions, *self._limits]):
            if condition not in conditions and any(search.breaks(sizes, condition) for sizes in found):
                continue
            if (sizes := search.breaking(condition)) is None:
                continue
            found.append(sizes)
            place, elements = conditions.get(condition, ""), search.elements(sizes)
            is_small, chooses_kernel = elements <= max(_MANY_ELEMENTS, usual), _KERNEL_CHOICE.search(place)
            if is_small or not (chooses_kernel or (place and elements >= _OVERFLOW)):
                yield sizes, is_small and not chooses_kernel and not isinstance(condition, sympy.Eq | sympy.Ne)


Retrace = Callable[[Mapping[str, int]], Assumptions | None]
"""Captures the model at other sizes, if it takes them."""
