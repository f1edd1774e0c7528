"""A capture whose file takes other inputs than its model does."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeGuard

import onnx_ir as ir

from onnxport._model.arrays import Array, Inputs
from onnxport._model.capture import Capture


@dataclass(kw_only=True)
class Edited(Capture):
    """It shares the graph of `base`. Its `dynamic` and `example` describe the new inputs."""

    base: Capture
    inputs: Sequence[ir.Value]
    enter: Callable[[Any, Mapping[str, Any]], Mapping[ir.Value, Any]]
    """Given the builder and the file's inputs by name, builds what the graph's own values start as."""
    skipped: Collection[ir.Node] = ()
    prepare: Callable[[Mapping[str, Array]], Inputs] | None = None
    """Turns the file's inputs into those of `base`, with no help from the translation."""
    inner: Mapping[str, str] = field(default_factory=dict)
    """For each input that is a value inside `base`, the name of that value."""

    @classmethod
    def of(cls, base: Capture, **changes: Any) -> Edited:
        kept = {each.name: getattr(base, each.name) for each in dataclasses.fields(Capture)}
        kept["flatten_inputs"] = None  # It gives the model's inputs.
        return cls(base=base, **kept | changes)


def inputs_of(capture: Capture) -> Sequence[ir.Value]:
    """What the file takes."""
    return capture.inputs if isinstance(capture, Edited) else list(capture.graph.inputs)


def starts_inside(capture: Capture) -> TypeGuard[Edited]:
    """Whether the file takes inner values. The original, and so the user's data, still starts at the beginning."""
    return isinstance(capture, Edited) and bool(capture.inner)


def entered(capture: Capture, op: Any, given: Mapping[str, Any]) -> Mapping[ir.Value, Any]:
    if isinstance(capture, Edited):
        return capture.enter(op, given)
    return {value: given[str(value.name)] for value in capture.graph.inputs if value.name in given}


def layers_of(capture: Capture) -> list[ir.Node]:
    skipped = capture.skipped if isinstance(capture, Edited) else ()
    return [node for node in capture.graph if node not in skipped]
