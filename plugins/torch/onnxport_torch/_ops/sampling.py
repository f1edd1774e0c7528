"""Random numbers. They follow torch's distributions, but come from the runtime's own generator."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from onnx_ir import DataType

from onnxport import Builder, Value, functions, translates
from onnxport.plugin import Dim
from onnxport_torch._ops.axes import broadcast_dims
from onnxport_torch._ops.promotion import Scalar, compute_dtype, result_dtype, to_result, widen
from onnxport_torch._ops.tables import rows

_IGNORED = ("dtype", "generator")


def _draw(op: Builder, op_type: str, shape: Value | Sequence[Dim], dtype: DataType | None = None) -> Value:
    dims = shape.dims if isinstance(shape, Value) else shape
    if dtype is None:
        dtype = DataType.DOUBLE if result_dtype(op) == DataType.DOUBLE else DataType.FLOAT
    return op.emit(f"{op_type}Like", op.full(dims, 0, dtype))[0]


def _unit(op: Builder, shape: Value | Sequence[Dim]) -> Value:
    """Uniform in [0, 1), also once it is rounded to the result's dtype."""
    drawn, dtype = _draw(op, "RandomUniform", shape), result_dtype(op)
    if compute_dtype(dtype) == dtype:
        return drawn
    levels = 1 << (dtype.mantissa_bitwidth + 1)
    return op.Floor(drawn * levels) / levels


@translates("aten::rand", "aten::rand_like", ignores=_IGNORED)
def rand(op: Builder, shape: Value | Sequence[Dim]) -> Value:
    return to_result(op, _unit(op, shape))


@translates("aten::randn", "aten::randn_like", ignores=_IGNORED)
def randn(op: Builder, shape: Value | Sequence[Dim]) -> Value:
    return to_result(op, _draw(op, "RandomNormal", shape))


@translates("aten::uniform", ignores=_IGNORED)
def uniform(op: Builder, x: Value, low: float = 0, high: float = 1) -> Value:
    return to_result(op, _unit(op, x) * (high - low) + low)


@translates("aten::normal", ignores=_IGNORED)
def normal(op: Builder, mean: Scalar, std: Scalar = 1, size: Sequence[Dim] | None = None) -> Value:
    mean, std = widen(op, mean), widen(op, std)
    dims = broadcast_dims(mean.dims, std.dims) if size is None else size
    return to_result(op, _draw(op, "RandomNormal", dims) * std + mean)


@translates("aten::normal_functional", ignores=_IGNORED)
def normal_like(op: Builder, x: Value, mean: float = 0, std: float = 1) -> Value:
    return normal(op, mean, std, x.dims)


@translates("aten::log_normal", ignores=_IGNORED)
def log_normal(op: Builder, x: Value, mean: float = 1, std: float = 2) -> Value:
    return to_result(op, op.Exp(_draw(op, "RandomNormal", x) * std + mean))


def _exponential(op: Builder, drawn: Value, rate: float = 1) -> Value:
    # Never 0, as in torch, since callers divide by it and take its logarithm.
    return op.Max(-functions.log1p(op, -drawn), 1e-20) / rate


def _by_inversion(inverse: Callable[..., Value], op: Builder, x: Value, *parameters: float) -> Value:
    return to_result(op, inverse(op, _draw(op, "RandomUniform", x, DataType.DOUBLE), *parameters))


BY_INVERSION = rows(
    _by_inversion,
    {
        "exponential": _exponential,
        "cauchy": lambda op, drawn, median, width: op.Tan((drawn - 0.5) * math.pi) * width + median,
        "geometric": lambda op, drawn, chance: op.Floor(_exponential(op, drawn, -math.log1p(-chance))) + 1,
    },
    _IGNORED,
)


@translates("aten::bernoulli", ignores=_IGNORED)
def bernoulli(op: Builder, x: Value, chance: Scalar | None = None) -> Value:
    drawn = _draw(op, "RandomUniform", x)
    return to_result(op, drawn < op.tensor(x if chance is None else chance, drawn.dtype))


def _integers(op: Builder, shape: Value | Sequence[Dim], bounds: Sequence[Scalar]) -> Value:
    low, high = (op.tensor(bound, DataType.INT64) for bound in (0, *bounds)[-2:])
    scaled = _draw(op, "RandomUniform", shape, DataType.DOUBLE) * op.cast(high - low, DataType.DOUBLE)
    return to_result(op, op.cast(scaled, DataType.INT64) + low)


@translates("aten::randint.default", "aten::randint.generator", ignores=_IGNORED)
def randint_below(op: Builder, high: Dim, size: Sequence[Dim]) -> Value:
    return _integers(op, size, [high])


@translates("aten::randint.low", "aten::randint.low_generator", ignores=_IGNORED)
def randint(op: Builder, low: Dim, high: Dim, size: Sequence[Dim]) -> Value:
    return _integers(op, size, [low, high])


@translates("aten::randint_like", ignores=_IGNORED)
def randint_like(op: Builder, x: Value, *bounds: Scalar) -> Value:
    return _integers(op, x, bounds)


@translates("aten::randperm", ignores=_IGNORED)
def randperm(op: Builder, count: Dim) -> Value:
    return to_result(op, op.emit("TopK", _draw(op, "RandomUniform", [count], DataType.DOUBLE), [count])[1])


@translates("aten::multinomial", ignores=_IGNORED)
def multinomial(op: Builder, weights: Value, count: Dim, replacement: bool = False) -> Value:
    weights = op.cast(weights, DataType.DOUBLE)
    if replacement and isinstance(count, int):
        table = op.cast(op.Log(op.reshape(weights, [-1, weights.dims[-1]])), DataType.FLOAT)
        return op.reshape(op.Multinomial(table, dtype=DataType.INT64, sample_size=count), [*weights.dims[:-1], count])
    if replacement:
        weights = op.Expand(op.Unsqueeze(weights, [-2]), [count, 1])
    # Of clocks that ring at these rates, the first ones are a draw without replacement.
    keys = weights / _exponential(op, _draw(op, "RandomUniform", weights, DataType.DOUBLE))
    return op.ArgMax(keys, axis=-1, keepdims=0) if replacement else op.emit("TopK", keys, [count])[1]
