"""Searches the user's ranges for the cheapest sizes that break a condition."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import sympy

from onnxport.plugin import Array
from onnxport_torch._capture.axes import Axis, Input, shape_at
from onnxport_torch._capture.formulas import Evaluation

Sizes = dict[str, int]
Points = dict[str, Array]
"""Many sizes for each dimension."""
Line = Callable[[Array], Points]
"""Moves some dimensions to each of the given sizes, as far as their ranges go."""

_LARGEST_SIZE = 2**40
_NEAR, _LONGEST_PERIOD, _STEPS, _MOST_CROSSINGS = 16, 2**17, 256, 4
_SPREAD = np.geomspace(1, _LARGEST_SIZE, _STEPS).round()


@functools.lru_cache(maxsize=1024)
def _period(formula: Any, *, in_remainder: bool = False) -> int:
    """A number of steps after which the remainders in `formula` repeat."""
    name = type(formula).__name__
    inner = math.lcm(*(_period(each, in_remainder=in_remainder or "Mod" in name) for each in formula.args))
    if "Mod" not in name and not (in_remainder and "Div" in name):
        return inner
    divisor = math.prod(max(abs(int(each)), 1) for each in formula.args[1].atoms(sympy.Integer))
    divides_again = any("Div" in type(each).__name__ for each in formula.args[0].atoms(sympy.Function))
    return inner * divisor if divides_again else math.lcm(inner, divisor)


class Search:
    def __init__(
        self, conditions: Sequence[Any], axes: Mapping[Any, Axis], inputs: Sequence[Input], start: Mapping[str, int]
    ) -> None:
        """`conditions` are in the order in which the model meets them. `axes` is what their symbols stand for."""
        self._conditions, self._axes, self._inputs, self._start = conditions, axes, inputs, dict(start)
        self._dimensions = {
            each.name: each for given in inputs for axis in given.axes.values() for each, _ in axis.terms
        }
        self._ranges = {
            name: (each.minimum, min(each.maximum or _LARGEST_SIZE, _LARGEST_SIZE))
            for name, each in self._dimensions.items()
        }

    def elements(self, sizes: Mapping[str, Any]) -> Any:
        return sum(math.prod(shape_at(each, sizes), start=1.0) for each in self._inputs)

    def breaks(self, sizes: Sizes, condition: Any) -> bool:
        return bool(self._fails(condition, {name: np.array([size], float) for name, size in sizes.items()}).all())

    def breaking(self, condition: Any) -> Sizes | None:
        names = sorted({each.name for symbol in condition.free_symbols for each, _ in self._axes[symbol].terms})
        twins, alone = {name: self._twins(name) for name in self._start}, {name: [name] for name in self._start}
        for groups in [twins] if twins == alone else [twins, alone]:
            tries = [line(self._telling_sizes(condition, line)) for line in self._lines(names, groups)]
            best = self._best(condition, {name: np.concatenate([each[name] for each in tries]) for name in self._start})
            if best is not None:
                return self._shrunk(condition, best, groups)
        return None

    def _twins(self, name: str) -> list[str]:
        """Dimensions without a name, such as the lengths of ids and of their mask, may well belong together."""
        if self._dimensions[name].named:
            return [name]
        same = (other for other, size in self._start.items() if size == self._start[name])
        return [other for other in same if not self._dimensions[other].named]

    def _line(self, base: Sizes, moving: Sequence[str]) -> Line:
        return lambda sizes: {
            name: np.clip(sizes, *self._ranges[name]) if name in moving else np.full(len(sizes), float(size))
            for name, size in base.items()
        }

    def _lines(self, names: Sequence[str], groups: Mapping[str, Sequence[str]]) -> Iterator[Line]:
        """Each dimension alone, with the condition's others at several sizes, and then all together."""
        everyone = [twin for name in names for twin in groups[name]]
        levels = [*range(2, 8), *(2**power for power in range(3, 13)), _LARGEST_SIZE, 1] if len(names) > 1 else []
        for name in names:
            yield self._line(self._start, groups[name])
            for level in levels:
                others = {other: int(np.clip(level, *self._ranges[other])) for other in everyone}
                yield self._line(self._start | others, groups[name])
        if levels:
            yield self._line(self._start, everyone)

    def _evaluation(self, points: Points) -> Evaluation:
        sizes: Any = points
        return Evaluation({symbol: np.asarray(axis.at(sizes)) for symbol, axis in self._axes.items()})

    def _telling_sizes(self, condition: Any, line: Line) -> Array:
        """Those around the ends of the ranges, the example, and each place where two sides of a comparison cross."""
        centres = {end for name, size in self._start.items() for end in (size, self._ranges[name][0])}
        centres |= {high for _, high in self._ranges.values() if high < _LARGEST_SIZE}
        for comparison in condition.atoms(sympy.Rel):
            centres.update(self._crossings(comparison, line))
        reach = min(_period(condition), _LONGEST_PERIOD) + _NEAR
        sizes = np.unique(np.add.outer(np.array(list(centres), float), np.arange(-reach, reach + 1)))
        return sizes[(sizes > 0) & self._fails(condition, line(sizes))]

    def _fails(self, condition: Any, points: Points) -> Array:
        return np.asarray(self._evaluation(points)(condition) == 0)

    def _crossings(self, comparison: Any, line: Line) -> Iterator[int]:
        def changes(sizes: Array) -> list[tuple[float, float]]:
            evaluation = self._evaluation(line(sizes))
            signs = np.sign(np.nan_to_num(evaluation(comparison.lhs) - evaluation(comparison.rhs)))
            return [(sizes[index], sizes[index + 1]) for index in np.flatnonzero(np.diff(signs))[:_MOST_CROSSINGS]]

        for low, high in changes(_SPREAD):
            while high - low > _NEAR:
                low, high = changes(np.linspace(low, high, _STEPS).round())[0]
            yield int(high)

    def _best(self, condition: Any, points: Points) -> Sizes | None:
        """Of the points that break `condition`, one that the model likely gets that far with, and that costs least."""
        fails = self._fails(condition, points)
        if not fails.any():
            return None
        points = {name: sizes[fails] for name, sizes in points.items()}
        evaluation, position = self._evaluation(points), self._conditions.index(condition)
        broken = np.array([evaluation(each) == 0 for each in self._conditions])
        # torch takes sizes to be above 1 without noting it, and one element may hide a difference.
        ones = sum((sizes < min(self._start[name], 2)).astype(int) for name, sizes in points.items())
        cost = np.maximum(self.elements(points), self.elements(self._start))
        distance = sum(abs(sizes - self._start[name]) for name, sizes in points.items())
        is_large = cost > self.elements(self._start)
        earlier, later = broken[:position].sum(0), broken[position + 1 :].sum(0)
        keys: Any = (distance, self.elements(points) * is_large, cost, later, ones, earlier)  # The last counts most.
        index = np.lexsort(keys)[0]
        return {name: int(sizes[index]) for name, sizes in points.items()}

    def _shrunk(self, condition: Any, sizes: Sizes, groups: Mapping[str, Sequence[str]]) -> Sizes:
        for name in sizes:
            if self.elements(sizes) > self.elements(self._start) and sizes[name] > 2:
                line = self._line(sizes, groups[name])
                smaller = [np.arange(2, min(sizes[name], _STEPS * _NEAR)), self._telling_sizes(condition, line)]
                sizes = self._best(condition, line(np.concatenate([*smaller, [sizes[name]]]))) or sizes
        return sizes
