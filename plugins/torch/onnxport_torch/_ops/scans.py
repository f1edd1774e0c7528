"""Running sums, products and extremes along an axis."""

from __future__ import annotations

import math
from collections.abc import Callable

from onnx_ir import DataType

from onnxport import Builder, Value, functions, translates
from onnxport.plugin import Step
from onnxport_torch._ops.creation import DTYPE
from onnxport_torch._ops.promotion import full_precision, to_result, widen
from onnxport_torch._ops.slices import cat
from onnxport_torch._ops.tables import rows


@translates("aten::cumsum.default", ignores=DTYPE)
def cumsum(op: Builder, x: Value, dim: int) -> Value:
    x = to_result(op, x)
    # As in torch. Sums in float32 drift, which shows where they are phases or exponents.
    terms = op.cast(x, DataType.DOUBLE) if x.dtype == DataType.FLOAT else widen(op, x)
    return to_result(op, op.CumSum(terms, x.axis(dim))) if x.rank else x


@translates("aten::cumprod.default", ignores=DTYPE)
def cumprod(op: Builder, x: Value, dim: int) -> Value:
    return functions.cumprod(op, to_result(op, x), dim)


def _running(
    op: Builder, x: Value, axis: int, start: Callable[[Value], list[Value]], step: Callable[..., list[Value]]
) -> list[Value]:
    """Every state of `step(*state, element, position)` along `axis`, from the state `start(first element)`."""

    def body(state: list[Value], items: list[Value]) -> Step:
        following = step(*state, *items)
        return Step(following, following)

    sequence = op.move_axis(x, axis, 0)
    length = sequence.dims[0]
    if not isinstance(length, int):  # ONNX Runtime cannot scan nothing, so there is one spare element.
        sequence = op.Concat(sequence, op.full([1, *sequence.dims[1:]], 0, x.dtype), axis=0)
    state = start(op.Gather(sequence, 0))
    collected = op.scan(body, state, [sequence, op.arange(sequence.dims[0])])[len(state) :]
    return [op.move_axis(op.slice(values, 0, None, length), 0, axis) for values in collected]


def _running_extreme(comparison: str, op: Builder, x: Value, dim: int) -> list[Value]:
    if not x.rank or 0 in x.dims:
        return [x, op.full(x.dims, 0, DataType.INT64)]

    def step(best: Value, index: Value, element: Value, position: Value) -> list[Value]:
        (better,) = op.emit(comparison, element, best)
        if x.dtype.is_floating_point():
            better = better | op.IsNaN(element)
        return [op.Where(better, element, best), op.Where(better, position, index)]

    return _running(op, x, dim, lambda first: [first, op.full(first.dims, 0, DataType.INT64)], step)


RUNNING_EXTREMES = rows(_running_extreme, {"cummax.default": "GreaterOrEqual", "cummin.default": "LessOrEqual"})


@translates("aten::logcumsumexp.default", "aten::_logcumsumexp")
@full_precision
def logcumsumexp(op: Builder, x: Value, dim: int) -> Value:
    if not x.rank or 0 in x.dims:
        return x

    def step(total: Value, element: Value, _position: Value) -> list[Value]:
        return [functions.logaddexp(op, total, element)]

    return _running(op, x, dim, lambda first: [op.full(first.dims, -math.inf, x.dtype)], step)[0]


@translates("aten::diff")
def diff(
    op: Builder, x: Value, times: int = 1, dim: int = -1, prepend: Value | None = None, append: Value | None = None
) -> Value:
    if times:
        x = cat(op, [part for part in (prepend, x, append) if part is not None], dim)
    for _ in range(times):
        later, earlier = op.slice(x, dim, 1), op.slice(x, dim, None, -1)
        x = op.Xor(later, earlier) if x.dtype == DataType.BOOL else later - earlier
    return x
