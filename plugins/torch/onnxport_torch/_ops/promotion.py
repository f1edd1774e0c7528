"""torch's rules for the dtype that an op computes in and returns."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import ml_dtypes
from onnx_ir import DataType

from onnxport import Builder, UnsupportedError, Value
from onnxport.plugin import Dim

Scalar: TypeAlias = Value | Dim | float
"""A Python number, a size, or a 0-d tensor that stands for a number known only at run time."""

_REDUCED = (DataType.FLOAT16, DataType.BFLOAT16)
_BOOLEAN, _INTEGER, _FLOATING = range(3)


def result_dtype(op: Builder, index: int = 0) -> DataType:
    """The dtype that torch gives to an output of the node being translated."""
    dtype = op.source.outputs[index].dtype
    assert dtype is not None
    return dtype


def compute_dtype(dtype: DataType) -> DataType:
    """The dtype of the intermediate values behind a result of `dtype`."""
    return DataType.FLOAT if dtype in _REDUCED else dtype


def widen(op: Builder, x: Scalar) -> Value:
    """`x` in the dtype in which torch computes the node's first output."""
    return op.tensor(x, compute_dtype(result_dtype(op)))


def to_result(op: Builder, x: Scalar, index: int = 0) -> Value:
    """`x` in the dtype of an output of the node."""
    return op.tensor(x, result_dtype(op, index))


def fixed(number: Scalar, what: str) -> float:
    """`number`, for a translator that decides by it. Refuses the node if only the run knows it."""
    if not isinstance(number, int | float):
        raise UnsupportedError(f"{what} must be a constant, but is only known at run time")
    return number


def full_precision(function: Callable[..., Value]) -> Callable[..., Value]:
    """For a formula of several nodes: widens its first operand and every other tensor, and rounds once, at the end."""

    @functools.wraps(function)
    def widened(op: Builder, first: Scalar, *others: Any, **keywords: Any) -> Value:
        rest = [widen(op, other) if isinstance(other, Value) else other for other in others]
        return to_result(op, function(op, widen(op, first), *rest, **keywords))

    return widened


def promote(op: Builder, *operands: Scalar) -> list[Value]:
    """The operands of one node, in the result's dtype, or in float32 if a number among them does not fit in that."""
    dtype = result_dtype(op)
    if dtype in _REDUCED and not all(_fits(operand, dtype) for operand in operands):
        dtype = DataType.FLOAT
    return [op.tensor(operand, dtype) for operand in operands]


def _fits(operand: Scalar, dtype: DataType) -> bool:
    if isinstance(operand, Value):
        return operand.dtype == dtype or operand.rank > 0
    limits = ml_dtypes.finfo(dtype.numpy())
    return isinstance(operand, int | float) and (
        operand == 0 or float(limits.tiny) <= abs(operand) <= float(limits.max)
    )


def to_common(op: Builder, *operands: Scalar) -> list[Value]:
    """The operands in the dtype in which torch compares them."""
    dtype = common_dtype(*operands)
    return [op.tensor(operand, dtype) for operand in operands]


def common_dtype(*operands: Scalar) -> DataType:
    """`torch.result_type`: a 0-d tensor only counts if it is of a higher kind than the others, and so does a number."""
    tensors = [operand for operand in operands if isinstance(operand, Value)]
    tiers = (
        [tensor.dtype for tensor in tensors if tensor.rank],
        [tensor.dtype for tensor in tensors if not tensor.rank],
        [_number_dtype(operand) for operand in operands if not isinstance(operand, Value)],
    )
    return max((functools.reduce(_promote_pair, tier) for tier in tiers if tier), key=_kind)


def _number_dtype(number: Dim | float) -> DataType:
    if isinstance(number, bool):
        return DataType.BOOL
    return DataType.FLOAT if isinstance(number, float) else DataType.INT64


def _kind(dtype: DataType) -> int:
    return _BOOLEAN if dtype == DataType.BOOL else _FLOATING if dtype.is_floating_point() else _INTEGER


def _promote_pair(first: DataType, second: DataType) -> DataType:
    if first != second and _kind(first) == _kind(second) and first.bitwidth == second.bitwidth:
        return DataType.FLOAT if first.is_floating_point() else DataType[f"INT{min(2 * first.bitwidth, 64)}"]
    return max(first, second, key=lambda dtype: (_kind(dtype), dtype.bitwidth))
