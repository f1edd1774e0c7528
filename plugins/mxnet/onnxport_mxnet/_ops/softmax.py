"""Softmax and its relatives."""

from __future__ import annotations

import math
from typing import Literal

from onnx_ir import DataType

from onnxport import Builder, InputError, Value, translates


def _normalise(
    op: Builder,
    op_type: str,
    x: Value,
    axis: int,
    temperature: float | None,
    mask: Value | None = None,
    fill: float = 0,
) -> Value:
    """Softmax or LogSoftmax over the elements that `mask` keeps. The others become `fill`."""
    if x.rank == 0:
        return op.reshape(_normalise(op, op_type, op.reshape(x, [1]), 0, temperature, mask, fill), [])
    if temperature not in (None, 1):
        x = x / temperature
    if mask is not None:
        x = op.Where(mask, x, -math.inf)
    result = op.emit(op_type, x, axis=x.axis(axis))[0]
    return result if mask is None else op.Where(mask, result, fill)


def _length_mask(op: Builder, x: Value, length: Value, axis: int) -> Value:
    size = x.dims[axis]
    op.expect_range(length, 1, size)
    others = [*x.dims[:axis], *x.dims[axis + 1 :]] or [1]
    op.require_equal(length.rank, len(others), "the number of axes of the lengths and of the rows")
    for given, needed in zip(length.dims, others, strict=True):
        op.require_equal(given, needed, "the sizes of the lengths and of the rows")
    length = op.cast(length, DataType.INT64)
    places = op.reshape(op.arange(size), [size, *[1] * (x.rank - axis - 1)])
    return places < (op.Unsqueeze(length, [axis]) if x.rank > 1 else length)


def _register_softmax(names: list[str], op_type: str, *, negate: bool = False) -> object:
    @translates(*names)
    def softmax(
        op: Builder,
        x: Value,
        length: Value | None = None,
        *,
        axis: int = -1,
        temperature: float | None = None,
        dtype: DataType | None = None,
        use_length: bool | None = False,
    ) -> Value:
        if use_length and length is None:
            raise InputError("use_length is set, but there is no input with the lengths")
        mask = _length_mask(op, x, length, x.axis(axis)) if use_length and length is not None else None
        dtype = dtype or x.dtype
        if dtype.bitwidth > x.dtype.bitwidth or not x.dtype.is_floating_point():
            x = op.cast(x, dtype)
        return op.cast(_normalise(op, op_type, -x if negate else x, axis, temperature, mask), dtype)

    return softmax


def _register_masked(names: list[str], op_type: str, fill: float) -> object:
    # `normalize` only chooses whether the maximum is subtracted first.
    @translates(*names, ignores=["normalize"])
    def masked(op: Builder, x: Value, mask: Value, *, axis: int = -1, temperature: float | None = None) -> Value:
        return _normalise(op, op_type, x, axis, temperature, op.cast(mask, DataType.BOOL), fill)

    return masked


SOFTMAXES = [
    _register_softmax(["softmax", "_npx_softmax"], "Softmax"),
    _register_softmax(["log_softmax", "_npx_log_softmax"], "LogSoftmax"),
    _register_softmax(["softmin"], "Softmax", negate=True),
    _register_masked(["masked_softmax", "_npx_masked_softmax"], "Softmax", 0),
    _register_masked(["masked_log_softmax", "_npx_masked_log_softmax"], "LogSoftmax", -math.inf),
]


@translates("SoftmaxActivation")
def softmax_activation(op: Builder, x: Value, *, mode: Literal["instance", "channel"] = "instance") -> Value:
    return op.Softmax(x, axis=x.axis(1 if mode == "channel" else -1))
