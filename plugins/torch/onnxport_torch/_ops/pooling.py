"""Pooling."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from onnxport import Builder, UnsupportedError, Value, translates
from onnxport.plugin import Dim
from onnxport_torch._ops.axes import per_axis


def _pool(
    op: Builder,
    op_type: str,
    count: int,
    x: Value,
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    **attributes: Any,
) -> Value:
    batched = x.rank == count + 2
    (result,) = op.emit(
        op_type,
        x if batched else op.Unsqueeze(x, [0]),
        kernel_shape=per_axis(kernel_size, count),
        strides=per_axis(stride or kernel_size, count),
        pads=per_axis(padding, count) * 2,
        **attributes,
    )
    return result if batched else op.Squeeze(result, [0])


def _max_pool(
    count: int,
    op: Builder,
    x: Value,
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    ceil_mode: bool,
) -> Value:
    dilations = per_axis(dilation, count)
    return _pool(op, "MaxPool", count, x, kernel_size, stride, padding, dilations=dilations, ceil_mode=int(ceil_mode))


def _average_pool(
    count: int,
    op: Builder,
    x: Value,
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None = None,
) -> Value:
    if divisor_override is not None or ceil_mode:
        raise UnsupportedError("average pooling with ceil_mode or divisor_override is not supported")
    return _pool(op, "AveragePool", count, x, kernel_size, stride, padding, count_include_pad=int(count_include_pad))


def _adaptive_average_pool(count: int, op: Builder, x: Value, output_size: Sequence[Dim]) -> Value:
    if tuple(output_size) == x.dims[-count:]:
        return x
    if any(size != 1 for size in output_size):
        raise UnsupportedError("adaptive pooling to a size other than 1 is not supported")
    return op.GlobalAveragePool(x) if x.rank == count + 2 else op.ReduceMean(x, list(range(-count, 0)))


POOLS = [
    translates(f"aten::{name}{count}d")(functools.partial(function, count))
    for name, function in (
        ("max_pool", _max_pool),
        ("avg_pool", _average_pool),
        ("adaptive_avg_pool", _adaptive_average_pool),
    )
    for count in (1, 2, 3)
]
