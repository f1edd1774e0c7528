"""Comparisons, bit operations, masks and scatters that older opsets lack."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import numpy as np
from onnx_ir import DataType

from onnxport._model.sizes import Dim, product, static
from onnxport._translate.building import schemas
from onnxport._translate.building.rewrites import lowers
from onnxport._translate.building.value import Value
from onnxport._translate.lowering.arithmetic import integer_power

if TYPE_CHECKING:
    from onnxport._translate.building.builder import Builder


@lowers("GreaterOrEqual", "LessOrEqual", below=16)
def _or_equal(op: Builder, a: Value, b: Value, *, op_type: str) -> Value:
    if op.opset >= 12:  # These opsets have the op, but infer no shape for it.
        result, less = op._emit_as_written(op_type, [a, b], {})[0], schemas.signature("Less", op.opset)
        assert less is not None
        ((_, dims),) = op._infer(less, [a, b], [], 1)
        return result if dims is None else op.declare(result, dims)
    greater, smaller = (a, b) if op_type == "GreaterOrEqual" else (b, a)
    # Negating the opposite comparison would be wrong for NaN.
    return (greater > smaller) | op.Equal(a, b) if a.dtype.is_floating_point() else ~(greater < smaller)


@lowers("Max", "Min", below=12)
def _integer_extreme(op: Builder, *values: Value, op_type: str) -> Value | None:
    if values[0].dtype.is_floating_point():
        return None
    return functools.reduce(lambda a, b: op.Where(a > b if op_type == "Max" else a < b, a, b), values)


@lowers("Clip", below=12)
def _clip(op: Builder, x: Value, low: Value | None = None, high: Value | None = None) -> Value | None:
    if x.dtype.is_floating_point() and x.dtype != DataType.DOUBLE:
        return None
    x = x if low is None else op.Max(x, low)
    return x if high is None else op.Min(x, high)


@lowers("Relu", below=14)
def _integer_relu(op: Builder, x: Value) -> Value | None:
    return None if x.dtype.is_floating_point() else op.Max(x, 0)


@lowers("Pow", below=12)
def _mixed_power(op: Builder, base: Value, exponent: Value) -> Value:
    if base.dtype.is_floating_point():
        return op._emit_as_written("Pow", [base, op.cast(exponent, base.dtype)], {})[0]
    if base.dtype == DataType.INT64 and (exact := integer_power(op, base, exponent)) is not None:
        return exact
    return op.cast(op.Pow(op.cast(base, DataType.DOUBLE), op.cast(exponent, DataType.DOUBLE)), base.dtype)


@lowers("Mod", below=28)
def _float_mod(op: Builder, a: Value, b: Value, *, fmod: int = 0) -> Value | None:
    if fmod or not a.dtype.is_floating_point():
        return None
    rest = op.Mod(a, b, fmod=1)
    return op.Where(((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0)), rest + b, rest)


def _bits(op: Builder, x: Value) -> Value:
    """The bits of `x` along a new last axis, in two's complement."""
    count = x.dtype.bitwidth - 1
    wide = op.Unsqueeze(op.cast(x, DataType.INT64), [-1])
    powers = 2 ** np.arange(count, dtype=np.int64)
    top = wide < 0 if x.dtype.bitwidth == 64 else op.Mod(wide, 2 ** (count + 1)) > 2**count - 1
    rest = op.Where(wide < 0, wide - np.iinfo(np.int64).min, wide)
    return op.Concat(op.Mod(rest / powers, 2) > 0, top, axis=-1)


@lowers("BitwiseAnd", "BitwiseOr", "BitwiseXor", below=18)
def _bitwise(op: Builder, a: Value, b: Value, *, op_type: str) -> Value:
    logical = op_type.removeprefix("Bitwise")
    if a.dtype == DataType.BOOL:
        return op.emit(logical, a, b)[0]
    bits = op.cast(op.emit(logical, _bits(op, a), _bits(op, b))[0], DataType.INT64)
    powers = np.left_shift(1, np.arange(a.dtype.bitwidth, dtype=np.int64))
    return op.cast(op.Gather(op.CumSum(bits * powers, -1), -1, axis=-1), a.dtype)


@lowers("BitwiseNot", below=18)
def _bitwise_not(op: Builder, x: Value) -> Value:
    return ~x if x.dtype == DataType.BOOL else op.Sub(np.array(-1).astype(x.dtype.numpy()), x)


@lowers("BitShift", below=28)
def _signed_shift(op: Builder, x: Value, places: Value, *, direction: str) -> Value | None:
    if not x.dtype.is_signed():
        return None

    def shift(value: Value) -> Value:
        unsigned = DataType[f"U{x.dtype.name}"]
        return op.cast(op.BitShift(op.cast(value, unsigned), op.cast(places, unsigned), direction=direction), x.dtype)

    return shift(x) if direction == "LEFT" else op.Where(x < 0, -1 - shift(-1 - x), shift(x))


@lowers("Trilu", below=14)
def _trilu(op: Builder, x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    offsets = op.arange(x.dims[-1]) - op.Unsqueeze(op.arange(x.dims[-2]), [1])
    diagonal = 0 if k is None else k
    return op.declare(op.Where(offsets < diagonal if upper else offsets > diagonal, 0, x), x.dims)


@lowers("GatherND", below=12)
def _batched_gather(op: Builder, x: Value, indices: Value, *, batch_dims: int = 0) -> Value | None:
    if not batch_dims:
        return None
    places = indices.dims[:-1]
    return op.GatherND(x, op.Concat(*(_coordinate(op, places, axis) for axis in range(batch_dims)), indices, axis=-1))


def _coordinate(op: Builder, dims: tuple[Dim, ...], axis: int) -> Value:
    """Each element's index along `axis`, in the shape [*dims, 1]."""
    line = op.reshape(op.arange(dims[axis]), [dims[axis], *[1] * (len(dims) - axis)])
    return op.Expand(line, [*dims, 1])


@lowers("ScatterND", below=18)
def _scatter_nd(op: Builder, x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value | None:
    """One update at a time, since several may go to the same place."""
    from onnxport._translate.building.builder import Step

    if reduction == "none" or (op.opset >= 16 and reduction in ("add", "mul")):
        return None
    count, depth = product(indices.dims[:-1]), static(indices.dims[-1], "the length of an index")
    places, rows = op.reshape(indices, [count, 1, depth]), op.reshape(updates, [count, 1, *x.dims[depth:]])

    def apply(index: Value, state: list[Value]) -> Step:
        place = op.Gather(places, index)
        combined = op.emit(reduction.capitalize(), op.GatherND(state[0], place), op.Gather(rows, index))[0]
        return Step([op.ScatterND(state[0], place, combined)])

    return op.loop(apply, [x], count=count)[0]


@lowers("ScatterElements", below=18)
def _scatter_elements(
    op: Builder, x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value | None:
    if reduction == "none" or (op.opset >= 16 and reduction in ("add", "mul")):
        return None
    chosen = op.Unsqueeze(op.cast(indices, DataType.INT64), [-1])
    parts = [chosen if each == x.axis(axis) else _coordinate(op, indices.dims, each) for each in range(x.rank)]
    return op.ScatterND(x, op.Concat(*parts, axis=-1), updates, reduction=reduction)
