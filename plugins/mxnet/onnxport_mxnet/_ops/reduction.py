"""Sums, extremes, norms and moments."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Literal

from onnx_ir import DataType

from onnxport import Builder, InputError, UnsupportedError, Value, functions, translates
from onnxport.plugin import Translator, maximum
from onnxport_mxnet._ops._tensors import at_least_1d, flat, is_float, is_mxnet_2, promoted
from onnxport_mxnet._symbols.attributes import Axes

Reduction = Callable[[Builder, Value, Axes | None, bool], Value]


def _wrapping(op_type: str) -> Reduction:
    """Narrowing an int64 result wraps on overflow as MXNet does, where ONNX Runtime's int32 would saturate."""

    def apply(op: Builder, x: Value, axes: Axes | None, keepdims: bool) -> Value:
        wide = x if is_float(x) else op.cast(x, DataType.INT64)
        return op.cast(functions.reduce(op, op_type, wide, axes, keepdims), x.dtype)

    return apply


_sum, _product = _wrapping("ReduceSum"), _wrapping("ReduceProd")


def _mean(op: Builder, x: Value, axes: Axes | None, keepdims: bool) -> Value:
    if is_float(x):
        return functions.reduce(op, "ReduceMean", x, axes, keepdims)
    return _sum(op, x, axes, keepdims) / maximum(functions.reduced_count(x, axes), 1)


def mean_or_nan(op: Builder, x: Value, axes: Axes | None, keepdims: bool) -> Value:
    """Of nothing, numpy's `mean` is 0 in MXNet, as it is in ONNX Runtime. Its other means are NaN."""
    result = _mean(op, x, axes, keepdims)
    return op.full(result.dims, math.nan, x.dtype) if is_float(x) and functions.reduced_count(x, axes) == 0 else result


def _skipping_nan(reduction: Reduction, neutral: int) -> Reduction:
    def apply(op: Builder, x: Value, axes: Axes | None, keepdims: bool) -> Value:
        return reduction(op, op.Where(op.IsNaN(x), neutral, x) if is_float(x) else x, axes, keepdims)

    return apply


def _checked(x: Value, axes: Axes | None) -> Axes | None:
    if axes and len(set(map(x.axis, axes))) < len(axes):
        raise InputError(f"the axes {axes} name one axis twice")
    return axes


def _legacy(reduction: Reduction) -> Callable[..., Value]:
    def translate(
        op: Builder, x: Value, *, axis: Axes | None = None, keepdims: bool = False, exclude: bool = False
    ) -> Value:
        """No axes means all of them, even with `exclude`."""
        axes = _checked(x, axis) or None
        if axes and exclude:
            axes = tuple(set(range(x.rank)) - set(map(x.axis, axes)))
        result = reduction(op, x, axes, keepdims)
        return result if keepdims else at_least_1d(op, result)

    return translate


def _refuse_initial(initial: float | None) -> None:
    if initial is not None:
        raise UnsupportedError("MXNet itself does not implement `initial`")


def _accumulating(reduction: Reduction, default_dtype: Callable[[Value], DataType]) -> Callable[..., Value]:
    def translate(
        op: Builder,
        x: Value,
        *,
        axis: Axes | None = None,
        dtype: DataType | None = None,
        keepdims: bool = False,
        initial: float | None = None,
    ) -> Value:
        _refuse_initial(initial)
        dtype = default_dtype(x) if dtype is None else dtype
        # Floats are narrowed only at the end.
        narrows = is_float(x) and (not dtype.is_floating_point() or dtype.bitwidth < x.dtype.bitwidth)
        return op.cast(reduction(op, x if narrows else op.cast(x, dtype), _checked(x, axis), keepdims), dtype)

    return translate


def _selecting(reduction: Reduction) -> Callable[..., Value]:
    def translate(
        op: Builder, x: Value, *, axis: Axes | None = None, keepdims: bool = False, initial: float | None = None
    ) -> Value:
        _refuse_initial(initial)
        return reduction(op, x, _checked(x, axis), keepdims)

    return translate


def _counting_dtype(x: Value) -> DataType:
    return DataType.INT64 if x.dtype == DataType.BOOL else x.dtype


def _float_dtype(x: Value) -> DataType:
    return x.dtype if is_float(x) else DataType.FLOAT


TRANSLATORS = [
    Translator(("sum",), _legacy(_sum)),
    Translator(("mean",), _legacy(mean_or_nan)),
    Translator(("prod",), _legacy(_product)),
    Translator(("max",), _legacy(functions.reduce_max)),
    Translator(("min",), _legacy(functions.reduce_min)),
    Translator(("nansum",), _legacy(_skipping_nan(_sum, 0))),
    Translator(("nanprod",), _legacy(_skipping_nan(_product, 1))),
    Translator(("_square_sum",), _legacy(lambda op, x, axes, keepdims: _sum(op, x * x, axes, keepdims))),
    Translator(("_np_sum", "_npi_sum"), _accumulating(_sum, _counting_dtype)),
    Translator(("_np_prod", "_npi_prod"), _accumulating(_product, _counting_dtype)),
    Translator(("_npi_mean",), _accumulating(_mean, _float_dtype)),
    Translator(("_np_max", "_npi_max"), _selecting(functions.reduce_max)),
    Translator(("_np_min", "_npi_min"), _selecting(functions.reduce_min)),
    Translator(("_np_any", "_npi_any"), _selecting(functions.reduce_any)),
    Translator(("_np_all", "_npi_all"), _selecting(functions.reduce_all)),
]


@translates("norm")
def norm(
    op: Builder,
    x: Value,
    *,
    ord: Literal[1, 2] = 2,
    axis: Axes | None = None,
    out_dtype: DataType | None = None,
    keepdims: bool = False,
) -> Value:
    dtype = x.dtype if out_dtype is None else out_dtype
    wide = op.cast(x, promoted(op, x.dtype, dtype) if is_float(x) else DataType.DOUBLE)
    result = functions.reduce(op, f"ReduceL{ord}", at_least_1d(op, wide), _checked(x, axis) or None, keepdims)
    return op.cast(at_least_1d(op, result), dtype)


@translates("moments")
def moments(op: Builder, x: Value, *, axes: Axes | None = None, keepdims: bool = False) -> list[Value]:
    axes = _checked(x, axes) or None
    mean = mean_or_nan(op, x, axes, keepdims=True)
    centred = x - mean
    variance = at_least_1d(op, mean_or_nan(op, centred * centred, axes, keepdims))
    return [op.reshape(mean, variance.dims), variance]


@translates("_npi_var")
def variance(
    op: Builder,
    x: Value,
    *,
    axis: Axes | None = None,
    dtype: DataType | None = None,
    ddof: int = 0,
    keepdims: bool = False,
) -> Value:
    if not is_float(x):
        raise UnsupportedError("MXNet rounds the mean of integers before it uses it; cast the input to a float first")
    return op.cast(functions.variance(op, x, _checked(x, axis), keepdims, ddof), x.dtype if dtype is None else dtype)


@translates("_npi_std")
def standard_deviation(
    op: Builder,
    x: Value,
    *,
    axis: Axes | None = None,
    dtype: DataType | None = None,
    ddof: int = 0,
    keepdims: bool = False,
) -> Value:
    return op.Sqrt(variance(op, x, axis=axis, dtype=dtype, ddof=ddof, keepdims=keepdims))


@translates("_np_cumsum", "_npi_cumsum")
def cumsum(op: Builder, x: Value, *, axis: int | None = None, dtype: DataType | None = None) -> Value:
    x = op.cast(flat(op, x) if axis is None else x, _counting_dtype(x) if dtype is None else dtype)
    return op.CumSum(x, x.axis(axis or 0)) if x.rank else x


def _position(op: Builder, x: Value, axis: int | None, keepdims: bool, find: Callable[..., Value]) -> Value:
    if axis is not None:
        return find(op, x, axis, keepdims)
    return op.reshape(find(op, flat(op, x), 0, False), [1] * (x.rank if keepdims else 0))


def _legacy_position(find: Callable[..., Value]) -> Callable[..., Value]:
    def translate(op: Builder, x: Value, *, axis: int | None = None, keepdims: bool = False) -> Value:
        position = _position(op, x, axis, keepdims, find)
        return op.cast(position if keepdims else at_least_1d(op, position), x.dtype)

    return translate


def _numpy_position(find: Callable[..., Value], op_type: str, worst: float) -> Callable[..., Value]:
    def passing_over_nan(op: Builder, x: Value, axis: int, keepdims: bool) -> Value:
        return op.emit(op_type, op.Where(op.IsNaN(x), worst, x), axis=x.axis(axis), keepdims=int(keepdims))[0]

    def translate(op: Builder, x: Value, *, axis: int | None = None, keepdims: bool = False) -> Value:
        """MXNet 1.9 finds the first NaN, as numpy does, and MXNet 2 passes over them."""
        skips_nan = is_mxnet_2(op) and is_float(x) and x.rank > 0
        return _position(op, x, axis, keepdims, passing_over_nan if skips_nan else find)

    return translate


POSITIONS = [
    Translator(("argmax",), _legacy_position(functions.argmax)),
    Translator(("argmin",), _legacy_position(functions.argmin)),
    Translator(("argmax_channel",), lambda op, x: _legacy_position(functions.argmax)(op, x, axis=1)),
    Translator(("_npi_argmax",), _numpy_position(functions.argmax, "ArgMax", -math.inf)),
    Translator(("_npi_argmin",), _numpy_position(functions.argmin, "ArgMin", math.inf)),
]
