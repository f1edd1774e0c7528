"""Special functions of floats."""

from __future__ import annotations

import math
from collections.abc import Sequence

from onnx_ir import DataType

from onnxport._translate.building.builder import Builder
from onnxport._translate.building.value import Value
from onnxport.functions._precision import at_least

# Chebyshev fits of erfinv(x) / (x r) in 8 (1 / r - 0.28), where r² = 6 - log(1 - x²). Errors: 1e-6 and 2e-11.
# fmt: off
_ERFINV_SINGLE = (
    -0.01490136054, 0.02780312524, 0.0200890812, -0.0476554191, -0.03347030632, 0.03778881985, 0.06096270051,
    0.02214056723, -0.08397114731, -0.3021384999, 0.6813979649,
)
_ERFINV_DOUBLE = (
    -0.0001275818338386369, 3.999417984598389e-05, 0.000991140692541908, -0.00016678086005879518,
    -0.0036238707063877547, -0.00011863103051171401, 0.008433860558161893, 0.0025912513848800806,
    -0.014283145467188995, -0.0096106359150329, 0.01886448962589352, 0.021885412889852386, -0.01945407259363929,
    -0.037029733655297166, 0.013122864775558542, 0.050051537350783736, 0.002757738196014499, -0.054063978348135026,
    -0.028877642737105563, 0.03885738319628945, 0.06045536168988708, 0.022041376429695392, -0.08395408510837658,
    -0.3021354236867106, 0.6813979358982747,
)
# fmt: on
# The Bernoulli numbers B2, B4, ..., for series that are accurate to 1e-13 from _SERIES_START on.
BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730)
_SERIES_START = 8


def polynomial(op: Builder, x: Value, coefficients: Sequence[float]) -> Value:
    """The polynomial with these coefficients, highest power first."""
    total = op.tensor(coefficients[0], x.dtype)
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


@at_least(DataType.FLOAT)
def erfinv(op: Builder, x: Value) -> Value:
    root = op.Sqrt(6 - op.Log((1 - x) * (1 + x)))
    coefficients = _ERFINV_DOUBLE if x.dtype == DataType.DOUBLE else _ERFINV_SINGLE
    # At ±1 the polynomial is outside its fit, and may be negative.
    return op.Abs(polynomial(op, 8 / root - 8 * 0.28, coefficients)) * root * x


def _lgamma_of_positive(op: Builder, x: Value) -> Value:
    small = x < _SERIES_START
    rising = x
    for step in range(1, _SERIES_START):
        rising = rising * (x + step)
    z = op.Where(small, x + _SERIES_START, x)
    terms = [number / (2 * k * (2 * k - 1)) for k, number in enumerate(BERNOULLI, 1)]
    series = polynomial(op, op.Reciprocal(z * z), terms[::-1]) / z
    stirling = (z - 0.5) * (op.Log(z) - 1) + (math.log(2 * math.pi) - 1) / 2 + series
    exact_zero = op.Equal(x, 1) | op.Equal(x, 2)
    return op.Where(exact_zero, 0, stirling - op.Log(op.Where(small, rising, 1)))


def _angle_from_integer(op: Builder, x: Value) -> Value:
    """π times the distance from the nearest integer, so that its sine is exactly 0 at the poles."""
    return (x - op.Round(x)) * math.pi


@at_least(DataType.DOUBLE)
def lgamma(op: Builder, x: Value) -> Value:
    """log |Γ(x)|."""
    negative = x < 0
    direct = _lgamma_of_positive(op, op.Where(negative, 1 - x, x))
    reflected = math.log(math.pi) - op.Log(op.Abs(op.Sin(_angle_from_integer(op, x)))) - direct
    return op.Where(op.IsInf(x), math.inf, op.Where(negative, reflected, direct))


@at_least(DataType.DOUBLE)
def gamma(op: Builder, x: Value) -> Value:
    """Γ(x): NaN at the negative integers."""
    whole = op.Floor(x)
    sign = op.Where(op.Equal(whole, x), math.nan, op.Mod(whole, 2, fmod=1) * 2 + 1)
    return op.Where(op.Equal(x, 0), op.Reciprocal(x), op.Exp(lgamma(op, x)) * op.Where(x < 0, sign, 1))


@at_least(DataType.DOUBLE)
def digamma(op: Builder, x: Value) -> Value:
    """The derivative of `lgamma`: NaN at the negative integers, and -1 / x at zero."""
    negative = x < 0
    z = op.Where(negative, 1 - x, x)
    recurrence = op.Reciprocal(z)
    for step in range(1, _SERIES_START):
        recurrence = recurrence + op.Reciprocal(z + step)
    z = z + _SERIES_START
    terms = [0, *(number / (2 * k) for k, number in enumerate(BERNOULLI, 1))]
    direct = op.Log(z) - 0.5 / z - polynomial(op, op.Reciprocal(z * z), terms[::-1]) - recurrence
    angle = _angle_from_integer(op, x)
    reflected = op.Where(op.Equal(angle, 0), math.nan, direct - op.Cos(angle) / op.Sin(angle) * math.pi)
    return op.Where(negative, reflected, direct)
