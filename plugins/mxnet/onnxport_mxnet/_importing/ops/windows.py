"""Convolutions and pooling. The driver has made their kernels, strides, dilations and pads explicit."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx_ir import DataType

from onnxport import Builder, InputError, UnsupportedError, Value
from onnxport.plugin import Array
from onnxport_mxnet._importing.nodes import along, computes, is_float, layer, only_if, result_shape, shape_of

_MOST_SPATIAL_AXES = 3


@dataclass(frozen=True)
class _Window:
    kernel_shape: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    pads: Sequence[int]

    @property
    def before(self) -> list[int]:
        return list(self.pads[: len(self.strides)])

    @property
    def after(self) -> list[int]:
        return list(self.pads[len(self.strides) :])

    @property
    def has_plain_pads(self) -> bool:
        """MXNet pads both sides alike, and oneDNN refuses a window that lies wholly in the padding."""
        return self.before == self.after and all(np.less(self.before, self.kernel_shape))

    @property
    def is_dilated(self) -> bool:
        return max(self.dilations) > 1

    def counts(self, x: Value, *, round_up: bool = False) -> tuple[int, ...]:
        """How many undilated windows MXNet fits along each axis."""
        spare = np.add(shape_of(x)[2:], self.before) + self.after - self.kernel_shape
        return tuple(-(-spare // self.strides) + 1 if round_up else spare // self.strides + 1)

    def settings(self, *, padded: bool = True) -> dict[str, Any]:
        return {"kernel": self.kernel_shape, "stride": self.strides, "pad": self.before if padded else None}

    def positions(self, axis: int, size: int, count: int) -> Array:
        """[window, element] along one axis. An element in the padding repeats the nearest one that is not."""
        taps = np.arange(self.kernel_shape[axis]) * self.dilations[axis]
        positions = (np.arange(count, dtype=np.int64) * self.strides[axis] - self.before[axis])[:, None] + taps
        inside = (positions >= 0) & (positions < size)
        if not inside.any(axis=1).all():
            raise UnsupportedError("one of its windows holds only padding")
        first, last = np.where(inside, positions, size).min(axis=1), np.where(inside, positions, 0).max(axis=1)
        return np.asarray(np.clip(positions, first[:, None], last[:, None]))


def _check_channels(x: Value, needed: int) -> None:
    if x.dims[1] != needed:
        raise InputError(f"its input has {x.dims[1]} channels, but its weight needs {needed}; check the input shapes")


@computes("Conv")
def convolution(
    op: Builder, x: Value, weight: Value, bias: Value | None = None, *, group: int = 1, **attributes: Any
) -> Value:
    dims, window = result_shape(op), _Window(**attributes)
    _check_channels(x, int(weight.dims[1]) * group)
    only_if(x.rank - 2 <= _MOST_SPATIAL_AXES)
    if not window.has_plain_pads:
        x = op.Pad(x, [0, 0, *window.before, 0, 0, *window.after])
    settings = window.settings(padded=window.has_plain_pads) | {"dilate": window.dilations, "no_bias": bias is None}
    inputs = [x, weight] if bias is None else [x, weight, bias]
    return layer(op, "Convolution", inputs, dims, num_filter=dims[1], num_group=group, **settings)


@computes("ConvTranspose")
def transposed_convolution(
    op: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    group: int = 1,
    output_padding: Sequence[int] = (),
    **attributes: Any,
) -> Value:
    """MXNet's own kernel is wrong on an axis that is both strided and dilated, and has no third axis."""
    dims, window = result_shape(op), _Window(**attributes)
    _check_channels(x, int(weight.dims[0]))
    only_if(x.rank - 2 < _MOST_SPATIAL_AXES and not window.is_dilated)
    extras = list(output_padding) or [0] * (x.rank - 2)
    settings = {"num_filter": dims[1], "num_group": group}
    if window.has_plain_pads and all(np.less_equal(extras, window.after) & np.less(extras, window.strides)):
        inputs = [x, weight] if bias is None else [x, weight, bias]
        return layer(op, "Deconvolution", inputs, dims, adj=extras, no_bias=not bias, **settings, **window.settings())
    sizes = np.subtract(shape_of(x)[2:], 1) * window.strides + window.kernel_shape
    whole = layer(
        op,
        "Deconvolution",
        [x, weight],
        [*dims[:2], *sizes.tolist()],
        no_bias=True,
        **settings,
        **window.settings(padded=False),
    )
    result = op.Pad(
        whole, [0, 0, *np.negative(window.before).tolist(), 0, 0, *np.subtract(extras, window.after).tolist()]
    )
    return result if bias is None else result + along(op, bias, 1, x.rank)


def _fits_pooling(x: Value, window: _Window) -> bool:
    """MXNet also wants the kernel no larger than the padded input."""
    return (
        is_float(x)
        and x.rank - 2 <= _MOST_SPATIAL_AXES
        and window.has_plain_pads
        and not window.is_dilated
        and min(window.counts(x)) > 0
    )


@computes("AveragePool", ignores=["ceil_mode"])
def average_pool(op: Builder, x: Value, *, count_include_pad: bool = False, **attributes: Any) -> Value:
    dims, window = result_shape(op), _Window(**attributes)
    reach = np.subtract(dims[2:], 1) * window.strides + np.subtract(window.kernel_shape, 1) * window.dilations + 1
    after = np.maximum(reach - window.before - shape_of(x)[2:], window.after).tolist()
    if count_include_pad and window.is_dilated and after != window.after:
        # Undilated pools come from frameworks that do not count the overhang, as ONNX Runtime never does.
        op.note("A dilated AveragePool counts what ceil_mode adds as padding, as in ONNX's tests but not ONNX Runtime.")
        return op.AveragePool(x, count_include_pad=1, **attributes | {"pads": window.before + after})
    only_if(_fits_pooling(x, window) and window.counts(x) == dims[2:])
    return layer(op, "Pooling", [x], dims, pool_type="avg", count_include_pad=count_include_pad, **window.settings())


@computes("MaxPool", ignores=["ceil_mode"])
def max_pool(op: Builder, x: Value, *, storage_order: bool = False, **attributes: Any) -> list[Value]:
    dims, window = result_shape(op), _Window(**attributes)
    if len(op.source.outputs) > 1:
        return _maxima_and_positions(op, x, window, dims, storage_order)
    for convention in ("valid", "full") if _fits_pooling(x, window) else ():
        if window.counts(x, round_up=convention == "full") == dims[2:]:
            return [
                layer(op, "Pooling", [x], dims, pool_type="max", pooling_convention=convention, **window.settings())
            ]
    for axis in range(2, x.rank):
        elements = op.Gather(x, window.positions(axis - 2, int(x.dims[axis]), dims[axis]), axis=axis)
        x = op.ReduceMax(elements, [axis + 1], keepdims=0)
    return [x]


def _maxima_and_positions(op: Builder, x: Value, window: _Window, dims: Sequence[int], by_columns: bool) -> list[Value]:
    sizes, planes = shape_of(x)[2:], dims[0] * dims[1]
    numbers = np.arange(math.prod(sizes), dtype=np.int64)

    def by_window(table: Array) -> Array:
        for axis, size in enumerate(sizes):
            table = table.take(window.positions(axis, size, dims[axis + 2]), 2 * axis)
        return table.transpose(*range(0, table.ndim, 2), *range(1, table.ndim, 2)).reshape(math.prod(dims[2:]), -1)

    elements = op.Gather(op.reshape(x, [planes, -1]), by_window(numbers.reshape(sizes)), axis=1)
    reported = by_window(numbers.reshape(sizes, order="F" if by_columns else "C"))
    best = op.ArgMax(elements, axis=2, keepdims=0) + np.arange(len(reported)) * reported.shape[1]
    positions = op.Gather(reported.ravel(), best) + np.arange(planes)[:, None] * len(numbers)
    return [op.reshape(op.ReduceMax(elements, [2]), dims), op.reshape(positions, dims)]


def _global_pool(op: Builder, x: Value, pool_type: str) -> Value:
    only_if(x.dtype == DataType.FLOAT and 0 < x.rank - 2 <= _MOST_SPATIAL_AXES)
    return layer(op, "Pooling", [x], result_shape(op), pool_type=pool_type, global_pool=True, kernel=[1] * (x.rank - 2))


computes("GlobalAveragePool")(lambda op, x: _global_pool(op, x, "avg"))
computes("GlobalMaxPool")(lambda op, x: _global_pool(op, x, "max"))
