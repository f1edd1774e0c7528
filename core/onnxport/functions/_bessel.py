"""Bessel and Airy functions, in float64: power series near zero, and Hankel's integral for the amplitude beyond."""

from __future__ import annotations

import functools
import math

import numpy as np
from onnx_ir import DataType

from onnxport._model.arrays import Array
from onnxport._translate.building.builder import Builder
from onnxport._translate.building.value import Value
from onnxport.functions._fitting import Fit, integral
from onnxport.functions._precision import at_least
from onnxport.functions._special import polynomial

_NEAR, _NEAR_TERMS = 2, 13
# The series of I cancels nothing, so it serves until the asymptotic one is as accurate.
_FAR, _FAR_TERMS, _ASYMPTOTIC_TERMS = 16, 31, 17


@functools.cache
def _amplitude(order: float, direction: complex, imaginary: bool = False) -> Fit:
    """What is left of K (direction 1) or of J + iY (direction i) without its leading term, as a function of 1 / x."""

    def sample(inverse: Array) -> Array:
        power = order - 0.5
        values = integral(lambda t: np.exp(-t) * t**power * (1 + direction * inverse * t / 2) ** power)
        return np.asarray((values.imag if imaginary else values.real) / math.gamma(order + 0.5))

    return Fit.of(sample, 0, 1 / _NEAR)


def _decaying(op: Builder, x: Value, order: float) -> Value:
    """K(x) exp(x), away from zero."""
    return op.Sqrt(math.pi / 2 / x) * _amplitude(order, 1)(op, op.Reciprocal(x))


def _oscillating(op: Builder, x: Value, order: float, phase: float) -> Value:
    """The real part of (J + iY) exp(i phase), away from zero."""
    angle, inverse = x + (phase - order * math.pi / 2 - math.pi / 4), op.Reciprocal(x)
    real, imaginary = (_amplitude(order, 1j, part)(op, inverse) for part in (False, True))
    return op.Sqrt(inverse * (2 / math.pi)) * (real * op.Cos(angle) - imaginary * op.Sin(angle))


def _series(op: Builder, x: Value, order: int, sign: int, terms: int, with_digamma: bool = False) -> Value:
    """The series of I (sign 1) or J (sign -1), or the one with digammas that K and Y add to it."""
    digammas = np.cumsum([-np.euler_gamma, *(1 / np.arange(1, terms + 1))])
    coefficients = [
        (float(digammas[k] + digammas[k + order]) / 2 if with_digamma else 1)
        * (_FAR**2 / 4) ** k
        / (math.factorial(k) * math.factorial(k + order))
        for k in reversed(range(terms))
    ]
    # The variable is scaled, since ONNX Runtime drops an added constant that would be 0 in float32.
    total = polynomial(op, x * x * (sign / _FAR**2), coefficients)
    return total * x * 0.5 if order else total


def _singular_series(op: Builder, x: Value, order: int, sign: int) -> Value:
    """Y times π / 2 (sign -1), or K up to its sign (sign 1), near zero."""
    regular, weighted = (_series(op, x, order, sign, _NEAR_TERMS, flag) for flag in (False, True))
    total = op.Log(x * 0.5) * regular - weighted
    return op.Where(op.Equal(x, 0), sign * math.inf, total + sign / x) if order else total


@at_least(DataType.DOUBLE)
def bessel_j(op: Builder, x: Value, order: int) -> Value:
    """Of the first kind, of order 0 or 1."""
    far = _oscillating(op, op.Abs(x), order, 0)
    return op.Where(op.Abs(x) < _NEAR, _series(op, x, order, -1, _NEAR_TERMS), far * op.Sign(x) if order else far)


@at_least(DataType.DOUBLE)
def bessel_y(op: Builder, x: Value, order: int) -> Value:
    """Of the second kind, of order 0 or 1."""
    near = _singular_series(op, x, order, -1) * (2 / math.pi)
    return op.Where(x < _NEAR, near, _oscillating(op, x, order, -math.pi / 2))


@at_least(DataType.DOUBLE)
def bessel_i(op: Builder, x: Value, order: int, scaled: bool = False) -> Value:
    """Modified, of the first kind, of order 0 or 1. `scaled` multiplies it by exp(-|x|)."""
    size, coefficients = op.Abs(x), [1.0]
    for k in range(1, _ASYMPTOTIC_TERMS):
        coefficients.insert(0, coefficients[0] * ((2 * k - 1) ** 2 - 4 * order**2) / (8 * k))
    near = _series(op, x, order, 1, _FAR_TERMS)
    far = polynomial(op, op.Reciprocal(size), coefficients) / op.Sqrt(size * (2 * math.pi))
    near, far = (near * op.Exp(-size), far) if scaled else (near, far * op.Exp(size))
    return op.Where(size < _FAR, near, far * op.Sign(x) if order else far)


@at_least(DataType.DOUBLE)
def bessel_k(op: Builder, x: Value, order: int, scaled: bool = False) -> Value:
    """Modified, of the second kind, of order 0 or 1. `scaled` multiplies it by exp(x)."""
    near, far = _singular_series(op, x, order, 1) * (1 if order else -1), _decaying(op, x, order)
    return op.Where(x < _NEAR, *((near * op.Exp(x), far) if scaled else (near, far * op.Exp(-x))))


@at_least(DataType.DOUBLE)
def airy_ai(op: Builder, x: Value) -> Value:
    even, odd = [3 ** (-2 / 3) / math.gamma(2 / 3)], [3 ** (-1 / 3) / math.gamma(1 / 3)]
    for k in range(3, 3 * _NEAR_TERMS, 3):
        even.insert(0, even[0] / (k * (k - 1)))
        odd.insert(0, odd[0] / (k * (k + 1)))
    cube, size = x * x * x, op.Abs(x)
    near = polynomial(op, cube, even) - x * polynomial(op, cube, odd)
    argument = size * op.Sqrt(size) * (2 / 3)
    right = _decaying(op, argument, 1 / 3) * op.Exp(-argument) / math.pi
    far = op.Where(x > 0, right, _oscillating(op, argument, 1 / 3, math.pi / 6)) * op.Sqrt(size / 3)
    return op.Where(argument < _NEAR, near, far)
