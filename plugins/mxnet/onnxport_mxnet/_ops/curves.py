"""numpy's ops on sampled functions: differences, interpolation, polynomials and windows."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated

import numpy as np
from onnx_ir import DataType

from onnxport import Builder, InputError, UnsupportedError, Value, functions, translates
from onnxport.plugin import Array, Step, Translator, maximum
from onnxport_mxnet._ops._checks import require_table
from onnxport_mxnet._ops._tensors import flat, of_one_dtype
from onnxport_mxnet._symbols.attributes import AtMost
from onnxport_mxnet._symbols.limits import MAX_UNROLLED


@translates("_npi_diff")
def diff(op: Builder, x: Value, *, n: Annotated[int, AtMost(MAX_UNROLLED)] = 1, axis: int = -1) -> Value:
    axis = x.axis(axis)
    length = x.dims[axis]
    for done in range(1, 1 + (min(n, length) if isinstance(length, int) else n)):
        dims = [*x.dims[:axis], maximum(length - done, 0), *x.dims[axis + 1 :]]
        x = op.declare(op.slice(x, axis, 1), dims) - op.declare(op.slice(x, axis, 0, -1), dims)
    return x


@translates("_npi_ediff1d")
def flat_diff(
    op: Builder,
    x: Value,
    *ends: Value,
    to_begin_arr_given: bool = False,
    to_end_arr_given: bool = False,
    to_begin_scalar: float | None = None,
    to_end_scalar: float | None = None,
) -> Value:
    before = ends[0] if to_begin_arr_given else to_begin_scalar
    after = ends[-1] if to_end_arr_given else to_end_scalar
    parts = (before, diff(op, flat(op, x)), after)
    return op.Concat(*(flat(op, op.tensor(part, x.dtype)) for part in parts if part is not None), axis=0)


@translates("_npi_polyval")
def polyval(op: Builder, coefficients: Value, x: Value) -> Value:
    coefficients, x = of_one_dtype(op, flat(op, coefficients), x)

    def horner(index: Value, state: list[Value]) -> Step:
        return Step([state[0] * x + op.Gather(coefficients, index)])

    return op.loop(horner, [op.full(x.dims, 0, x.dtype)], count=coefficients.dims[0])[0]


@translates("_npi_interp", ignores=["x_is_scalar"])
def interpolate(
    op: Builder,
    knots: Value,
    heights: Value,
    x: Value | None = None,
    *,
    left: float | None = None,
    right: float | None = None,
    period: float | None = None,
    x_scalar: float = 0.0,
) -> Value:
    op.require_equal(knots.dims[0], heights.dims[0], "the numbers of points and of values")
    knots, heights, x = (op.tensor(each, DataType.DOUBLE) for each in (knots, heights, x_scalar if x is None else x))
    if period is not None:
        if period <= 0:
            raise InputError(f"the period must be positive, but is {period}")
        x, knots = (functions.remainder(op, each, op.tensor(period, each.dtype)) for each in (x, knots))
        knots, order = op.emit("TopK", knots, [knots.dims[0]], largest=0)
        knots = op.Concat(op.Gather(knots, [-1]) - period, knots, op.Gather(knots, [0]) + period, axis=0)
        heights = op.Gather(heights, op.Concat(op.Gather(order, [-1]), order, op.Gather(order, [0]), axis=0))
    found = functions.search_sorted(op, knots, x, right=True)
    below, above = op.Max(found - 1, 0), op.Min(found, knots.dims[0] - 1)
    start, low = op.Gather(knots, below), op.Gather(heights, below)
    share = (x - start) / (op.Gather(knots, above) - start)
    result = op.Where(
        op.Equal(below, above) | op.Equal(x, start), low, low * (1 - share) + op.Gather(heights, above) * share
    )
    if left is not None:
        result = op.Where(x < op.Gather(knots, 0), left, result)
    return result if right is None else op.Where(x > op.Gather(knots, -1), right, result)


def _window(name: str, weights: Callable[[int], Array]) -> Translator:
    def translate(op: Builder, *, M: int | None = None, dtype: DataType | None = None) -> Value:
        if dtype is not None and not dtype.is_floating_point():
            raise UnsupportedError("MXNet rounds the window's own coefficients to integers; ask for a float dtype")
        require_table(M or 0)
        return op.tensor(weights(M or 0), DataType.FLOAT if dtype is None else dtype)

    return Translator((f"_npi_{name}",), translate, ignores=["ctx"])


WINDOWS = [_window("hanning", np.hanning), _window("hamming", np.hamming), _window("blackman", np.blackman)]
