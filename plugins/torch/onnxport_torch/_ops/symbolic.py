"""Python's own arithmetic, on numbers that are only known at run time. Each is a tensor with no axes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from onnx_ir import DataType

from onnxport import Builder, UnsupportedError, Value, functions, translates
from onnxport.plugin import Dim, Operand, Size
from onnxport_torch._ops import logic
from onnxport_torch._ops.promotion import Scalar, to_result


@translates("python::tensor", "python::sym_float")
def number(op: Builder, x: Scalar) -> Value:
    return to_result(op, x)


@translates("aten::item", "aten::_local_scalar_dense", "aten::is_nonzero")
def item(op: Builder, x: Value) -> Value:
    return to_result(op, op.reshape(x, []))


@translates("aten::sym_size.int", "aten_complex::sym_size.int")
def size_of_axis(op: Builder, x: Value, axis: int) -> Value:
    return op.tensor(x.dims[axis - (axis < 0 and op.source.domain == "aten_complex")])


@translates("python::name_size")
def name_size(op: Builder, x: Operand, size: Size) -> Dim:
    return op.size_from(op.tensor(x), size)


@translates("python::solve_size")
def solve_size(op: Builder, x: Value, axis: int, scale: int, offset: int, size: Size) -> Dim:
    """Finds `size` from an axis of `scale * size + offset` elements."""
    return op.size_from((op.Gather(op.Shape(x), axis) - offset) / scale, size)


def _is_float(x: Operand) -> bool:
    return isinstance(x, float) or (isinstance(x, Value) and x.dtype.is_floating_point())


@translates("python::round")
def round_(op: Builder, x: Operand, digits: int | None = None) -> Value:
    if digits:
        raise UnsupportedError("Python rounds to decimal places exactly, which ONNX cannot; round a tensor instead")
    return to_result(op, op.Round(op.tensor(x, DataType.DOUBLE)))


def _arithmetic(name: str, build: Callable[..., Value], dtype: DataType | None = None) -> Callable[..., Value]:
    """Computes in `dtype`, or else as Python does: in float64 if any operand is a float, else in int64."""

    @translates(f"python::{name}")
    def translate(op: Builder, *operands: Any) -> Value:
        common = dtype or (DataType.DOUBLE if any(map(_is_float, operands)) else DataType.INT64)
        return to_result(op, build(op, *(op.tensor(operand, common) for operand in operands)))

    return translate


def _onnx(op_type: str) -> Callable[..., Value]:
    return lambda op, *operands: op.emit(op_type, *operands)[0]


_SAME_AS = {"add": "Add", "sub": "Sub", "mul": "Mul", "neg": "Neg", "abs": "Abs", "pos": "Identity", "eq": "Equal"}
_SAME_AS |= {"lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}
_SAME_AS |= {"sym_max": "Max", "sym_min": "Min", "trunc": "Identity", "sym_int": "Identity"}
_IN_FLOAT64 = {"truediv": "Div", "pow": "Pow", "floor": "Floor", "ceil": "Ceil"}
_MATH = ("sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan")
_IN_FLOAT64 |= {f"{prefix}{name}": name.title() for name in _MATH for prefix in ("sym_", "_sym_")}

ARITHMETIC = [
    *(_arithmetic(name, _onnx(op_type)) for name, op_type in _SAME_AS.items()),
    *(_arithmetic(name, _onnx(op_type), DataType.DOUBLE) for name, op_type in _IN_FLOAT64.items()),
    *(_arithmetic(name, _onnx("Not"), DataType.BOOL) for name in ("sym_not", "not_")),
    translates("python::and_")(functools.partial(logic.bitwise, "And")),
    translates("python::or_")(functools.partial(logic.bitwise, "Or")),
    _arithmetic("lshift", logic.shift_left),
    _arithmetic("rshift", logic.shift_right),
    _arithmetic("ne", lambda op, x, y: ~op.Equal(x, y)),
    _arithmetic("floordiv", functions.floor_divide),
    _arithmetic("mod", functions.remainder),
    _arithmetic("sym_ite", lambda op, condition, x, y: op.Where(op.cast(condition, DataType.BOOL), x, y)),
]
