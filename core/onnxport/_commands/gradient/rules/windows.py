"""Convolutions and pools."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from onnxport._commands.gradient.rules.table import Gradients, add_at_places, composite, rule, total
from onnxport._model.errors import UnsupportedError
from onnxport._model.sizes import Dim, product
from onnxport._translate.building.builder import Builder
from onnxport._translate.building.value import Value
from onnxport._translate.lowering.windows import Window, windows_of


def _windows(x: Value, kernel: Sequence[Dim], attributes: dict[str, Any]) -> list[Window]:
    if attributes.get("auto_pad", "NOTSET") != "NOTSET" or attributes.get("ceil_mode") or "output_shape" in attributes:
        raise UnsupportedError("it has a gradient rule only where `pads` gives all its padding")
    known = {name: attributes[name] for name in ("strides", "dilations", "pads") if name in attributes}
    return windows_of(x.dims[2:], kernel_shape=kernel, **known)


def _pads(windows: Sequence[Window]) -> list[Dim]:
    return [*(each.before for each in windows), *(each.after for each in windows)]


def _cropped(op: Builder, x: Value, dims: Sequence[Dim]) -> Value:
    for axis in range(2, x.rank):
        x = op.slice(x, axis, 0, dims[axis])
    return op.declare(op.Identity(x), dims)


def _spread(
    op: Builder, grad: Value, weight: Value, windows: Sequence[Window], dims: Sequence[Dim], group: int
) -> Value:
    """The gradient of a convolution's input, which has the shape `dims`."""
    afters, extras = [], []
    for size, each in zip(dims[2:], windows, strict=True):
        unread = (size + each.before + each.after - each.extent) % each.stride
        # Where only the run knows how many elements no window reaches, the result is made too long and then cut.
        afters.append(each.after if isinstance(unread, int) else 0)
        extras.append(unread if isinstance(unread, int) else each.stride - 1)
    result = op.ConvTranspose(
        grad,
        weight,
        group=group,
        strides=[each.stride for each in windows],
        dilations=[each.dilation for each in windows],
        pads=[*(each.before for each in windows), *afters],
        output_padding=extras,
    )
    return _cropped(op, result, dims)


def _correlated(op: Builder, x: Value, grad: Value, weight: Value, windows: Sequence[Window], group: int) -> Value:
    """The gradient of a convolution's weight: a convolution with `grad` as the kernel and the batch as channels."""
    batch, channels, sides = x.dims[0], weight.dims[1], x.dims[2:]
    grouped = op.transpose(op.reshape(x, [batch, group, channels, *sides]), [2, 1, 0, *range(3, x.rank + 1)])
    result = op.Conv(
        op.reshape(grouped, [channels, group * batch, *sides]),
        op.move_axis(grad, 1, 0),
        group=group,
        strides=[each.dilation for each in windows],
        dilations=[each.stride for each in windows],
        pads=_pads(windows),
    )
    return _cropped(op, op.move_axis(result, 1, 0), weight.dims)


def _of_bias(op: Builder, grad: Value) -> Value:
    return op.reshape(total(op, grad, [0, *range(2, grad.rank)]), grad.dims[1:2])


@rule("Conv")
def _conv(
    op: Builder,
    grad: Value,
    y: Value,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    group: int = 1,
    **window: Any,
) -> Gradients:
    windows = _windows(x, weight.dims[2:], window)
    of_x = _spread(op, grad, weight, windows, x.dims, group)
    return [of_x, _correlated(op, x, grad, weight, windows, group), _of_bias(op, grad)]


@rule("ConvTranspose")
def _conv_transpose(
    op: Builder,
    grad: Value,
    y: Value,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    group: int = 1,
    **window: Any,
) -> Gradients:
    windows = _windows(x, weight.dims[2:], window)
    of_x = op.Conv(grad, weight, group=group, **{name: window.get(name) for name in ("strides", "dilations", "pads")})
    return [_cropped(op, of_x, x.dims), _correlated(op, grad, x, weight, windows, group), _of_bias(op, grad)]


@rule("AveragePool")
def _average_pool(
    op: Builder,
    grad: Value,
    y: Value,
    x: Value,
    *,
    kernel_shape: Sequence[int],
    count_include_pad: int = 0,
    **window: Any,
) -> Value:
    windows, planes = _windows(x, kernel_shape, window), product(x.dims[:2])
    if not count_include_pad and any(_pads(windows)):
        ones = op.full([1, 1, *x.dims[2:]], 1, x.dtype)
        covered = op.AveragePool(ones, kernel_shape=kernel_shape, count_include_pad=1, **window)
        grad = op.declare(grad / covered, y.dims)
    shares = op.full([1, 1, *kernel_shape], 1 / math.prod(kernel_shape), x.dtype)
    result = _spread(op, op.reshape(grad, [planes, 1, *y.dims[2:]]), shares, windows, [planes, 1, *x.dims[2:]], 1)
    return op.reshape(result, x.dims)


@rule("MaxPool")
def _max_pool(op: Builder, grad: Value, y: Value, x: Value, *, storage_order: int = 0, **window: Any) -> Value:
    """The first of a window's largest elements gets the gradient."""
    _, places = op.emit("MaxPool", x, outputs=2, **window)
    return add_at_places(op, grad, places, x.dims)


@composite("GlobalMaxPool")
def _global_max_pool(op: Builder, x: Value) -> Value:
    rows = op.reshape(x, [*x.dims[:2], product(x.dims[2:])])
    return op.reshape(op.GatherElements(rows, op.ArgMax(rows, axis=2), axis=2), [*x.dims[:2], *[1] * (x.rank - 2)])
