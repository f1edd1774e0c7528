"""Fixes some of a model's inputs, and prepares others inside the file."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxport._commands.ends.options import PREPARING, Ends, fixed_value, flag_of, unknown_name
from onnxport._commands.ends.preparing import Preparation
from onnxport._model.arrays import Array, Inputs
from onnxport._model.capture import Capture
from onnxport._model.edits import Edited
from onnxport._model.errors import InputError, RejectedInputError
from onnxport._model.sizes import Dim, dims_of, evaluate, symbols
from onnxport._translate.building.builder import Builder
from onnxport._translate.building.value import Value
from onnxport._verify.probes.data import sizes_of


@dataclass(frozen=True)
class _Fixed:
    array: Array
    dims: Sequence[Dim]
    """What it is repeated to, such as the batch."""

    @classmethod
    def of(cls, value: ir.Value, given: Any, measurable: Collection[str]) -> _Fixed:
        assert value.dtype is not None and value.shape is not None
        name, declared = str(value.name), dims_of(value.shape)
        wanted = fixed_value(name, given)
        with np.errstate(all="ignore"):
            array = wanted.astype(value.dtype.numpy())
        is_whole = not value.dtype.is_floating_point()
        if not np.array_equal(array, wanted) if is_whole else (np.isfinite(array) != np.isfinite(wanted)).any():
            raise InputError(f"--fix: '{name}' is {array.dtype}, which cannot hold the values given for it")
        shown = f"'{name}' is [{', '.join(map(str, declared))}], and its value has the shape {array.shape}"
        if array.ndim > len(declared):
            raise InputError(f"--fix: {shown}; give a number, or an array of the input's shape")
        sizes = [None] * (len(declared) - array.ndim) + list(array.shape)
        dims: list[Dim] = []
        for dim, size in zip(declared, sizes, strict=True):
            if not symbols(dim) <= set(measurable):
                if size is None:
                    raise InputError(f"--fix: {shown}; no other input has the size {dim}, so give a whole array")
                dim = size
            elif size not in (None, 1, dim):
                advice = "give it a size of 1 there, which is repeated" if symbols(dim) else "give one that fits"
                raise InputError(f"--fix: {shown}, which differs in the size {dim}; {advice}")
            dims.append(dim)
        return cls(array, dims)

    def build(self, op: Builder) -> Value:
        constant = op.tensor(self.array)
        return constant if self.array.shape == tuple(self.dims) else op.Expand(constant, list(self.dims))

    def at(self, sizes: Mapping[str, int]) -> Array:
        return np.array(np.broadcast_to(self.array, [evaluate(dim, sizes) for dim in self.dims]), order="C")


def with_inputs_edited(capture: Capture, ends: Ends) -> Capture:
    theirs = {str(value.name): value for value in capture.graph.inputs}
    to_fix = _named(ends, "fix", theirs)
    kept = {name: value for name, value in theirs.items() if name not in to_fix}
    prepared = {name: Preparation.of(kept[name], each) for name, each in _preparations(ends, kept).items()}
    if not to_fix and not prepared:
        return capture
    inputs = [prepared[name].ours if name in prepared else value for name, value in kept.items()]
    measurable = {name for value in inputs for dim in dims_of(value.shape or ir.Shape([])) for name in symbols(dim)}
    fixed = {name: _Fixed.of(theirs[name], given, measurable) for name, given in to_fix.items()}
    dynamic = {name: each for name, each in capture.dynamic.items() if name in measurable}

    def enter(op: Builder, given: Mapping[str, Value]) -> dict[ir.Value, Value]:
        values = {name: prepared[name].build(op, each) if name in prepared else each for name, each in given.items()}
        values |= {name: each.build(op) for name, each in fixed.items()}
        return {theirs[name]: value for name, value in values.items()}

    def prepare(given: Mapping[str, Array]) -> Inputs:
        arrays = {name: prepared[name].apply(given[name]) if name in prepared else given[name] for name in kept}
        try:
            sizes = sizes_of(given, inputs, dynamic) if fixed else {}
        except InputError as error:
            raise RejectedInputError(str(error)) from None
        return arrays | {name: each.at(sizes) for name, each in fixed.items()}

    example = {name: array for name, array in capture.example.items() if name in kept}
    example |= {name: each.undo(example[name]) for name, each in prepared.items() if name in example}
    notes = [*map(str, prepared.values()), *(f"the input '{name}' is fixed, so the file lacks it" for name in fixed)]
    return Edited.of(
        capture,
        inputs=inputs,
        enter=enter,
        prepare=prepare,
        dynamic=dynamic,
        example=example,
        doubtful_sizes=lambda: [each for each in capture.doubtful_sizes() if each.keys() <= dynamic.keys()],
        files=[*capture.files, *map(str, ends.files)],
        notes=[*capture.notes, *notes],
    )


def _preparations(ends: Ends, inputs: Mapping[str, ir.Value]) -> dict[str, dict[str, Any]]:
    """The options of each input."""
    found: dict[str, dict[str, Any]] = defaultdict(dict)
    for option in PREPARING:
        for name, value in _named(ends, option, inputs).items():
            found[name][option] = value
    return found


def _named(ends: Ends, option: str, inputs: Mapping[str, ir.Value]) -> dict[str, Any]:
    """An option's values, each under the input that it is meant for."""
    given = ends.by_input(option)
    named = {name: value for name, value in given.items() if name is not None}
    if unknown := named.keys() - inputs.keys():
        raise unknown_name("input", min(unknown), inputs, option)
    if None not in given:
        return named
    choices = [] if option == "fix" else list(inputs)
    with contextlib.suppress(ValueError):
        (only,) = choices if len(choices) == 1 else (name for name in choices if _is_like_an_image(inputs[name]))
        return {only: given[None]} | named
    raise InputError(f"{flag_of(option)} needs the name of an input: write NAME=VALUE, with one of {', '.join(inputs)}")


def _is_like_an_image(value: ir.Value) -> bool:
    return value.dtype is not None and value.dtype.is_floating_point() and len(value.shape or ()) >= 4
