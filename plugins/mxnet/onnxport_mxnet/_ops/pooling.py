"""Pooling."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Literal

from onnx_ir import DataType

from onnxport import Builder, InputError, UnsupportedError, Value, functions, translates
from onnxport.plugin import Dim
from onnxport_mxnet._ops._checks import require_rank
from onnxport_mxnet._ops._windows import Layout, channels_first, in_layout, per_axis, spatial_axes
from onnxport_mxnet._symbols.attributes import Shape

# MXNet 2 parses all the attributes of Pooling for adaptive pooling, and reads only output_size.
_UNREAD_IN_ADAPTIVE = [
    *("kernel", "stride", "pad", "layout", "cudnn_off"),
    *("pool_type", "global_pool", "pooling_convention", "p_value", "count_include_pad"),
]


@dataclass(frozen=True)
class _Windows:
    kernel: tuple[int, ...]
    strides: list[int]
    pads: list[int]
    overhangs: list[int]
    """How far the last window may reach beyond the padding. This stands in for ONNX's ceil_mode, which drops some."""

    @property
    def ends(self) -> list[int]:
        return [pad + overhang for pad, overhang in zip(self.pads, self.overhangs, strict=True)]

    @property
    def all_touch_input(self) -> bool:
        """Runtimes reject a pooling node whose padding could hold a whole window."""
        return all(end < side for end, side in zip(self.ends, self.kernel, strict=True))

    def without_pads(self) -> _Windows:
        return _Windows(self.kernel, self.strides, [0] * len(self.pads), self.overhangs)

    def pool(self, op: Builder, op_type: str, x: Value, fill: float = 0, **attributes: Any) -> Value:
        pads: list[int] | None = self.pads + self.ends
        if not self.all_touch_input:
            x, pads = op.Pad(x, [0, 0, *self.pads, 0, 0, *self.ends], fill), None
        return op.emit(op_type, x, kernel_shape=self.kernel, strides=self.strides, pads=pads, **attributes)[0]


def _windows(
    op: Builder, x: Value, kernel: tuple[int, ...], stride: tuple[int, ...], pad: tuple[int, ...], convention: str
) -> _Windows:
    spatial_axes(x, kernel)
    strides, pads = per_axis("stride", stride, kernel, 1), per_axis("pad", pad, kernel, 0)
    if convention == "same" and (len(kernel) != 1 or any(pads)):
        raise InputError("MXNet has pooling_convention='same' only for one spatial axis without padding")
    overhangs = []
    for axis, (size, side, step, border) in enumerate(zip(x.dims[2:], kernel, strides, pads, strict=True), 2):
        padded = size + 2 * border
        op.require_at_least(padded, side, f"the padded size of axis {axis} under the window")
        overhang = {"valid": 0, "full": step - 1, "same": side - 1}[convention]
        if isinstance(unused := (padded + overhang - side) % step, int):
            overhang = max(overhang - unused, 0)
        overhangs.append(overhang)
    return _Windows(kernel, strides, pads, overhangs)


def _maximum(op: Builder, x: Value, windows: _Windows) -> Value:
    return windows.pool(op, "MaxPool", x, float(x.dtype.min))


def _mean_over_kernel(op: Builder, x: Value, windows: _Windows) -> Value:
    return windows.pool(op, "AveragePool", x, count_include_pad=1)


def _padded(op: Builder, x: Value, windows: _Windows) -> Value:
    return op.Pad(x, [0, 0, *windows.pads] * 2) if any(windows.pads) else x


def _average(op: Builder, x: Value, windows: _Windows, count_pads: bool) -> Value:
    """The overhang never counts towards the divisor, even where the padding does."""
    if count_pads and not any(windows.overhangs):
        return _mean_over_kernel(op, x, windows)
    if windows.all_touch_input:
        if count_pads:
            x, windows = _padded(op, x, windows), windows.without_pads()
        return windows.pool(op, "AveragePool", x)
    means = _mean_over_kernel(op, x, windows)
    for axis, side, step, pad in zip(spatial_axes(x), windows.kernel, windows.strides, windows.pads, strict=True):
        counted = pad if count_pads else 0
        starts = op.arange(means.dims[axis], DataType.FLOAT) * step - pad
        counts = op.Min(starts + side, x.dims[axis] + counted) - op.Max(starts, -counted)
        if x.rank < 5:  # An empty window gives 0, but NaN in MXNet's kernel for volumes.
            counts = op.Max(counts, 1)
        means *= op.cast(op.reshape(side / counts, [-1, *[1] * (x.rank - axis - 1)]), x.dtype)
    return means


def _sum(op: Builder, x: Value, windows: _Windows | None) -> Value:
    if windows is None:
        return op.ReduceSum(x, spatial_axes(x))
    return _mean_over_kernel(op, x, windows) * math.prod(windows.kernel)


def _norm(op: Builder, x: Value, windows: _Windows | None, power: int | None) -> Value:
    """Unlike ONNX's LpPool, MXNet takes no absolute values."""
    if power == 1:
        return _sum(op, x, windows)
    if power == 2:
        return op.ReduceL2(x, spatial_axes(x)) if windows is None else windows.pool(op, "LpPool", x, p=2)
    if power == 3:
        return functions.cbrt(op, _sum(op, x * x * x, windows))
    raise InputError(f"MXNet's lp pooling needs a p_value of 1, 2 or 3, not {power}")


@translates("Pooling", "_npx_pooling", ignores=["cudnn_off"])
def pooling(
    op: Builder,
    x: Value,
    *,
    kernel: tuple[int, ...] = (),
    pool_type: Literal["max", "avg", "sum", "lp"] = "max",
    global_pool: bool = False,
    pooling_convention: Literal["valid", "full", "same"] = "valid",
    stride: tuple[int, ...] = (),
    pad: tuple[int, ...] = (),
    p_value: int | None = None,
    count_include_pad: bool | None = None,
    layout: Layout = None,
    output_size: tuple[int, ...] | None = None,
) -> Value:
    if output_size:
        raise UnsupportedError("output_size belongs to AdaptiveAvgPooling2D; on Pooling, MXNet's backends disagree")
    spatial_axes(x)
    x = channels_first(op, x, layout)
    windows = None if global_pool else _windows(op, x, kernel, stride, pad, pooling_convention)
    if pool_type == "max":
        result = op.GlobalMaxPool(x) if windows is None else _maximum(op, x, windows)
    elif pool_type == "avg":
        count_pads = count_include_pad is None or count_include_pad
        result = op.GlobalAveragePool(x) if windows is None else _average(op, x, windows, count_pads)
    else:
        result = _norm(op, x, windows, p_value if pool_type == "lp" else 1)
    return in_layout(op, result, layout)


@translates("Pooling_v1")
def pooling_v1(
    op: Builder,
    x: Value,
    *,
    kernel: tuple[int, ...] = (),
    pool_type: Literal["max", "avg", "sum"] = "max",
    global_pool: bool = False,
    pooling_convention: Literal["valid", "full"] = "valid",
    stride: tuple[int, ...] = (),
    pad: tuple[int, ...] = (),
) -> Value:
    """The old op pads with zeros even for a maximum, gives -inf for an empty one, and divides by the whole kernel."""
    if global_pool:
        return pooling(op, x, pool_type=pool_type, global_pool=True)
    windows = _windows(op, x, kernel, stride, pad, pooling_convention)
    if pool_type == "max":
        inner = windows.without_pads()
        result = _maximum(op, _padded(op, x, windows), inner)
        return result if inner.all_touch_input else op.Where(result > float(x.dtype.min), result, -math.inf)
    return _sum(op, x, windows) if pool_type == "sum" else _mean_over_kernel(op, x, windows)


def _bin_averages(op: Builder, size: Dim, bins: int, dtype: DataType) -> Value:
    """A matrix whose rows average `size` elements in `bins` ranges, which overlap where the split is uneven."""
    length, index = op.tensor(size), op.Unsqueeze(op.arange(bins), [1])
    starts, ends = index * length / bins, ((index + 1) * length + (bins - 1)) / bins
    places = op.arange(size)
    return op.cast((places >= starts) & (places < ends), dtype) / op.cast(ends - starts, dtype)


@translates("_contrib_AdaptiveAvgPooling2D", ignores=_UNREAD_IN_ADAPTIVE)
def adaptive_average_pooling(op: Builder, x: Value, *, output_size: Shape | None = None) -> Value:
    require_rank(x, 4)
    rows, columns = (output_size * 2)[:2] if output_size and len(output_size) <= 2 else (1, 1)
    op.require_at_least(min(rows, columns), 1, "output_size")
    if rows == columns == 1:
        return op.GlobalAveragePool(x)
    height, width = x.dims[2:]
    if isinstance(height, int) and isinstance(width, int) and height % rows == width % columns == 0:
        kernel = [height // rows, width // columns]
        return x if kernel == [1, 1] else op.AveragePool(x, kernel_shape=kernel, strides=kernel)
    x = op.MatMul(x, op.Transpose(_bin_averages(op, width, columns, x.dtype)))
    return op.MatMul(_bin_averages(op, height, rows, x.dtype), x)
