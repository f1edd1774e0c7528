"""Python's own arithmetic, on numbers that are only known at run time. Each is a tensor with no axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from onnx_ir import DataType

from onnxport import Builder, Value, translates
from onnxport.plugin import Dim, Operand, Size


def _declared(op: Builder) -> DataType:
    dtype = op.source.outputs[0].dtype
    assert dtype is not None
    return dtype


@translates("python::tensor", "python::sym_float")
def number(op: Builder, x: Operand) -> Value:
    return op.tensor(x, _declared(op))


@translates("aten::item", "aten::_local_scalar_dense", "aten::is_nonzero")
def item(op: Builder, x: Value) -> Value:
    return op.cast(op.reshape(x, []), _declared(op))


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


def _floor_divide(op: Builder, x: Value, y: Value) -> Value:
    return op.Floor(x / y) if _is_float(x) else (x - op.Mod(x, y)) / y


def _arithmetic(name: str, build: Callable[..., Value], dtype: DataType | None = None) -> Callable[..., Value]:
    """Computes in `dtype`, or else as Python does: in float64 if any operand is a float, else in int64."""

    @translates(f"python::{name}")
    def translate(op: Builder, *operands: Any) -> Value:
        common = dtype or (DataType.DOUBLE if any(map(_is_float, operands)) else DataType.INT64)
        return op.cast(build(op, *(op.tensor(operand, common) for operand in operands)), _declared(op))

    return translate


def _onnx(op_type: str) -> Callable[..., Value]:
    return lambda op, *operands: op.emit(op_type, *operands)[0]


_SAME_AS = {"add": "Add", "sub": "Sub", "mul": "Mul", "neg": "Neg", "abs": "Abs", "pos": "Identity", "eq": "Equal"}
_SAME_AS |= {"lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}
_SAME_AS |= {"sym_max": "Max", "sym_min": "Min", "trunc": "Identity", "sym_int": "Identity"}
_IN_FLOAT64 = {"truediv": "Div", "pow": "Pow", "floor": "Floor", "ceil": "Ceil", "round": "Round"}
_MATH = ("sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan")
_IN_FLOAT64 |= {f"{prefix}{name}": name.title() for name in _MATH for prefix in ("sym_", "_sym_")}
_LOGICAL = {"and_": "And", "or_": "Or", "sym_not": "Not", "not_": "Not"}

ARITHMETIC = [
    *(_arithmetic(name, _onnx(op_type)) for name, op_type in _SAME_AS.items()),
    *(_arithmetic(name, _onnx(op_type), DataType.DOUBLE) for name, op_type in _IN_FLOAT64.items()),
    *(_arithmetic(name, _onnx(op_type), DataType.BOOL) for name, op_type in _LOGICAL.items()),
    _arithmetic("ne", lambda op, x, y: ~op.Equal(x, y)),
    _arithmetic("floordiv", _floor_divide),
    _arithmetic("mod", lambda op, x, y: x - _floor_divide(op, x, y) * y),
    _arithmetic("sym_ite", lambda op, condition, x, y: op.Where(op.cast(condition, DataType.BOOL), x, y)),
]
