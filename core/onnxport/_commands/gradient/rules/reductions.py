"""Sums, means, norms and extremes over axes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import cast

from onnxport._commands.gradient.rules.table import RULES, add_at_places, fixed, node_of, places_in, rule
from onnxport._model.sizes import product
from onnxport._translate.building.builder import Builder
from onnxport._translate.building.value import Value

Spread = Callable[[Builder, Value, Value, Value, list[int]], Value]


def _among_extremes(op: Builder, grad: Value, y: Value, x: Value, axes: list[int]) -> Value:
    """Equal elements share the gradient."""
    winners = op.Equal(x, y)
    return op.Where(winners, grad / op.ReduceSum(op.cast(winners, x.dtype), axes), 0)


def _among_factors(op: Builder, grad: Value, y: Value, x: Value, axes: list[int]) -> Value:
    """Each element gets the product of the others, which a division cannot give where the element is zero."""
    is_zero = op.Equal(x, 0)
    zeros, factors = op.cast(is_zero, x.dtype), op.Where(is_zero, 1, x)
    return op.Where(op.ReduceSum(zeros, axes) > zeros, 0, grad * op.ReduceProd(factors, axes) / factors)


# Here `grad` and `y` have the reduced axes, with size 1.
_SPREADS: dict[str, Spread] = {
    "ReduceSum": lambda op, grad, y, x, axes: op.Expand(grad, list(x.dims)),
    "ReduceMean": lambda op, grad, y, x, axes: op.Expand(grad / product(x.dims[axis] for axis in axes), list(x.dims)),
    "ReduceSumSquare": lambda op, grad, y, x, axes: grad * 2 * x,
    "ReduceL1": lambda op, grad, y, x, axes: grad * op.Sign(x),
    "ReduceL2": lambda op, grad, y, x, axes: op.Where(op.Equal(y, 0), 0, grad / y) * x,
    "ReduceMax": _among_extremes,
    "ReduceMin": _among_extremes,
    "ReduceProd": _among_factors,
}


def _reduction(
    spread: Spread,
    op: Builder,
    grad: Value,
    y: Value,
    x: Value,
    axes_input: Value | None = None,
    *,
    axes: Sequence[int] = (),
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Value:
    axes = axes if axes_input is None else fixed(axes_input, "axes")
    if not x.rank or (noop_with_empty_axes and not axes):
        grad, y, x = (op.Unsqueeze(each, [0]) for each in (grad, y, x))
        return op.Squeeze(spread(op, grad, y, x, [0]), [0])
    chosen = sorted(map(x.axis, axes or range(x.rank)))
    if not keepdims:
        grad, y = op.Unsqueeze(grad, chosen), op.Unsqueeze(y, chosen)
    return op.declare(spread(op, grad, y, x, chosen), x.dims)


RULES.update({op_type: functools.partial(_reduction, spread) for op_type, spread in _SPREADS.items()})


@rule("CumSum")
def _running_sum(
    op: Builder, grad: Value, y: Value, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0
) -> Value:
    return op.CumSum(grad, axis, exclusive=exclusive, reverse=1 - reverse)


@rule("TopK")
def _top_k(op: Builder, grad: Value, y: Value, x: Value, count: Value, *, axis: int = -1, **_order: int) -> Value:
    indices = cast("Value", node_of(y).outputs[1])
    return add_at_places(op, grad, op.GatherElements(places_in(op, x), indices, axis=axis), x.dims)
