"""Arithmetic on complex tensors."""

from __future__ import annotations

import functools
import math
from typing import Any

from onnx_ir import DataType

from onnxport import Builder, Value, functions, translates
from onnxport_torch._ops import reductions, views
from onnxport_torch._ops.complex_parts import Complex, as_complex, complex_rows
from onnxport_torch._ops.creation import DTYPE
from onnxport_torch._ops.promotion import common_dtype, compute_dtype, result_dtype, widen

_MOST_MULTIPLICATIONS = 8


def _wide(op: Builder, operand: Any) -> Complex:
    return as_complex(op, operand, compute_dtype(result_dtype(op)))


def _is_complex(operand: Any) -> bool:
    return isinstance(operand, Complex | complex)


@translates("aten_complex::view_as_real", "aten_complex::view_as_real_copy")
@translates("aten_complex::view_as_complex", "aten_complex::view_as_complex_copy")
def same_numbers(op: Builder, x: Value) -> Value:
    return x


def _polar(op: Builder, length: Value, angle: Value) -> Complex:
    return Complex(length * op.Cos(angle), length * op.Sin(angle))


def _magnitude(op: Builder, z: Complex) -> Value:
    if z.real.dtype == DataType.DOUBLE:
        return functions.hypot(op, z.real, z.imag)
    # No square overflows in float64.
    wide = z.map(lambda part: op.cast(part, DataType.DOUBLE))
    return op.cast(op.Sqrt(wide.real * wide.real + wide.imag * wide.imag), z.real.dtype)


def _multiply(op: Builder, first: Any, second: Any) -> Complex:
    if _is_complex(first) and _is_complex(second):
        return _wide(op, first) * _wide(op, second)
    z, factor = (first, second) if _is_complex(first) else (second, first)
    return _wide(op, z).map(lambda part: part * widen(op, factor))


def _scaled(op: Builder, operand: Any, alpha: Any) -> Complex:
    return _wide(op, operand) if alpha == 1 else _multiply(op, _wide(op, operand), alpha)


def _divide(op: Builder, first: Any, second: Any, *, rounding_mode: None = None) -> Complex:
    dividend = _wide(op, first)
    if not _is_complex(second):
        return dividend.map(lambda part: part / widen(op, second))
    divisor = _wide(op, second)
    # The divisor is brought to about size 1, so that its square neither overflows nor vanishes.
    size = op.Max(op.Abs(divisor.real), op.Abs(divisor.imag))
    unit = Complex(
        op.Where(op.Equal(size, 0), 1, divisor.real / size), op.Where(op.Equal(size, 0), 0, divisor.imag / size)
    )
    square = (unit.real * unit.real + unit.imag * unit.imag) * size
    return (dividend * unit.conjugate()).map(lambda part: part / square)


def _exp(op: Builder, z: Complex) -> Complex:
    return _polar(op, op.Exp(z.real), z.imag)


def _log(op: Builder, z: Complex) -> Complex:
    return Complex(op.Log(_magnitude(op, z)), functions.atan2(op, z.imag, z.real))


def _sqrt(op: Builder, z: Complex) -> Complex:
    larger = op.Sqrt((_magnitude(op, z) + op.Abs(z.real)) * 0.5)
    smaller, left = op.Where(op.Equal(larger, 0), 0, op.Abs(z.imag) / larger * 0.5), z.real < 0
    return Complex(op.Where(left, smaller, larger), functions.copysign(op, op.Where(left, larger, smaller), z.imag))


def _power(op: Builder, base: Any, exponent: Any) -> Complex:
    z = _wide(op, base)
    if isinstance(exponent, int | float) and exponent in range(1, _MOST_MULTIPLICATIONS):
        return functools.reduce(Complex.__mul__, [z] * int(exponent))
    logarithm, power = _log(op, z), _wide(op, exponent)
    scaled, is_zero = logarithm * power, op.Equal(logarithm.real, -math.inf)
    at_zero = op.Pow(op.tensor(0, z.real.dtype), power.real)
    return _polar(op, op.Where(is_zero, at_zero, op.Exp(scaled.real)), op.Where(is_zero, 0, scaled.imag))


def _direction(op: Builder, z: Complex) -> Complex:
    length = _magnitude(op, z)
    return z.map(lambda part: part / op.Where(op.Equal(length, 0), 1, length))


def _equal(op: Builder, first: Any, second: Any) -> Value:
    dtype = common_dtype(*(each.real if _is_complex(each) else each for each in (first, second)))
    first, second = as_complex(op, first, dtype), as_complex(op, second, dtype)
    return op.Equal(first.real, second.real) & op.Equal(first.imag, second.imag)


def _norm(op: Builder, z: Complex, *options: Any) -> Value:
    return reductions.vector_norm(op, _magnitude(op, z), *options)


ARITHMETIC = complex_rows(
    {
        "complex": lambda op, real, imag: Complex(real, imag),
        "polar": _polar,
        "chalf": _wide,
        "real": lambda op, z: z.real,
        "imag": lambda op, z: z.imag,
        "conj _conj conj_physical _conj_physical": lambda op, z: z.conjugate(),
        "mH adjoint matrix_H": lambda op, z: z.conjugate().map(functools.partial(views.transpose, op)),
        "neg negative _neg_view": lambda op, z: Complex(-z.real, -z.imag),
        "abs absolute": _magnitude,
        "angle": lambda op, z: functions.atan2(op, z.imag, z.real),
        "sgn": _direction,
        "add.Tensor add.Scalar": lambda op, x, y, alpha=1: _wide(op, x) + _scaled(op, y, alpha),
        "sub.Tensor sub.Scalar subtract": lambda op, x, y, alpha=1: _wide(op, x) - _scaled(op, y, alpha),
        "rsub": lambda op, x, y, alpha=1: _wide(op, y) - _scaled(op, x, alpha),
        "mul multiply": _multiply,
        "div divide true_divide": _divide,
        "reciprocal": lambda op, z: _divide(op, 1, z),
        "square": lambda op, z: z * z,
        "sqrt": _sqrt,
        "rsqrt": lambda op, z: _divide(op, 1, _sqrt(op, z)),
        "pow": _power,
        "exp": _exp,
        "log": _log,
        "sin": lambda op, z: Complex(op.Sin(z.real) * op.Cosh(z.imag), op.Cos(z.real) * op.Sinh(z.imag)),
        "cos": lambda op, z: Complex(op.Cos(z.real) * op.Cosh(z.imag), -op.Sin(z.real) * op.Sinh(z.imag)),
        "eq": _equal,
        "ne not_equal": lambda op, x, y: ~_equal(op, x, y),
        "isnan": lambda op, z: op.IsNaN(z.real) | op.IsNaN(z.imag),
        "isinf": lambda op, z: op.IsInf(z.real) | op.IsInf(z.imag),
        "isfinite": lambda op, z: functions.is_finite(op, z.real) & functions.is_finite(op, z.imag),
    }
)
NORMS = complex_rows({"linalg_vector_norm norm.Scalar norm.ScalarOpt_dim": _norm}, DTYPE)
