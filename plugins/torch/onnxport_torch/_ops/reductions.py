"""Sums, extremes, moments and norms over axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from onnx_ir import DataType

from onnxport import Builder, Value, functions, translates
from onnxport_torch._ops.axes import chosen_axes, flat
from onnxport_torch._ops.creation import DTYPE
from onnxport_torch._ops.promotion import Scalar, full_precision, to_result, widen
from onnxport_torch._ops.tables import rows

Dims: TypeAlias = int | Sequence[int] | None


def _without_nan(op: Builder, x: Value) -> Value:
    return op.Where(op.IsNaN(x), 0, x) if x.dtype.is_floating_point() else x


@translates("aten::sum.default", "aten::sum.dim_IntList", ignores=DTYPE)
def sum_(op: Builder, x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    return to_result(op, functions.reduce(op, "ReduceSum", widen(op, to_result(op, x)), chosen_axes(x, dim), keepdim))


@translates("aten::nansum", ignores=DTYPE)
def nansum(op: Builder, x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    return sum_(op, _without_nan(op, x), dim, keepdim)


@translates("aten::count_nonzero")
def count_nonzero(op: Builder, x: Value, dim: Dims = None) -> Value:
    return sum_(op, op.cast(x, DataType.BOOL), dim)


@translates("aten::prod.default", "aten::prod.dim_int", ignores=DTYPE)
def prod(op: Builder, x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    return to_result(op, functions.reduce(op, "ReduceProd", widen(op, to_result(op, x)), chosen_axes(x, dim), keepdim))


def _mean(op: Builder, x: Value, axes: Sequence[int], keepdim: bool) -> Value:
    count = functions.reduced_count(x, axes)
    if isinstance(count, int) and count:
        return functions.reduce(op, "ReduceMean", x, axes, keepdim)
    # The mean of nothing is NaN in torch, and undefined in ONNX.
    return functions.reduce(op, "ReduceSum", x, axes, keepdim) / count


@translates("aten::mean.default", "aten::mean.dim", ignores=DTYPE)
@full_precision
def mean(op: Builder, x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    return _mean(op, x, chosen_axes(x, dim), keepdim)


@translates("aten::nanmean", ignores=DTYPE)
@full_precision
def nanmean(op: Builder, x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    total, count = (
        functions.reduce(op, "ReduceSum", terms, chosen_axes(x, dim), keepdim)
        for terms in (_without_nan(op, x), op.cast(~op.IsNaN(x), x.dtype))
    )
    return total / count


def _extreme(reduce: Callable[..., Value], op: Builder, x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    return reduce(op, x, chosen_axes(x, dim), keepdim)


def _extreme_index(find: Callable[..., Value], op: Builder, x: Value, dim: int | None, keepdim: bool) -> Value:
    if dim is not None:
        return find(op, x, dim, keepdim)
    return op.reshape(find(op, flat(op, x), 0), [1] * x.rank if keepdim else [])


def _extreme_with_index(
    pair: Sequence[Callable[..., Value]], op: Builder, x: Value, dim: int, keepdim: bool = False
) -> list[Value]:
    return [_extreme(pair[0], op, x, dim, keepdim), pair[1](op, x, dim, keepdim)]


def _truth(reduce: Callable[..., Value], op: Builder, x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    # Here, unlike elsewhere, an empty list names no axis.
    return to_result(op, reduce(op, x, [] if dim in ([], ()) else chosen_axes(x, dim), keepdim))


EXTREMES = [
    rows(_extreme, {"amax max.default": functions.reduce_max, "amin min.default": functions.reduce_min}),
    rows(_extreme_index, {"argmax": functions.argmax, "argmin": functions.argmin}),
    rows(
        _extreme_with_index,
        {"max.dim": (functions.reduce_max, functions.argmax), "min.dim": (functions.reduce_min, functions.argmin)},
    ),
    rows(_truth, {"any _is_any_true": functions.reduce_any, "all _is_all_true": functions.reduce_all}),
]


@translates("aten::aminmax")
def aminmax(op: Builder, x: Value, *, dim: int | None = None, keepdim: bool = False) -> list[Value]:
    return [_extreme(reduce, op, x, dim, keepdim) for reduce in (functions.reduce_min, functions.reduce_max)]


def _spread(
    name: str,
    op: Builder,
    x: Value,
    dim: Any = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: Scalar | None = None,
) -> list[Value]:
    if isinstance(dim, bool):  # The oldest overload has no `dim`.
        dim, unbiased = None, dim
    x, axes = widen(op, x), chosen_axes(x, dim)
    variance = functions.variance(op, x, axes, keepdim, int(unbiased) if correction is None else correction)
    results = [op.Sqrt(variance) if name.startswith("std") else variance]
    if name.endswith("mean"):
        results.append(_mean(op, x, axes, keepdim))
    return [to_result(op, result) for result in results]


SPREADS = rows(_spread, {name: name for name in ("var", "std", "var_mean", "std_mean")})


@translates("aten::logsumexp", "aten::special_logsumexp")
@full_precision
def logsumexp(op: Builder, x: Value, dim: Dims, keepdim: bool = False) -> Value:
    axes = chosen_axes(x, dim)
    # ReduceLogSumExp gives NaN or a finite number where the largest element is infinite.
    peak = functions.reduce(op, "ReduceMax", x, axes, True)
    peak = op.Where(functions.is_finite(op, peak), peak, 0)
    result = op.Log(functions.reduce(op, "ReduceSum", op.Exp(x - peak), axes, True)) + peak
    return op.Squeeze(result, axes) if axes and not keepdim else result


@translates("aten::linalg_vector_norm", ignores=DTYPE)
@translates("aten::norm.Scalar", "aten::norm.ScalarOpt_dim", "aten::norm.ScalarOpt_dtype", ignores=DTYPE)
@translates("aten::norm.ScalarOpt_dim_dtype", ignores=DTYPE)
def vector_norm(op: Builder, x: Value, order: Scalar | None = 2, dim: Dims = None, keepdim: bool = False) -> Value:
    return to_result(op, norm(op, widen(op, x), 2 if order is None else order, chosen_axes(x, dim), keepdim))


def _norm_by_powers(op: Builder, x: Value, order: Value, axes: Sequence[int], keepdim: bool) -> Value:
    return op.Pow(functions.reduce(op, "ReduceSum", op.Pow(op.Abs(x), order), axes, keepdim), op.Reciprocal(order))


def norm(op: Builder, x: Value, order: Scalar, axes: Sequence[int], keepdim: bool) -> Value:
    if not isinstance(order, int | float):
        order = op.tensor(order, x.dtype)
        return op.Where(op.Equal(order, 0), norm(op, x, 0, axes, keepdim), _norm_by_powers(op, x, order, axes, keepdim))
    if order == 0:
        return functions.reduce(op, "ReduceSum", op.cast(op.cast(x, DataType.BOOL), x.dtype), axes, keepdim)
    if not axes:
        return op.Abs(x)
    if order in (1, 2):
        return functions.reduce(op, f"ReduceL{int(order)}", x, axes, keepdim)
    if math.isinf(order):
        return (functions.reduce_max if order > 0 else functions.reduce_min)(op, op.Abs(x), axes, keepdim)
    return _norm_by_powers(op, x, op.tensor(order, x.dtype), axes, keepdim)


@translates("aten::dist")
@full_precision
def dist(op: Builder, x: Value, other: Value, order: Scalar = 2) -> Value:
    return vector_norm(op, x - other, order)


@translates("aten::renorm")
@full_precision
def renorm(op: Builder, x: Value, order: Scalar, dim: int, limit: Scalar) -> Value:
    norms = norm(op, x, order, [axis for axis in range(x.rank) if axis != x.axis(dim)], True)
    return x * op.Where(norms > limit, widen(op, limit) / (norms + 1e-7), 1)
