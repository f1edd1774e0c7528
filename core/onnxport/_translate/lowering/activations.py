"""Activations and elementary functions, from the few that every runtime has in every float type."""

from __future__ import annotations

import functools
import math
import operator
from typing import TYPE_CHECKING

import numpy as np
from onnx_ir import DataType

from onnxport._translate.building.rewrites import ALWAYS, expands, lowers
from onnxport._translate.building.value import Value

if TYPE_CHECKING:
    from onnxport._translate.building.builder import Builder

# From here on, erf is 1 in float64.
_ERF_SATURATES = 6.0
_ERF_POINTS = 24
# From here on, 1 is lost beside a square in float64.
_HUGE = 1e17


def _log1p(op: Builder, x: Value) -> Value:
    rounded = x + 1
    kept = rounded - 1
    correction = op.Where(op.Equal(kept, x), 1, x / kept)
    return op.Where(op.Equal(kept, 0), x, op.Log(rounded) * correction)


def _expm1_of_negative(op: Builder, x: Value) -> Value:
    half = op.Tanh(x * 0.5)
    return half * 2 / (1 - half)


@expands("Relu")
def _relu(op: Builder, x: Value) -> Value:
    return op.Max(x, 0)


@expands("LeakyRelu")
def _leaky_relu(op: Builder, x: Value, *, alpha: float = 0.01) -> Value:
    return op.Where(x < 0, x * alpha, x)


@expands("PRelu")
def _prelu(op: Builder, x: Value, slope: Value) -> Value:
    return op.Where(x < 0, x * slope, x)


@expands("ThresholdedRelu")
def _thresholded_relu(op: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return op.Where(x > alpha, x, 0)


@expands("Elu")
def _elu(op: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return op.Where(x < 0, _expm1_of_negative(op, x) * alpha, x)


@expands("Selu")
def _selu(op: Builder, x: Value, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Value:
    return _elu(op, x, alpha=alpha) * gamma


@expands("Celu", below=28)
def _celu(op: Builder, x: Value, *, alpha: float = 1.0) -> Value | None:
    if op.opset >= 12 and x.dtype == DataType.FLOAT:
        return None
    return op.Where(x < 0, _expm1_of_negative(op, x / alpha) * alpha, x)


@expands("Sigmoid")
def _sigmoid(op: Builder, x: Value) -> Value:
    return op.Reciprocal(op.Exp(-x) + 1)


@expands("HardSigmoid")
def _hard_sigmoid(op: Builder, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return op.Min(op.Max(x * alpha + beta, 0), 1)


@expands("HardSwish", below=14)
def _hard_swish(op: Builder, x: Value) -> Value:
    return x * op.HardSigmoid(x, alpha=1 / 6, beta=0.5)


@lowers("Swish", below=ALWAYS)
def _swish(op: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    """ONNX Runtime has no kernel for the op, and fuses this form."""
    return x * op.Sigmoid(x if alpha == 1 else x * alpha)


@lowers("SwiGLU", below=ALWAYS)
def _swiglu(op: Builder, gate: Value, x: Value, *, alpha: float = 1.0) -> Value:
    return op.Swish(gate, alpha=alpha) * x


@expands("Softplus")
def _softplus(op: Builder, x: Value) -> Value:
    return op.Max(x, 0) + _log1p(op, op.Exp(-op.Abs(x)))


@expands("Softsign")
def _softsign(op: Builder, x: Value) -> Value:
    return x / (op.Abs(x) + 1)


@expands("Mish", below=18)
def _mish(op: Builder, x: Value) -> Value:
    return x * op.Tanh(op.Softplus(x))


@expands("Gelu", below=20)
def _gelu(op: Builder, x: Value, *, approximate: str = "none") -> Value:
    # Runtimes recognise these two forms and fuse them again.
    if approximate == "tanh":
        return x * 0.5 * (op.Tanh((x + op.Pow(x, op.tensor(3, x.dtype)) * 0.044715) * math.sqrt(2 / math.pi)) + 1)
    return x * (op.Erf(x / math.sqrt(2)) + 1) * 0.5


@expands("Erf")
def _erf(op: Builder, x: Value) -> Value:
    """The defining integral, by Gauss-Legendre quadrature."""
    points, weights = (half[_ERF_POINTS:] for half in np.polynomial.legendre.leggauss(2 * _ERF_POINTS))
    heights = op.Exp(op.Unsqueeze(x * x, [-1]) * -(points**2))
    area = op.ReduceSum(heights * (weights * 2 / math.sqrt(math.pi)), [-1], keepdims=0) * x
    return op.Where(op.Abs(x) > _ERF_SATURATES, op.Sign(x), area)


@expands("Tan")
def _tan(op: Builder, x: Value) -> Value:
    return op.Sin(x) / op.Cos(x)


@expands("Atan")
def _atan(op: Builder, x: Value) -> Value:
    """The float32 answer plus the small angle that remains, which equals its tangent."""
    x = op.Min(op.Max(x, -_HUGE), _HUGE)
    rough = op.cast(op.Atan(op.cast(x, DataType.FLOAT)), x.dtype)
    sine, cosine = op.Sin(rough), op.Cos(rough)
    return rough + (x * cosine - sine) / (cosine + x * sine)


@expands("Asin")
def _asin(op: Builder, x: Value) -> Value:
    return op.Atan(x / op.Sqrt((1 - x) * (1 + x)))


@expands("Acos")
def _acos(op: Builder, x: Value) -> Value:
    return op.Atan(op.Sqrt(1 - x) / op.Sqrt(1 + x)) * 2


@expands("Cosh")
def _cosh(op: Builder, x: Value) -> Value:
    root = op.Exp(op.Abs(x) * 0.5)  # Exp(x) itself would overflow before the result does.
    return root * 0.5 * root + 0.5 / (root * root)


@expands("Sinh")
def _sinh(op: Builder, x: Value) -> Value:
    return op.Tanh(x) * _cosh(op, x)


@expands("Asinh")
def _asinh(op: Builder, x: Value) -> Value:
    size, square = op.Abs(x), x * x
    moderate = _log1p(op, size + square / (op.Sqrt(square + 1) + 1))
    return op.Sign(x) * op.Where(size > _HUGE, op.Log(size) + math.log(2), moderate)


@expands("Acosh")
def _acosh(op: Builder, x: Value) -> Value:
    excess = x - 1
    moderate = _log1p(op, excess + op.Sqrt(excess) * op.Sqrt(x + 1))
    return op.Where(x > _HUGE, op.Log(x) + math.log(2), moderate)


@expands("Atanh")
def _atanh(op: Builder, x: Value) -> Value:
    return (_log1p(op, x) - _log1p(op, -x)) * 0.5


@expands("Mean")
def _mean(op: Builder, *terms: Value) -> Value:
    total: Value = functools.reduce(operator.add, terms)
    return total / len(terms)
