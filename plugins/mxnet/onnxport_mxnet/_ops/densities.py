"""Probability densities. The parameters have the leading axes of the samples."""

from __future__ import annotations

import math
from collections.abc import Callable

from onnx_ir import DataType

from onnxport import Builder, Value, functions, translates
from onnxport.plugin import Translator
from onnxport_mxnet._ops._draws import log_poisson
from onnxport_mxnet._ops._tensors import at_least_1d, expand, unsqueeze


def _uniform(op: Builder, x: Value, low: Value, high: Value) -> Value:
    """MXNet does not check that `x` lies between the bounds."""
    return expand(op, -op.Log(high - low), x.dims)


def _normal(op: Builder, x: Value, mean: Value, deviation: Value) -> Value:
    distance = (x - mean) / deviation
    return distance * distance * -0.5 - op.Log(deviation * math.sqrt(2 * math.pi))


def _gamma(op: Builder, x: Value, shape: Value, rate: Value) -> Value:
    return shape * op.Log(rate) + (shape - 1) * op.Log(x) - rate * x - functions.lgamma(op, shape)


def _negative_binomial(op: Builder, x: Value, failures: Value, chance: Value) -> Value:
    ways = functions.lgamma(op, x + failures) - functions.lgamma(op, x + 1) - functions.lgamma(op, failures)
    return ways + failures * op.Log(chance) + x * op.Log(1 - chance)


def _generalized_negative_binomial(op: Builder, x: Value, mean: Value, dispersion: Value) -> Value:
    return _negative_binomial(op, x, op.Reciprocal(dispersion), op.Reciprocal(mean * dispersion + 1))


def _density(name: str, logarithm: Callable[..., Value]) -> Translator:
    def translate(op: Builder, x: Value, *parameters: Value, is_log: bool = False) -> Value:
        operands = (
            op.cast(unsqueeze(op, each, range(each.rank, x.rank)), DataType.DOUBLE) for each in (x, *parameters)
        )
        result = logarithm(op, *operands)
        return op.cast(result if is_log else op.Exp(result), x.dtype)

    return Translator((f"_random_pdf_{name}",), translate)


DENSITIES = [
    _density("uniform", _uniform),
    _density("normal", _normal),
    _density("gamma", _gamma),
    _density("exponential", lambda op, x, rate: op.Log(rate) - rate * x),
    _density("poisson", log_poisson),
    _density("negative_binomial", _negative_binomial),
    _density("generalized_negative_binomial", _generalized_negative_binomial),
]


@translates("_random_pdf_dirichlet")
def dirichlet(op: Builder, x: Value, concentration: Value, *, is_log: bool = False) -> Value:
    alpha = op.cast(unsqueeze(op, concentration, range(concentration.rank - 1, x.rank - 1)), DataType.DOUBLE)
    terms = (alpha - 1) * op.Log(op.cast(x, DataType.DOUBLE)) - functions.lgamma(op, alpha)
    summed, total = (functions.reduce(op, "ReduceSum", each, [-1]) for each in (terms, alpha))
    result = summed + functions.lgamma(op, total)
    return at_least_1d(op, op.cast(result if is_log else op.Exp(result), x.dtype))
