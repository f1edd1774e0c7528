"""MXNet's arithmetic on two tensors of one dtype. Its elementwise, broadcast, scalar and numpy ops all end here."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from onnx_ir import DataType

from onnxport import Builder, Value, functions
from onnxport_mxnet._ops._tensors import is_float, truth

Function = Callable[[Builder, Value, Value], Value]


def node(op_type: str) -> Callable[..., Value]:
    return lambda op, *operands: op.emit(op_type, *operands)[0]


def in_floats(function: Function) -> Function:
    """MXNet computes such a function of integers in float32, and truncates the result."""

    def apply(op: Builder, a: Value, b: Value) -> Value:
        if is_float(a):
            return function(op, a, b)
        return op.cast(function(op, op.cast(a, DataType.FLOAT), op.cast(b, DataType.FLOAT)), a.dtype)

    return apply


def zero_for_zero_divisor(function: Function) -> Function:
    def apply(op: Builder, a: Value, b: Value) -> Value:
        if b.array is not None and np.all(b.array):
            return function(op, a, b)
        by_zero = op.Equal(b, 0)
        if is_float(a):
            return op.Where(by_zero, 0, function(op, a, b))
        return function(op, a, op.Where(by_zero, 1, b))

    return apply


def floor_divide(op: Builder, a: Value, b: Value) -> Value:
    """The floor of the rounded quotient: 1 // 0.1 is 10, where numpy has 9."""
    return op.Floor(a / b) if is_float(a) else functions.floor_divide(op, a, b)


def skipping_nan(op_type: str) -> Function:
    def apply(op: Builder, a: Value, b: Value) -> Value:
        extreme = op.emit(op_type, a, b)[0]
        return op.Where(op.IsNaN(b), a, op.Where(op.IsNaN(a), b, extreme)) if is_float(a) else extreme

    return apply


def copysign(op: Builder, a: Value, b: Value) -> Value:
    """MXNet reads -0 as positive, and a NaN as the other sign."""
    return op.Where(((a >= 0) & (b >= 0)) | ((a < 0) & (b < 0)), a, -a)


def logical(op_type: str) -> Function:
    return lambda op, a, b: op.emit(op_type, truth(op, a), truth(op, b))[0]


def bitwise(op_type: str) -> Function:
    return lambda op, a, b: op.emit(op_type if a.dtype == DataType.BOOL else f"Bitwise{op_type}", a, b)[0]


def _power_of_two(op: Builder, exponent: Value, limit: int) -> tuple[Value, Value]:
    """Where `exponent` is from 0 to under `limit`, and there its power of two."""
    valid = (exponent >= 0) & (exponent < limit)
    powers = np.array([1 << bit for bit in range(limit)], np.uint64).astype(exponent.dtype.numpy())
    return valid, op.Gather(powers, op.Where(valid, op.cast(exponent, DataType.INT64), 0))


def left_shift(op: Builder, a: Value, b: Value) -> Value:
    valid, factor = _power_of_two(op, b, a.dtype.bitwidth)
    return a * factor * op.cast(valid, a.dtype)


def right_shift(op: Builder, a: Value, b: Value) -> Value:
    valid, divisor = _power_of_two(op, b, a.dtype.bitwidth - a.dtype.is_signed())
    return op.Where(valid, functions.floor_divide(op, a, divisor), 0 - op.cast(a < 0, a.dtype))
