"""Finds the link at which a bundle's scenario leaves the run of the model's own library."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from onnxport._model.arrays import Array, is_float

# Rounding stays far below this share of a value's size, and a wrong link far above it.
_CLEARLY, _CLEARLY_IN_16_BITS = 1e-3, 0.1
_SHOWN = 6


@dataclass(frozen=True)
class Step:
    """One call of a graph."""

    graph: str
    inputs: Mapping[str, Array]
    outputs: Mapping[str, Array]


def wrong_input(steps: Sequence[Step], wanted: Mapping[str, Sequence[Mapping[str, Array]]]) -> str | None:
    """Describes the first input that is not the one in `wanted`, which has the calls of each graph in order."""
    for index, step in enumerate(steps):
        calls, number = wanted.get(step.graph, ()), _number(steps, index)
        for name, expected in calls[number - 1].items() if number <= len(calls) else ():
            if name in step.inputs and _differ(given := step.inputs[name], expected):
                source = _source(given, steps[:index])
                what = f"it gets {source}" if source else f"it gets {_shown(given, expected)}"
                theirs = "another value" if source else _shown(expected, given)
                return f"the input '{name}' of {_call(steps, index)}: {what}, where the library has {theirs}"
    return None


def origin_of(name: str, result: Array, steps: Sequence[Step]) -> str:
    """Describes where a result of the scenario comes from."""
    source = _source(result, steps)
    return f"the result '{name}'" + (
        f", which is {source}" if source else ", as the scenario makes it from the outputs"
    )


def _number(steps: Sequence[Step], index: int) -> int:
    return sum(step.graph == steps[index].graph for step in steps[: index + 1])


def _call(steps: Sequence[Step], index: int) -> str:
    return f"call {_number(steps, index)} of '{steps[index].graph}'"


def _source(array: Array, steps: Sequence[Step]) -> str | None:
    for index in reversed(range(len(steps))):
        for name, output in steps[index].outputs.items():
            if array.size and np.array_equal(output, array):
                return f"the output '{name}' of {_call(steps, index)}"
    return None


def _differ(given: Array, expected: Array) -> bool:
    if given.shape != expected.shape or not is_float(given.dtype):
        return not np.array_equal(given, expected)
    share = _CLEARLY if given.itemsize > 2 else _CLEARLY_IN_16_BITS
    ours, theirs = given.astype(np.float64), expected.astype(np.float64)
    return bool(np.abs(ours - theirs).max(initial=0) > share * np.abs(theirs).max(initial=0))


def _shown(array: Array, other: Array) -> str:
    if array.shape != other.shape:
        return f"the shape {list(array.shape)}"
    values = array[array != other]
    return ", ".join(f"{float(each):.4g}" for each in values[:_SHOWN]) + ", ..." * (len(values) > _SHOWN)
