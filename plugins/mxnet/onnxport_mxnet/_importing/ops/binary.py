"""Elementwise functions of several tensors, and selection."""

from __future__ import annotations

import functools
import math
from typing import Literal

import numpy as np
from onnx_ir import DataType

from onnxport import Builder, Value
from onnxport_mxnet._importing.nodes import (
    MOST_AXES,
    Translate,
    as_number,
    broadcast,
    computes,
    is_float,
    layer,
    layers,
    moves,
    only_if,
    reshaped,
    shape_of,
)

# MXNet's op on two tensors, on a tensor and a number, and on a number and a tensor.
_FORMS = {
    "Add": ("broadcast_add", "_plus_scalar", "_plus_scalar"),
    "Sub": ("broadcast_sub", "_minus_scalar", "_rminus_scalar"),
    "Mul": ("broadcast_mul", "_mul_scalar", "_mul_scalar"),
    "Div": ("broadcast_div", "_div_scalar", "_rdiv_scalar"),
    "Pow": ("broadcast_power", "_power_scalar", "_rpower_scalar"),
    "Mod": ("broadcast_mod", "_mod_scalar", "_rmod_scalar"),
    "Max": ("broadcast_maximum", "_maximum_scalar", "_maximum_scalar"),
    "Min": ("broadcast_minimum", "_minimum_scalar", "_minimum_scalar"),
    "Equal": ("broadcast_equal", "_equal_scalar", "_equal_scalar"),
    "Greater": ("broadcast_greater", "_greater_scalar", "_lesser_scalar"),
    "Less": ("broadcast_lesser", "_lesser_scalar", "_greater_scalar"),
    "GreaterOrEqual": ("broadcast_greater_equal", "_greater_equal_scalar", "_lesser_equal_scalar"),
    "LessOrEqual": ("broadcast_lesser_equal", "_lesser_equal_scalar", "_greater_equal_scalar"),
    **{name: (f"broadcast_logical_{name.lower()}", "", "") for name in ("And", "Or", "Xor")},
    **{f"Bitwise{name}": (f"_npi_bitwise_{name.lower()}", "", "") for name in ("And", "Or", "Xor")},
}
_WIDEST_SHIFT = 63


def _apply(op: Builder, name: str, a: Value, b: Value) -> Value:
    on_tensors, with_number, number_first = _FORMS[name]
    for form, tensor, other in ((with_number, a, b), (number_first, b, a)):
        if form and other.rank <= tensor.rank and (number := as_number(other)) is not None:
            return layer(op, form, [tensor], scalar=number, is_int=False)
    dims = np.broadcast_shapes(shape_of(a), shape_of(b))
    if len(dims) > MOST_AXES:
        flat = [reshaped(op, broadcast(op, x, dims), [math.prod(dims)]) for x in (a, b)]
        return reshaped(op, layer(op, on_tensors, flat), dims)
    return layer(op, on_tensors, [a, b], dims)


def _folding(name: str) -> Translate:
    return lambda op, *operands: functools.reduce(functools.partial(_apply, op, name), operands)


for _name in sorted(_FORMS.keys() - {"Pow", "Mod"}):
    computes(_name)(_folding(_name))
computes("Sum")(_folding("Add"))


@computes("Pow")
def power(op: Builder, base: Value, exponent: Value) -> Value:
    if is_float(base):
        return _apply(op, "Pow", base, op.cast(exponent, base.dtype))
    only_if(base.dtype != DataType.INT64 or is_float(exponent))
    return _apply(op, "Pow", op.cast(base, DataType.DOUBLE), op.cast(exponent, DataType.DOUBLE))


@computes("Mod")
def modulo(op: Builder, a: Value, b: Value, *, fmod: bool = False) -> Value:
    """MXNet's own takes integers through float64, and gives 0 for a divisor of 0."""
    if is_float(a):
        only_if(fmod)
        rest = op.Where(op.Equal(b, 0), math.nan, _apply(op, "Mod", op.Abs(a), op.Abs(b)))
        return op.Where(a < 0, -rest, rest)
    b = op.Where(op.Equal(b, 0) | op.Equal(b, -1), 1, b)  # These divisors may trap, and leave no rest.
    rest = a - a / b * b
    return rest if fmod else op.Where(((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0)), rest + b, rest)


@computes("BitShift")
def shift(op: Builder, x: Value, places: Value, *, direction: Literal["LEFT", "RIGHT"]) -> Value:
    """In int64, whose extra bits the cast back drops."""
    x, places = op.cast(x, DataType.INT64), op.cast(places, DataType.INT64)
    widest = _WIDEST_SHIFT - (direction == "RIGHT")
    beyond = (places < 0) | (places > widest)
    factor = op.Gather(np.left_shift(1, np.arange(widest + 1, dtype=np.int64)), op.Clip(places, 0, widest))
    if direction == "LEFT":
        return op.Where(beyond, 0, x * factor)
    return op.Where(beyond, -op.cast(x < 0, DataType.INT64), (x - op.Mod(x, factor)) / factor)


@moves("Where")
def where(op: Builder, condition: Value, x: Value, y: Value) -> Value:
    dims = np.broadcast_shapes(*map(shape_of, (condition, x, y)))
    operands = [broadcast(op, each, dims) for each in (condition, x, y)]
    return layers(op, "where", operands, [(x.dtype, dims)])[0]
