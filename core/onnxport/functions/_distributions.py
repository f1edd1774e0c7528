"""The tails of the normal and gamma distributions, and the zeta function, in float64."""

from __future__ import annotations

import functools
import math

import numpy as np
from onnx_ir import DataType

from onnxport._model.arrays import Array
from onnxport._translate.building.builder import Builder, Step
from onnxport._translate.building.value import Value
from onnxport.functions._elementwise import broadcast, is_finite, log1p
from onnxport.functions._fitting import Fit, integral
from onnxport.functions._precision import at_least
from onnxport.functions._reductions import reduce_any
from onnxport.functions._special import BERNOULLI, lgamma

_SQRT_HALF = math.sqrt(0.5)
_TAIL_SCALE = 4
_NEWTON_STEPS = 7
_ZETA_START = 16
_MOST_TERMS = 1_000_000


@functools.cache
def _tail_fit() -> Fit:
    def sample(share: Array) -> Array:
        x = _TAIL_SCALE / share - _TAIL_SCALE
        return integral(lambda t: np.exp(-t * t - 2 * x * t)) * (2 / math.sqrt(math.pi)) / share

    return Fit.of(sample, 0, 1)


def _scaled_tail(op: Builder, x: Value) -> Value:
    """erfcx(|x|)."""
    share = _TAIL_SCALE / (op.Abs(x) + _TAIL_SCALE)
    return _tail_fit()(op, share) * share


@at_least(DataType.DOUBLE)
def erfcx(op: Builder, x: Value) -> Value:
    """exp(x²) erfc(x)."""
    tail = _scaled_tail(op, x)
    return op.Where(x < 0, op.Exp(x * x) * 2 - tail, tail)


@at_least(DataType.DOUBLE)
def erfc(op: Builder, x: Value) -> Value:
    """1 - erf(x), with all its digits where it is tiny."""
    tail = _scaled_tail(op, x) * op.Exp(-x * x)
    return op.Where(x < 0, 2 - tail, tail)


@at_least(DataType.DOUBLE)
def log_normal_cdf(op: Builder, x: Value) -> Value:
    tail, exponent = _scaled_tail(op, x * _SQRT_HALF) * 0.5, x * x * -0.5
    return op.Where(x < 0, op.Log(tail) + exponent, log1p(op, -tail * op.Exp(exponent)))


@at_least(DataType.DOUBLE)
def normal_quantile(op: Builder, chance: Value) -> Value:
    """By Newton's method on the logarithm of the lower tail, which is concave."""
    wanted = op.Log(op.Min(chance, 1 - chance))

    def improve(_index: Value, state: list[Value]) -> Step:
        tail = _scaled_tail(op, state[0] * _SQRT_HALF)
        excess = op.Log(tail * 0.5) - state[0] * state[0] * 0.5 - wanted
        return Step([state[0] + excess * tail * math.sqrt(math.pi / 2)])

    (distance,) = op.loop(improve, [op.Sqrt(wanted * -2)], count=_NEWTON_STEPS)
    return op.Where(op.IsInf(wanted), math.inf, distance) * op.Sign(chance - 0.5)


@at_least(DataType.DOUBLE)
def hurwitz_zeta(op: Builder, power: Value, start: Value) -> Value:
    """The sum of (start + k) ** -power: the first terms one by one, and the rest by Euler and Maclaurin."""
    power, start = broadcast(op, power, start)
    pole = op.Equal(power, 1) | ((start <= 0) & op.Equal(op.Floor(start), start) & ~(power < 1))
    undefined = (power < 1) | ((start <= 0) & (op.Floor(power) < power))

    def add_term(index: Value, state: list[Value]) -> Step:
        total, base = state
        unfinished = reduce_any(op, base < _ZETA_START) | (index < _ZETA_START)
        return Step([total + op.Pow(base, -power), base + 1], keep_going=unfinished)

    first = [op.full(start.dims, 0, start.dtype), op.Where(pole | undefined, 1, start)]
    total, base = op.loop(add_term, first, count=_MOST_TERMS)
    rest, factor = base / (power - 1) + 0.5, power / base
    for k, number in enumerate(BERNOULLI, 1):
        rest = rest + factor * (number / math.factorial(2 * k))
        factor = factor * (power + (2 * k - 1)) * (power + 2 * k) / (base * base)
    last = op.Pow(base, -power)
    total = total + op.Where(op.Equal(last, 0), 0, rest * last)
    return op.Where(pole, math.inf, op.Where(undefined | (base < _ZETA_START), math.nan, total))


@at_least(DataType.DOUBLE)
def incomplete_gamma(op: Builder, shape: Value, x: Value, upper: bool = False) -> Value:
    """The regularised P(shape, x), or Q if `upper`: a series gives the smaller tail below the peak, and a continued
    fraction above it."""
    shape, x = broadcast(op, shape, x)
    ordinary = (shape > 0) & (x > 0) & is_finite(op, shape) & is_finite(op, x)
    below = x < shape + 1
    offset = x + 1 - shape

    def refine(index: Value, state: list[Value]) -> Step:
        term, series, forward, backward, fraction = state
        k = op.cast(index, x.dtype) + 1
        term = term * x / (shape + k)
        numerator, denominator = k * (shape - k), offset + k * 2
        forward, backward = denominator + numerator / forward, op.Reciprocal(denominator + numerator * backward)
        change = op.Where(below, term / series, op.Abs(forward * backward - 1))
        state = [term, series + term, forward, backward, fraction * forward * backward]
        return Step(state, keep_going=reduce_any(op, ordinary & (change > 1e-15)))

    first = [*[op.Reciprocal(shape)] * 2, op.full(x.dims, math.inf, x.dtype), *[op.Reciprocal(offset)] * 2]
    _, series, _, _, fraction = op.loop(refine, first, count=_MOST_TERMS)
    tail = op.Exp(shape * op.Log(x) - x - lgamma(op, shape)) * op.Where(below, series, fraction)
    limit = op.cast(x < shape if upper else x > shape, x.dtype)
    limit = op.Where((shape >= 0) & (x >= 0) & ~op.Equal(shape, x), limit, math.nan)
    return op.Where(ordinary, op.Where(~below if upper else below, tail, 1 - tail), limit)
