"""Complex tensors, which the graph holds as real ones with a last axis of 2."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from onnxport import Builder, Value
from onnxport.plugin import Dim, Translator, arguments_of
from onnxport_torch._capture.graph import COMPLEX
from onnxport_torch._ops.axes import broadcast_dims, expand_to
from onnxport_torch._ops.promotion import to_result

_PARTS = "torch.complex_parts"


@dataclass(frozen=True)
class Complex:
    """A complex tensor as two real ones, with arithmetic."""

    real: Value
    imag: Value

    @property
    def dims(self) -> tuple[Dim, ...]:
        return self.real.dims

    def map(self, function: Callable[[Value], Value]) -> Complex:
        return Complex(function(self.real), function(self.imag))

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imag)

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: Complex) -> Complex:
        return Complex(self.real * other.real - self.imag * other.imag, self.real * other.imag + self.imag * other.real)


def pack(op: Builder, z: Complex) -> Value:
    dims = broadcast_dims(z.real.dims, z.imag.dims)
    z = z.map(lambda part: expand_to(op, part, dims))
    packed = op.Concat(*(op.Unsqueeze(part, [len(dims)]) for part in (z.real, z.imag)), axis=len(dims))
    # The next op then needs no nodes to take it apart again, and this one goes if nothing else reads it.
    packed.meta[_PARTS] = z
    return packed


def unpack(op: Builder, packed: Value) -> Complex:
    known: Complex | None = packed.meta.get(_PARTS)
    if known is not None and known.dims == known.imag.dims == packed.dims[:-1]:
        return known
    return Complex(*(op.Gather(packed, index, axis=packed.rank - 1) for index in (0, 1)))


def as_complex(op: Builder, operand: Any, dtype: ir.DataType) -> Complex:
    """Any tensor or number, with parts of `dtype`."""
    if isinstance(operand, Complex | complex):
        return Complex(op.tensor(operand.real, dtype), op.tensor(operand.imag, dtype))
    real = op.tensor(operand, dtype)
    return Complex(real, op.full(real.dims, 0, dtype))


def gives_complex(op: Builder) -> bool:
    return bool(op.source.outputs[0].meta.get(COMPLEX))


def on_parts(function: Callable[..., Any]) -> Callable[..., Any]:
    """Lets a translator take and return `Complex`. What it returns is rounded to the node's dtype."""

    @functools.wraps(function)
    def translate(op: Builder, *args: Any, **kwargs: Any) -> Any:
        def unpacked(argument: Any, source: Any) -> Any:
            if isinstance(argument, list | tuple):
                return [unpacked(*pair) for pair in zip(argument, source, strict=True)]
            return unpack(op, argument) if isinstance(source, ir.Value) and source.meta.get(COMPLEX) else argument

        def packed(result: Any, index: int) -> Value:
            if isinstance(result, Complex):
                return pack(op, result.map(lambda part: to_result(op, part, index)))
            return to_result(op, result, index)

        source_args, source_kwargs = arguments_of(op.source)
        kwargs = {name: unpacked(value, source_kwargs[name]) for name, value in kwargs.items()}
        results = function(op, *unpacked(args, source_args), **kwargs)
        listed = results if isinstance(results, list | tuple) else [results]
        return [packed(result, index) for index, result in enumerate(listed)]

    return translate


def complex_rows(table: Mapping[str, Callable[..., Any]], ignores: Collection[str] = ()) -> list[Translator]:
    """A translator on parts for each entry, whose key names aten ops that have a complex input or output."""
    return [
        Translator(tuple(f"aten_complex::{name}" for name in names.split()), on_parts(function), ignores)
        for names, function in table.items()
    ]
