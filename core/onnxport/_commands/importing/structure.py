"""Ops that leave no node behind when shapes are fixed: constants, sizes, control flow and sequences."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxport._commands.importing.builder import ImportBuilder
from onnxport._commands.importing.calls import Body, Call
from onnxport._model.errors import InputError, UnsupportedError
from onnxport._translate.building.builder import Step
from onnxport._translate.building.value import Value


@dataclass(frozen=True)
class Items:
    """One of ONNX's sequences."""

    values: Sequence[Value]

    def position(self, op: ImportBuilder, position: Value | None, *, extra: int = 0) -> int:
        """`position` counted from the front; the default is the last. `extra` allows the place behind the end."""
        count = len(self.values)
        index = count - 1 + extra if position is None else int(op._known(position, "its position").item())
        if not -count <= index < count + extra:
            raise InputError(f"a sequence of {count} tensors has no position {index}")
        return index + count * (index < 0)


def _constant(op: ImportBuilder, **attributes: Any) -> Value:
    if len(attributes) != 1:
        raise InputError("it must have exactly one value")
    ((name, value),) = attributes.items()
    if name.startswith(("sparse", "value_string")):
        raise UnsupportedError(f"its attribute '{name}' is not supported")
    return op.tensor(value if name == "value" else np.array(value, np.float32 if "float" in name else np.int64))


def _shape(op: ImportBuilder, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return op.tensor(np.array(x.dims[start:end], np.int64))


def _if(op: ImportBuilder, condition: Value, *, then_branch: Body, else_branch: Body) -> list[Any]:
    """On a run-time condition both branches run, and the results are picked."""
    if condition.array is not None:
        return (then_branch if condition.array.item() else else_branch)([])
    pairs = list(zip(then_branch([]), else_branch([]), strict=True))
    if all(isinstance(one, Value) and isinstance(other, Value) and one.dims == other.dims for one, other in pairs):
        return [op.Where(op.reshape(condition, []), *pair) for pair in pairs]
    taken = op._known(condition, "its branches give different shapes, but its condition").item()
    return [pair[not taken] for pair in pairs]


def _loop(op: ImportBuilder, count: Value | None, condition: Value | None, *state: Any, body: Body) -> list[Value]:
    def step(index: Value, carried: list[Value]) -> Step:
        keep_going, *results = body([index, op.tensor(True), *carried])
        return Step(results[: len(state)], results[len(state) :], None if condition is None else keep_going)

    return op.loop(step, state, count=count, condition=condition)


def _scan(
    op: ImportBuilder,
    *inputs: Value,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Value]:
    def setting(values: Sequence[int], index: int) -> int:
        return values[index] if values else 0

    def ordered(x: Value, backward: int) -> Value:
        return op.slice(x, 0, step=-1) if backward else x

    state = inputs[:-num_scan_inputs]
    sequences = [
        ordered(op.move_axis(x, setting(scan_input_axes, index), 0), setting(scan_input_directions, index))
        for index, x in enumerate(inputs[-num_scan_inputs:])
    ]

    def step(index: Value, carried: list[Value]) -> Step:
        results = body([*carried, *(op.Gather(x, index) for x in sequences)])
        return Step(results[: len(state)], results[len(state) :])

    results = op.loop(step, state, count=sequences[0].dims[0])
    return results[: len(state)] + [
        op.move_axis(ordered(x, setting(scan_output_directions, index)), 0, setting(scan_output_axes, index))
        for index, x in enumerate(results[len(state) :])
    ]


def _batched_scan(
    op: ImportBuilder, lengths: Value | None, *inputs: Value, directions: Sequence[int] = (), **others: Any
) -> list[Value]:
    """Scan as opset 8 has it."""
    if lengths is not None:
        raise UnsupportedError("its input 'sequence_lens' is not supported")

    def step(index: Value, _: list[Value]) -> Step:
        return Step([], _scan(op, *(op.Gather(x, index) for x in inputs), scan_input_directions=directions, **others))

    return op.loop(step, [], count=inputs[0].dims[0])


def _insert(op: ImportBuilder, items: Items, x: Value, position: Value | None = None) -> Items:
    index = items.position(op, position, extra=1)
    return Items([*items.values[:index], x, *items.values[index:]])


def _erase(op: ImportBuilder, items: Items, position: Value | None = None) -> Items:
    index = items.position(op, position)
    return Items([*items.values[:index], *items.values[index + 1 :]])


def _split(op: ImportBuilder, x: Value, split: Value | None = None, *, axis: int = 0, keepdims: int = 1) -> Items:
    sizes, length = np.array(1) if split is None else op._known(split, "its input 'split'"), int(x.dims[axis])
    if not sizes.ndim:
        sizes = np.diff([*range(0, length, sizes.item()), length])
    parts = op.emit("Split", x, sizes.astype(np.int64), axis=axis, outputs=len(sizes))
    return Items(parts if keepdims or split is not None else [op.Squeeze(part, [axis]) for part in parts])


def _concatenate(op: ImportBuilder, items: Items, *, axis: int, new_axis: int = 0) -> Value:
    return op.Concat(*(op.Unsqueeze(x, [axis]) if new_axis else x for x in items.values), axis=axis)


STRUCTURAL: dict[str, Callable[..., Any]] = {
    "CastLike": lambda op, x, like, **attributes: op.Cast(x, to=like.dtype, **attributes),
    "Constant": _constant,
    "Identity": lambda op, x: x,
    "Shape": _shape,
    "Size": lambda op, x: op.tensor(math.prod(x.dims)),
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
    "OptionalGetElement": lambda op, x: x,
    "OptionalHasElement": lambda op, x=None: op.tensor(x is not None),
    "ConcatFromSequence": _concatenate,
    "SequenceAt": lambda op, items, position: items.values[items.position(op, position)],
    "SequenceConstruct": lambda op, *values: Items(values),
    "SequenceEmpty": lambda op, dtype=None: Items([]),
    "SequenceErase": _erase,
    "SequenceInsert": _insert,
    "SequenceLength": lambda op, items: op.tensor(len(items.values)),
    "SplitToSequence": _split,
}


def run_structural(op: ImportBuilder, call: Call) -> list[Any]:
    function = _batched_scan if (call.op_type, call.opset) == ("Scan", 8) else STRUCTURAL[call.op_type]
    results = function(op, *call.inputs, **call.attributes)
    return results if isinstance(results, list) else [results]
