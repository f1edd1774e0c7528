"""Logic and arithmetic."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from onnxport import Builder, Value, functions
from onnxport_opencv._rules import EVER, OPS, Expand


@OPS.add("And Or Xor")
def _logic(op: Builder, node: ir.Node, a: Value, b: Value) -> Value:
    count = op.cast(a, DataType.FLOAT) + op.cast(b, DataType.FLOAT)
    return op.Equal(count, 1) if node.op_type == "Xor" else count > (1.5 if node.op_type == "And" else 0.5)


@OPS.add("Not")
def _not(op: Builder, node: ir.Node, x: Value) -> Value:
    return op.cast(x, DataType.FLOAT) < 0.5


@OPS.add("GreaterOrEqual LessOrEqual", below=(4, 9))
def _or_equal(op: Builder, node: ir.Node, a: Value, b: Value) -> Value:
    return (a > b if node.op_type == "GreaterOrEqual" else a < b) | op.Equal(a, b)


@OPS.add("IsNaN")
def _is_nan(op: Builder, node: ir.Node, x: Value) -> Value:
    # Its Equal compares a difference, and so would take an infinity for NaN.
    return ~((x < 1) | (x > 0))


@OPS.add("IsInf")
def _is_infinite(op: Builder, node: ir.Node, x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    largest = float(np.finfo(np.float32).max)
    return (x > (largest if detect_positive else np.inf)) | (x < (-largest if detect_negative else -np.inf))


@OPS.add("Mod")
def _mod(op: Builder, node: ir.Node, a: Value, b: Value, *, fmod: int = 0) -> Value:
    x, y = op.cast(a, DataType.FLOAT), op.cast(b, DataType.FLOAT)
    return op.cast(x - (functions.trunc(op, x / y) if fmod else op.Floor(x / y)) * y, a.dtype)


@OPS.add("Pow", below=EVER)
def _square(op: Builder, node: ir.Node, x: Value, exponent: Value) -> Value | None:
    """A square also keeps it from taking any normalisation for one that it has a layer for."""
    return x * x if exponent.array is not None and exponent.array.tolist() in (2, [2]) and x.rank else None


@OPS.add("Max Min Sum")
def _in_pairs(op: Builder, node: ir.Node, *inputs: Value) -> Value | None:
    if len(inputs) == 2 and node.op_type != "Sum":
        return None
    return functools.reduce(getattr(op, node.op_type.replace("Sum", "Add")), inputs)


@OPS.add("Clip")
def _clip(op: Builder, node: ir.Node, x: Value, low: Value | None = None, high: Value | None = None) -> Value | None:
    if low is not None and high is not None and low.array is not None and high.array is not None:
        return None
    x = x if low is None else op.Max(x, low)
    return x if high is None else op.Min(x, high)


@OPS.add("PRelu")
def _prelu(op: Builder, node: ir.Node, x: Value, slope: Value) -> Value | None:
    """It knows a slope for each channel of an image."""
    is_per_channel = x.rank == 4 and slope.dims[-3:] == (x.dims[1], 1, 1) and slope.dims[:-3] in ((), (1,))
    return None if is_per_channel and slope.array is not None else op.Where(x < 0, x * slope, x)


@OPS.add("Mean")
def _expanded(op: Builder, node: ir.Node, *inputs: Value, **attributes: Any) -> None:
    raise Expand
