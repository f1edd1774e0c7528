"""Steers inputs to both sides of a graph's conditions, and to the very edge of its decisions.

The graph only proposes inputs here. What is right on them is for the original to say.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnxport._model.arrays import Array, Inputs
from onnxport._model.graphs import layer_of
from onnxport._targets.runtimes import OnnxRuntime
from onnxport._verify.probes.hints import LIMITS
from onnxport._verify.sides.surgery import Part
from onnxport._verify.sides.traits import COMPARISONS, constant_of, decides, random_values, values_from_inputs

_STEPS, _HALVINGS, _MOST_WATCHED = 30, 12, 200
_Values = Mapping[str, Array]


@dataclass(frozen=True)
class _Goal:
    """That some elements, or all, of one operand lie above those of another; or that two integers are equal."""

    layer: str
    high: ir.Value
    low: ir.Value
    everywhere: bool = False
    touching: bool = False

    def margin(self, values: _Values) -> float:
        high, low = _array_of(self.high, values), _array_of(self.low, values)
        with np.errstate(all="ignore"):
            gaps = high.astype(np.float64) - low.astype(np.float64)
        gaps = gaps[~np.isnan(gaps)]
        if self.touching:
            return 0.5 - float(np.abs(gaps).min(initial=np.inf))
        return float(gaps.min() if self.everywhere else gaps.max()) if gaps.size else -np.inf


def _array_of(value: ir.Value, values: _Values) -> Array:
    constant = constant_of(value)
    return values[str(value.name)] if constant is None else constant.numpy()


class Watcher:
    """Runs a graph for the operands of its conditions, the results of its decisions, and the sides of its Ifs."""

    def __init__(self, model: ir.Model, *, only_branches: bool = False) -> None:
        graph = model.graph
        varying = values_from_inputs(graph) - random_values(graph)
        nodes = [node for node in graph if not varying.isdisjoint(node.inputs) and not only_branches][::-1]
        counts = any(node.op_type in ("If", "NonZero", "Compress") for node in graph)
        self.goals = [goal for node in nodes for goal in _goals(node, counts=counts)][:_MOST_WATCHED]
        self.decisions = [str(node.outputs[-1].name) for node in nodes if _has_edges(node)][:_MOST_WATCHED]
        self.branches = [
            node for node in graph if node.op_type == "If" and node.inputs[0] and not constant_of(node.inputs[0])
        ]
        self.on_values = {node for node in self.branches if node.inputs[0] in varying}
        operands = [each for goal in self.goals for each in (goal.high, goal.low) if constant_of(each) is None]
        operands += [value for node in self.branches if (value := node.inputs[0])]
        wanted = [*(str(value.name) for value in operands), *self.decisions]
        self._part = Part(model, wanted) if wanted else None
        self.runs = 0

    def __bool__(self) -> bool:
        return self._part is not None

    def __call__(self, inputs: _Values) -> _Values | None:
        self.runs += 1
        try:
            return self._part.run(OnnxRuntime(), inputs) if self._part else None
        except Exception:  # A graph that fails here is the judge's business.
            return None


def _goals(node: ir.Node, *, counts: bool) -> Iterator[_Goal]:
    first, *others = (value for value in node.inputs if value is not None)
    is_limit = node.op_type in LIMITS and any(constant_of(each) is not None for each in node.inputs)
    if (is_limit or node.op_type in COMPARISONS - {"Equal"}) and first.dtype != ir.DataType.BOOL:
        for other, everywhere in itertools.product(others, (False, True) if counts and not is_limit else (False,)):
            yield _Goal(layer_of(node), first, other, everywhere)
            yield _Goal(layer_of(node), other, first, everywhere)
    if node.op_type in COMPARISONS and first.dtype is not None and first.dtype.is_integer():
        yield _Goal(layer_of(node), first, others[0], touching=True)


def _has_edges(node: ir.Node) -> bool:
    return (decides(node) or node.op_type in COMPARISONS) and node.op_type not in (
        "Equal",
        "Mod",
        "If",
        "Loop",
        "Scan",
        "MaxRoiPool",
    )


@dataclass
class Steerer:
    watcher: Watcher
    pool: list[tuple[_Values, _Values]]
    """Inputs of the same shapes, each with what the watcher saw."""
    floats: Sequence[str]
    integers: Sequence[str]
    """These two are the inputs that may be moved."""
    redraw: Callable[[], Inputs]
    rng: np.random.Generator
    most_runs: int
    largest: float

    def other_sides(self) -> Iterator[_Values]:
        """Inputs for the goals that none in the pool meets."""
        for goal in sorted(self.watcher.goals, key=lambda goal: goal.everywhere):
            best = max(self.pool, key=lambda entry: goal.margin(entry[1]))
            if goal.margin(best[1]) > 0:
                continue
            for _ in range(min(_STEPS, self.most_runs - self.watcher.runs)):
                inputs = self._changed(best[0], abs(0.5 - goal.margin(best[1])))
                if (seen := self.watcher(inputs)) and goal.margin(seen) >= goal.margin(best[1]):
                    best = inputs, seen
                    if goal.margin(seen) > 0:
                        self.pool.append(best)
                        yield inputs
                        break

    def one_sided(self) -> list[str]:
        """The layers with a condition that the pool shows from one side only."""
        goals = [goal for goal in self.watcher.goals if not goal.everywhere and not goal.touching]
        missed = [goal.layer for goal in goals if all(goal.margin(seen) < 0 for _, seen in self.pool)]
        return list(dict.fromkeys(reversed(missed)))

    def _changed(self, inputs: _Values, gap: float) -> Inputs:
        """`gap` is about how far the goal still is."""
        fresh = self.redraw()
        name = list(inputs)[self.rng.integers(len(inputs))]
        if name in self.integers and gap < self.largest and self.rng.random() < 0.7:
            step = round(gap) * self.rng.choice([-1, 1])
            return {**inputs, name: np.asarray(inputs[name].astype(np.int64) + step).astype(inputs[name].dtype)}
        if name not in self.floats:
            return {**inputs, name: fresh[name]}
        values = inputs[name].astype(np.float64)
        size = float(np.abs(values).mean() or 1) if values.size else 1
        changes = [values * factor for factor in (-1, 0.1, 0.5, 2, 5)]
        changes += [values + size * step for step in (-2, -0.3, 0.3, 2, *self.rng.normal(0, 0.05, 4))]
        changes += [values + size * step * self.rng.standard_normal(values.shape) for step in (0.2, 1)]
        changed = np.clip(changes[self.rng.integers(len(changes))], -self.largest, self.largest)
        return {**inputs, name: np.asarray(changed, inputs[name].dtype)}

    def edges(self, count: int, gap: float) -> Iterator[_Values]:
        """Pairs of inputs just to either side of a decision. If the original's edge lies elsewhere, one shows it."""
        decisions = itertools.cycle(self.watcher.decisions if self.floats and len(self.pool) > 1 else ())
        found = 0
        for name in itertools.islice(decisions, 12 * count):
            if found == count or self.watcher.runs + _HALVINGS > self.most_runs:
                return
            # The pool begins with the ordinary probes, whose edges matter most.
            first, second = self.rng.choice(
                min(len(self.pool), 4 + 2 * self.watcher.runs // _HALVINGS), 2, replace=False
            )
            if (crossing := self._crossing(name, self.pool[first], self.pool[second][0])) is not None:
                found += 1
                yield from (
                    self._between(self.pool[first][0], self.pool[second][0], crossing + each) for each in (-gap, gap)
                )

    def _between(self, start: _Values, end: _Values, share: float) -> Inputs:
        with np.errstate(all="ignore"):
            moved = {
                name: start[name] * (1 - np.float64(share)) + end[name] * np.float64(share) for name in self.floats
            }
        return {**start, **{name: np.asarray(array, start[name].dtype) for name, array in moved.items()}}

    def _crossing(self, name: str, start: tuple[_Values, _Values], end: _Values) -> float | None:
        """How far along the way from `start` to `end` one element of a decision changes."""
        before, seen = start[1][name], self.watcher(self._between(start[0], end, 1))
        if seen is None or np.array_equal(before, seen[name]):
            return None
        same_shape = before.shape == seen[name].shape
        place = self.rng.choice(np.flatnonzero(before != seen[name])) if same_shape else None
        low, high = 0.0, 1.0
        for _ in range(_HALVINGS):
            if (seen := self.watcher(self._between(start[0], end, middle := (low + high) / 2))) is None:
                return None
            now = seen[name]
            unchanged = now.shape == before.shape and (place is None or now.flat[place] == before.flat[place])
            low, high = (middle, high) if unchanged else (low, middle)
        return (low + high) / 2
