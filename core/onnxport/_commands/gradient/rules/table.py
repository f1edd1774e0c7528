"""The tables of rules, and the two ways of summing that rules share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from onnx_ir import DataType, Node

from onnxport._model.errors import UnsupportedError
from onnxport._model.sizes import Dim, product
from onnxport._translate.building.builder import Builder
from onnxport._translate.building.rewrites import EXPANSIONS, LOWERINGS, Lowering
from onnxport._translate.building.value import Value

Gradients: TypeAlias = Value | Sequence[Value | None]
Function = TypeVar("Function", bound=Callable[..., Any])

RULES: dict[str, Callable[..., Gradients]] = {}
"""`rule(op, grad, y, *inputs, **attributes)` gives the gradients of the leading inputs, from that of the result `y`.

The node is in the form of the target opset. An attribute that the rule does not take refuses the node. The caller sums
a gradient over the axes along which its input was broadcast, and drops what nothing needs.
"""

COMPOSITES: dict[str, Lowering] = {
    op_type: EXPANSIONS.get(op_type) or LOWERINGS[op_type]
    for op_type in (
        *("Attention", "DepthToSpace", "Einsum", "Gelu", "GlobalAveragePool", "HardSwish", "InstanceNormalization"),
        *("LayerNormalization", "LpPool", "LRN", "Mish", "Resize", "RMSNormalization", "SpaceToDepth"),
    )
}
"""Ops that are differentiated through their definitions in simpler ops."""

_ADDING_SCATTER_OPSET = 16


def rule(*op_types: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        RULES.update(dict.fromkeys(op_types, function))
        return function

    return register


def composite(op_type: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        COMPOSITES[op_type] = Lowering(0, function)
        return function

    return register


def node_of(y: Value) -> Node:
    node = y.producer()
    assert node is not None
    return node


def fixed(value: Value, what: str) -> list[int]:
    """The elements of a constant."""
    if value.array is None:
        raise UnsupportedError(f"its {what} are only known at run time")
    return list(map(int, value.array.ravel()))


def total(op: Builder, x: Value, axes: Sequence[int]) -> Value:
    """Sums one axis at a time, which rounds far less than one long sum does. The axes stay, with size 1."""
    long_axes = [axis for axis in sorted(axes, reverse=True) if x.dims[axis] != 1]
    return functools.reduce(lambda partial, axis: op.ReduceSum(partial, [axis]), long_axes, x)


def sum_to(op: Builder, grad: Value, dims: Sequence[Dim]) -> Value:
    """Undoes the broadcast of a tensor of shape `dims`."""
    added = grad.rank - len(dims)
    grad = total(op, grad, [*range(added), *(axis for axis, size in enumerate(dims, added) if size == 1)])
    if added:
        grad = op.Squeeze(grad, list(range(added)))
    for axis, size in enumerate(dims):
        if not isinstance(size, int) and size != grad.dims[axis]:
            # Only the run knows whether this size is 1, and so was broadcast.
            either = op.Where(op.Equal(size, 1), op.ReduceSum(grad, [axis]), grad)
            grad = op.declare(op.Slice(either, [0], [size], [axis]), [*dims[: axis + 1], *grad.dims[axis + 1 :]])
    return grad


def places_in(op: Builder, x: Value) -> Value:
    """The flat index of each element of `x`."""
    return op.reshape(op.arange(product(x.dims)), x.dims)


def add_at_places(op: Builder, grad: Value, places: Value, dims: Sequence[Dim]) -> Value:
    """Zeros of shape `dims`, plus each element of `grad` at its flat index. Indices may repeat."""
    count, size = product(grad.dims), product(dims)
    grad, places = op.reshape(grad, [count]), op.declare(op.Reshape(places, [-1]), [count])
    if op.opset >= _ADDING_SCATTER_OPSET:
        return op.reshape(op.ScatterElements(op.full([size], 0, grad.dtype), places, grad, reduction="add"), dims)
    # Older scatters cannot add. Sorted by place, the terms of each sum are a stretch of one running sum.
    places, order = op.emit("TopK", places, [count], largest=0)
    terms = op.cast(op.Gather(grad, order), DataType.DOUBLE)
    running, fenced = op.CumSum(terms, 0), op.Concat([-1], places, [-1], axis=0)

    def at_edges(neighbours: Value, sums: Value) -> Value:
        edges = op.Where(op.Equal(neighbours, places), size, places)  # The rest lands in a spare element.
        return op.slice(op.ScatterElements(op.full([size + 1], 0, sums.dtype), edges, sums), 0, 0, size)

    sums = at_edges(op.slice(fenced, 0, 2), running) - at_edges(op.slice(fenced, 0, 0, -2), running - terms)
    return op.reshape(op.declare(op.cast(sums, grad.dtype), [size]), dims)


def add_along(op: Builder, grad: Value, indices: Value, dims: Sequence[Dim], axis: int) -> Value:
    """The gradient of a Gather of `indices` along `axis` of a tensor of shape `dims`."""
    outer, size, inner, count = product(dims[:axis]), dims[axis], product(dims[axis + 1 :]), product(indices.dims)
    indices = op.reshape(op.cast(indices, DataType.INT64), [1, count, 1])
    grad = op.reshape(grad, [outer, count, inner])
    if op.opset >= _ADDING_SCATTER_OPSET:
        # Not ScatterND, which ONNX Runtime spreads over threads that may add to one place at once.
        zeros, spread = op.full([outer, size, inner], 0, grad.dtype), op.Expand(indices, list(grad.dims))
        return op.reshape(op.ScatterElements(zeros, spread, grad, axis=1, reduction="add"), dims)
    rows = op.reshape(op.arange(outer), [outer, 1, 1]) * size + op.Mod(indices, size)
    return add_at_places(op, grad, rows * inner + op.arange(inner), dims)
