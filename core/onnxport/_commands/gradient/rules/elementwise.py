"""Ops that work on each element by itself."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable

from onnxport._commands.gradient.rules.table import RULES, Gradients, rule
from onnxport._translate.building.builder import Builder
from onnxport._translate.building.value import Value


def _sigmoid_slope(op: Builder, x: Value) -> Value:
    """Not from the runtime's Sigmoid or Tanh, whose absolute error is all that would be left where they saturate."""
    y = 1 / (op.Exp(-x) + 1)
    return y * (1 - y)


def _tanh_slope(op: Builder, x: Value) -> Value:
    y = 1 - 2 / (op.Exp(op.Abs(x) * 2) + 1)
    return 1 - y * y


_SLOPES: dict[str, Callable[[Builder, Value, Value], Value]] = {
    "Abs": lambda op, x, y: op.Sign(x),
    "Acos": lambda op, x, y: -1 / op.Sqrt((1 - x) * (1 + x)),
    "Acosh": lambda op, x, y: 1 / op.Sqrt((x - 1) * (x + 1)),
    "Asin": lambda op, x, y: 1 / op.Sqrt((1 - x) * (1 + x)),
    "Asinh": lambda op, x, y: 1 / op.Sqrt(x * x + 1),
    "Atan": lambda op, x, y: 1 / (x * x + 1),
    "Atanh": lambda op, x, y: 1 / ((1 - x) * (1 + x)),
    "Cos": lambda op, x, y: -op.Sin(x),
    "Cosh": lambda op, x, y: op.Sinh(x),
    "Erf": lambda op, x, y: op.Exp(-(x * x)) * (2 / math.sqrt(math.pi)),
    "Exp": lambda op, x, y: y,
    "Log": lambda op, x, y: 1 / x,
    "Reciprocal": lambda op, x, y: -(y * y),
    "Sigmoid": lambda op, x, y: _sigmoid_slope(op, x),
    "Sin": lambda op, x, y: op.Cos(x),
    "Sinh": lambda op, x, y: op.Cosh(x),
    "Softplus": lambda op, x, y: 1 / (op.Exp(-x) + 1),
    "Softsign": lambda op, x, y: 1 / ((op.Abs(x) + 1) * (op.Abs(x) + 1)),
    "Sqrt": lambda op, x, y: 0.5 / y,
    "Tan": lambda op, x, y: y * y + 1,
    "Tanh": lambda op, x, y: _tanh_slope(op, x),
}


def _by_slope(slope: Callable[[Builder, Value, Value], Value], op: Builder, grad: Value, y: Value, x: Value) -> Value:
    return grad * slope(op, x, y)


RULES.update({op_type: functools.partial(_by_slope, slope) for op_type, slope in _SLOPES.items()})
RULES.update(
    Identity=lambda op, grad, y, x: grad,
    Cast=lambda op, grad, y, x, *, to, saturate=1: op.cast(grad, x.dtype),
    Neg=lambda op, grad, y, x: -grad,
    Sub=lambda op, grad, y, a, b: [grad, -grad],
    Mul=lambda op, grad, y, a, b: [grad * b, grad * a],
    Div=lambda op, grad, y, a, b: [grad / b, -(grad * (y / b))],
    Mod=lambda op, grad, y, a, b, *, fmod=0: [grad, -(grad * op.Round((a - y) / b))],
    Where=lambda op, grad, y, condition, a, b: [None, op.Where(condition, grad, 0), op.Where(condition, 0, grad)],
    Relu=lambda op, grad, y, x: op.Where(y > 0, grad, 0),
    LeakyRelu=lambda op, grad, y, x, *, alpha=0.01: op.Where(x > 0, grad, grad * alpha),
    PRelu=lambda op, grad, y, x, slope: [op.Where(x > 0, grad, grad * slope), grad * op.Min(x, 0)],
)


@rule("Add", "Sum")
def _add(op: Builder, grad: Value, y: Value, *terms: Value) -> Gradients:
    return [grad] * len(terms)


@rule("Elu")
def _elu(op: Builder, grad: Value, y: Value, x: Value, *, alpha: float = 1.0) -> Value:
    return op.Where(x > 0, grad, grad * op.Exp(x) * alpha)


@rule("Selu")
def _selu(
    op: Builder,
    grad: Value,
    y: Value,
    x: Value,
    *,
    alpha: float = 1.6732632423543772,
    gamma: float = 1.0507009873554805,
) -> Value:
    return _elu(op, grad, y, x, alpha=alpha) * gamma


@rule("HardSigmoid")
def _hard_sigmoid(op: Builder, grad: Value, y: Value, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    low, high = sorted((-beta / alpha, (1 - beta) / alpha)) if alpha else (0, 0)
    return op.Where((x > low) & (x < high), grad * alpha, 0)


@rule("Pow")
def _power(op: Builder, grad: Value, y: Value, base: Value, exponent: Value) -> Gradients:
    if exponent.array is not None and exponent.rank == 0 and exponent.array == 2:
        return grad * base * 2
    power = op.cast(exponent, base.dtype)
    # Where the formulas give zero times infinity, the result does not change.
    of_base = op.Where(op.Equal(power, 0), 0, power * op.Pow(base, power - 1))
    of_exponent = op.Where(op.Equal(base, 0), 0, y * op.Log(base))
    return [grad * of_base, op.cast(grad * of_exponent, exponent.dtype)]


@rule("Clip")
def _clip(
    op: Builder, grad: Value, y: Value, x: Value, low: Value | None = None, high: Value | None = None
) -> Gradients:
    """On a bound, the gradient goes to `x`."""
    of_low = of_high = None
    if high is not None:
        above = (x if low is None else op.Max(x, low)) > high
        grad, of_high = op.Where(above, 0, grad), op.Where(above, grad, 0)
    if low is not None:
        below = x < low
        grad, of_low = op.Where(below, 0, grad), op.Where(below, grad, 0)
    return [grad, of_low, of_high]


@rule("Max", "Min")
def _extreme(op: Builder, grad: Value, y: Value, *operands: Value) -> Gradients:
    """Equal operands share the gradient."""
    winners = [op.Equal(operand, y) for operand in operands]
    share = grad / functools.reduce(operator.add, (op.cast(winner, grad.dtype) for winner in winners))
    return [op.Where(winner, share, 0) for winner in winners]
