"""Comparisons, and logical and bitwise ops."""

from __future__ import annotations

import math

from onnx_ir import DataType

from onnxport import Builder, Value, functions, translates
from onnxport_torch._ops.axes import flat
from onnxport_torch._ops.promotion import Scalar, to_common, to_result
from onnxport_torch._ops.tables import rows


def _compare(op_type: str, op: Builder, x: Scalar, y: Scalar) -> Value:
    return to_result(op, op.emit(op_type, *to_common(op, x, y))[0])


def _logical(op_type: str, op: Builder, *operands: Value) -> Value:
    return to_result(op, op.emit(op_type, *(op.cast(operand, DataType.BOOL) for operand in operands))[0])


def bitwise(op_type: str, op: Builder, *operands: Scalar) -> Value:
    values = [to_result(op, operand) for operand in operands]
    return op.emit(op_type if values[0].dtype == DataType.BOOL else f"Bitwise{op_type}", *values)[0]


COMPARISONS = rows(
    _compare,
    {
        "eq": "Equal",
        "lt less": "Less",
        "le less_equal": "LessOrEqual",
        "gt greater": "Greater",
        "ge greater_equal": "GreaterOrEqual",
    },
)
LOGICAL = rows(_logical, {"logical_and": "And", "logical_or": "Or", "logical_xor": "Xor", "logical_not": "Not"})
BITWISE = rows(
    bitwise,
    {"bitwise_and __and__": "And", "bitwise_or __or__": "Or", "bitwise_xor __xor__": "Xor", "bitwise_not": "Not"},
)


@translates("aten::ne", "aten::not_equal")
def not_equal(op: Builder, x: Scalar, y: Scalar) -> Value:
    return to_result(op, ~op.Equal(*to_common(op, x, y)))


def _powers_of_two(op: Builder, shift: Value, count: int) -> Value:
    """2 ** shift as int64 for the first `count` shifts, and 0 for all others."""
    table = [*(2**bit if bit < 63 else -(2**63) for bit in range(count)), 0]
    shift = op.cast(shift, DataType.INT64)
    return op.Gather(table, op.Where((shift < 0) | (shift > count), count, shift))


@translates("aten::bitwise_left_shift", "aten::__lshift__")
def shift_left(op: Builder, x: Scalar, shift: Scalar) -> Value:
    # BitShift takes only unsigned integers.
    x = to_result(op, x)
    return x * to_result(op, _powers_of_two(op, to_result(op, shift), x.dtype.bitwidth))


@translates("aten::bitwise_right_shift", "aten::__rshift__")
def shift_right(op: Builder, x: Scalar, shift: Scalar) -> Value:
    wide, divisor = op.cast(to_result(op, x), DataType.INT64), _powers_of_two(op, to_result(op, shift), 63)
    shifted = functions.floor_divide(op, wide, op.Where(divisor > 0, divisor, 1))
    return to_result(op, op.Where(divisor > 0, shifted, -op.cast(wide < 0, DataType.INT64)))


@translates("aten::where.self", "aten::where.ScalarSelf", "aten::where.ScalarOther", "aten::where.Scalar")
def where(op: Builder, condition: Value, x: Scalar, y: Scalar) -> Value:
    return op.Where(op.cast(condition, DataType.BOOL), to_result(op, x), to_result(op, y))


@translates("aten::isclose")
def isclose(op: Builder, x: Value, y: Value, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Value:
    close = op.Equal(x, y)
    if not x.dtype.is_floating_point():
        x, y = op.cast(x, DataType.FLOAT), op.cast(y, DataType.FLOAT)
    elif equal_nan:
        close = close | (op.IsNaN(x) & op.IsNaN(y))
    if rtol == atol == 0:
        return close
    error = op.Abs(x - y)
    return close | ((error < math.inf) & (error <= op.Abs(y * rtol) + atol))


@translates("aten::isin", ignores=["assume_unique"])
def isin(op: Builder, elements: Scalar, candidates: Scalar, *, invert: bool = False) -> Value:
    elements, candidates = to_common(op, elements, candidates)
    found = functions.reduce_any(op, op.Equal(op.Unsqueeze(elements, [-1]), flat(op, candidates)), [-1])
    return ~found if invert else found
