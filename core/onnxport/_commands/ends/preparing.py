"""What a file does to an input before the model sees it: a cast, another layout, scaling and a mean."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxport._commands.ends.options import flag_of, numbers
from onnxport._model.arrays import Array, is_float
from onnxport._model.errors import InputError
from onnxport._model.inputs import parse_dtype
from onnxport._model.sizes import Dim, dims_of
from onnxport._translate.building.builder import Builder
from onnxport._translate.building.value import Value

_ARITHMETIC = {"scale": "multiplies by", "mean": "subtracts", "std": "divides by"}


@dataclass(frozen=True)
class Preparation:
    """Each step is written twice, in ONNX and in numpy, so that verification tests the one against the other."""

    theirs: ir.Value
    """The model's input."""
    dtype: ir.DataType
    order: Sequence[int]
    """For each axis of the model's input, its place in the file's."""
    reversed_axis: int | None
    steps: Mapping[str, Array]
    """The scale, the mean and the standard deviation, shaped to broadcast over the model's input."""
    layout: str | None

    @classmethod
    def of(cls, theirs: ir.Value, options: Mapping[str, Any]) -> Preparation:
        assert theirs.dtype is not None and theirs.shape is not None
        name, dims = str(theirs.name), dims_of(theirs.shape)
        dtype = parse_dtype(options.get("input_dtype", theirs.dtype))
        if not theirs.dtype.is_floating_point():
            if option := next((each for each in _ARITHMETIC if each in options), None):
                raise InputError(f"{flag_of(option)} needs an input of floats, but '{name}' is {theirs.dtype.numpy()}")
            if dtype.is_floating_point():
                raise InputError(f"--input-dtype: '{name}' holds whole numbers; give a dtype such as int32")
        ours, models = _layouts(options["input_layout"], name, dims) if "input_layout" in options else ("", "")
        order = [ours.index(letter) for letter in models] or list(range(len(dims)))
        steps = {
            each: _along_channels(options[each], each, name, dims, models) for each in _ARITHMETIC if each in options
        }
        reversed_axis = None
        if options.get("reverse_channels"):
            reversed_axis = _channel_axis(3, "reverse_channels", name, dims, models)
        return cls(theirs, dtype, order, reversed_axis, steps, ours or None)

    @property
    def ours(self) -> ir.Value:
        """The file's input."""
        dims = dims_of(self.theirs.shape or ir.Shape([]))
        return ir.val(str(self.theirs.name), self.dtype, ir.Shape([dims[axis] for axis in np.argsort(self.order)]))

    @property
    def _working_dtype(self) -> ir.DataType:
        assert self.theirs.dtype is not None
        return ir.DataType.FLOAT if self.steps and self.theirs.dtype != ir.DataType.DOUBLE else self.theirs.dtype

    def build(self, op: Builder, x: Value) -> Value:
        assert self.theirs.dtype is not None
        # Moving the bytes first moves a quarter as many.
        x = op.transpose(x, self.order)
        x = op.cast(x, self._working_dtype)
        if self.reversed_axis is not None:
            x = op.Gather(x, [2, 1, 0], axis=self.reversed_axis)
        for step, operator in (("scale", op.Mul), ("mean", op.Sub), ("std", op.Div)):
            if step in self.steps:
                x = operator(x, op.tensor(self.steps[step], x.dtype))
        return op.cast(x, self.theirs.dtype)

    def apply(self, array: Array) -> Array:
        assert self.theirs.dtype is not None
        working = self._working_dtype.numpy()
        steps = {step: values.astype(working) for step, values in self.steps.items()}
        array = array.transpose(self.order).astype(working)
        if self.reversed_axis is not None:
            array = np.flip(array, self.reversed_axis)
        with np.errstate(all="ignore"):
            if steps:
                array = (array * steps.get("scale", 1) - steps.get("mean", 0)) / steps.get("std", 1)
            return np.array(array, self.theirs.dtype.numpy(), order="C")

    def undo(self, example: Array) -> Array:
        """An input of the file that comes close to an example of the model's."""
        steps = self.steps
        if steps:
            example = (example.astype(np.float64) * steps.get("std", 1) + steps.get("mean", 0)) / steps.get("scale", 1)
        if self.reversed_axis is not None:
            example = np.flip(example, self.reversed_axis)
        if self.dtype.is_integer() and is_float(example.dtype):
            example = np.rint(np.nan_to_num(example.astype(np.float64)))
        if self.dtype.is_integer():
            example = np.clip(example.astype(np.float64), self.dtype.min, self.dtype.max)
        return np.array(example.transpose(np.argsort(self.order)), self.dtype.numpy(), order="C")

    def __str__(self) -> str:
        done = [
            f"takes '{self.theirs.name}' as {self.dtype.numpy()}" + f" in the layout {self.layout}" * bool(self.layout)
        ]
        done += ["reverses its channels"] * (self.reversed_axis is not None)
        for step, values in self.steps.items():
            done.append(f"{_ARITHMETIC[step]} [{', '.join(f'{each:g}' for each in values.flat)}]")
        return f"the file {', '.join(done)}"


def _layouts(given: Any, name: str, dims: Sequence[Dim]) -> tuple[str, str]:
    """The file's and the model's. Unless the model's is given, it has its channels at the other end."""
    ours, _, theirs = (part.strip() for part in str(given).upper().partition(":"))
    if not theirs and "C" in ours:
        rest, batch = ours.replace("C", ""), int(ours.startswith("N"))
        theirs = f"{rest[:batch]}C{rest[batch:]}" if ours.endswith("C") else f"{rest}C"
    if not (ours.isalpha() and len(set(ours)) == len(ours) == len(dims) and sorted(ours) == sorted(theirs)):
        raise InputError(
            f"--input-layout is {given!r}, but '{name}' is [{', '.join(map(str, dims))}]; give a letter for each axis, "
            "as in NHWC, or the file's order and the model's, as in NTC:TNC"
        )
    return ours, theirs


def _channel_axis(count: int, option: str, name: str, dims: Sequence[Dim], layout: str) -> int:
    fitting = [axis for axis, dim in enumerate(dims) if dim == count and (axis or len(dims) != 4)]
    if "C" in layout:
        fitting = [axis for axis in fitting if layout[axis] == "C"]
    if len(fitting) == 1:
        return fitting[0]
    where = f"'{name}', which is [{', '.join(map(str, dims))}],"
    if fitting:
        raise InputError(
            f"{flag_of(option)}: {where} has several axes of size {count}; say which holds the channels, as in "
            "--input-layout NCHW:NCHW"
        )
    raise InputError(
        f"{flag_of(option)} is for {count} channels, but {where} does not have that many; "
        "--input describes what the model takes, and --input-layout what the file takes"
    )


def _along_channels(given: Any, option: str, name: str, dims: Sequence[Dim], layout: str) -> Array:
    values = numbers(given, option).astype(np.float64)
    if not values.size or values.size != max(values.shape, default=1) or not np.isfinite(values).all():
        raise InputError(f"{flag_of(option)} is {given!r}; give one finite number, or one for each channel")
    if option != "mean" and not values.all():
        raise InputError(f"{flag_of(option)} is {given!r}; it cannot be 0")
    if values.size == 1:
        return values.reshape(())
    return values.reshape(-1, *[1] * (len(dims) - 1 - _channel_axis(values.size, option, name, dims, layout)))
