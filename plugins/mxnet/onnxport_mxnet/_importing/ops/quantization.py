"""Quantised ops, computed in floats: float64 holds their integer sums exactly."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx_ir import DataType

from onnxport import Builder, Value
from onnxport_mxnet._importing.nodes import along, broadcast, only_if, shape_of, takes_as_given


@takes_as_given("QuantizeLinear", "DequantizeLinear")
def in_blocks(op: Builder, x: Value, *settings: Value, axis: int = 1, block_size: int = 0, **others: Any) -> Value:
    """Gives each element its own scale, which the core's arithmetic then applies."""
    only_if(block_size)
    blocks = np.arange(int(x.dims[axis]), dtype=np.int64) // block_size
    spread = (broadcast(op, op.Gather(each, blocks, axis=axis), shape_of(x)) for each in settings)
    flat = (op.reshape(each, [-1]) for each in (x, *spread))
    return op.reshape(op.emit(op.source.op_type, *flat, axis=0, **others)[0], x.dims)


def _applied_along(op: Builder, setting: Value, axis: int, rank: int) -> Value:
    """A scale or zero point in float64. A vector has an element for each place along `axis`."""
    wide = op.cast(setting, DataType.DOUBLE)
    return (
        op.reshape(wide, []) if setting.dims == (1,) else along(op, wide, axis % rank, rank) if wide.rank == 1 else wide
    )


def _centred(op: Builder, x: Value, zero: Value | None, axis: int) -> Value:
    wide = op.cast(x, DataType.DOUBLE)
    return wide if zero is None else wide - _applied_along(op, zero, axis, x.rank)


def _requantised(op: Builder, sums: Value, factor: Value, scale: Value, zero: Value) -> Value:
    only_if(zero.dtype.is_integer())
    steps = op.Round(op.cast(sums, DataType.DOUBLE) * factor / _applied_along(op, scale, -2, sums.rank))
    return op.cast(op.Clip(steps + _applied_along(op, zero, -2, sums.rank), zero.dtype.min, zero.dtype.max), zero.dtype)


@takes_as_given("MatMulInteger")
def matmul_integer(op: Builder, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None) -> Value:
    return op.cast(op.MatMul(_centred(op, a, a_zero, -2), _centred(op, b, b_zero, -1)), DataType.INT32)


@takes_as_given("ConvInteger")
def convolution_integer(
    op: Builder, x: Value, weight: Value, x_zero: Value | None = None, weight_zero: Value | None = None, **window: Any
) -> Value:
    return op.cast(op.Conv(_centred(op, x, x_zero, 1), _centred(op, weight, weight_zero, 0), **window), DataType.INT32)


@takes_as_given("QLinearMatMul")
def quantised_matmul(
    op: Builder, a: Value, a_scale: Value, a_zero: Value, b: Value, b_scale: Value, b_zero: Value, *result: Value
) -> Value:
    sums = matmul_integer(op, a, b, a_zero, b_zero)
    factor = _applied_along(op, a_scale, -2, a.rank) * _applied_along(op, b_scale, -1, b.rank)
    return _requantised(op, sums, factor, *result)


@takes_as_given("QLinearConv")
def quantised_convolution(
    op: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    weight: Value,
    weight_scale: Value,
    weight_zero: Value,
    scale: Value,
    zero: Value,
    bias: Value | None = None,
    **window: Any,
) -> Value:
    sums = convolution_integer(op, x, weight, x_zero, weight_zero, **window)
    sums = sums if bias is None else sums + along(op, bias, 1, x.rank)
    factor = _applied_along(op, x_scale, 1, x.rank) * _applied_along(op, weight_scale, 1, x.rank)
    return _requantised(op, sums, factor, scale, zero)
