"""Makes tensors of MXNet's dense and sparse arrays."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxport import InputError
from onnxport.plugin import Array
from onnxport_mxnet._symbols.dtypes import DTYPES_BY_NAME
from onnxport_mxnet._symbols.limits import MAX_RANK, MAX_UNPACKED_BYTES, needing_memory


def element_type(dtype: np.dtype[Any], what: str) -> ir.DataType:
    """The ONNX type of a NumPy dtype. MXNet spells bfloat16 as a record with one field of that name."""
    name = "bfloat16" if dtype.names == ("bfloat16",) and dtype.itemsize == 2 else dtype.name
    if name not in DTYPES_BY_NAME:
        raise InputError(f"{what} holds {dtype} values, not numbers that MXNet can use")
    return DTYPES_BY_NAME[name]


def dense_tensor(array: Array, what: str) -> ir.Tensor[Any]:
    """A tensor that shares the memory of `array` wherever its layout allows."""
    dtype = element_type(array.dtype, what)
    array = array.view(dtype.numpy()) if array.dtype.names else array
    return ir.Tensor(array.astype(dtype.numpy(), order="C", copy=False), dtype=dtype)


def row_sparse_tensor(shape: tuple[int, ...], rows: Array, row_numbers: Array, what: str) -> ir.TensorProtocol:
    """The dense form of an array that stores only some of its rows."""
    fits = bool(shape) and _are_indices(row_numbers, shape[0])
    if not fits or (row_numbers.size and rows.shape != (row_numbers.size, *shape[1:])):
        raise InputError(f"{what} is damaged: its sparse rows do not fit its shape {shape}")

    def fill(dense: Array) -> None:
        if row_numbers.size:
            dense[row_numbers] = rows

    return _densified(shape, rows, fill, what)


def csr_tensor(
    shape: tuple[int, ...], values: Array, row_starts: Array, columns: Array, what: str
) -> ir.TensorProtocol:
    """The dense form of a compressed sparse row matrix."""
    fits = len(shape) == 2 and _are_indices(columns, shape[1])
    if fits and columns.size:
        fits = (
            values.shape == columns.shape
            and row_starts.shape == (shape[0] + 1,)
            and _are_indices(row_starts, columns.size + 1)
            and (row_starts[0], row_starts[-1]) == (0, columns.size)
            and bool(np.all(row_starts[:-1] <= row_starts[1:]))
        )
    if not fits:
        raise InputError(f"{what} is damaged: its sparse indices do not fit its shape {shape}")

    def fill(dense: Array) -> None:
        if columns.size:
            dense[np.repeat(np.arange(shape[0]), np.diff(row_starts).astype(np.int64)), columns] = values

    return _densified(shape, values, fill, what)


def _are_indices(indices: Array, size: int) -> bool:
    if indices.ndim != 1 or indices.dtype.kind not in "iu":
        return False
    return not indices.size or bool(indices.min() >= 0 and int(indices.max()) < size)


def _densified(shape: tuple[int, ...], stored: Array, fill: Callable[[Array], None], what: str) -> ir.TensorProtocol:
    dtype = element_type(stored.dtype, what)
    if len(shape) > MAX_RANK or min(shape) < 0:
        raise InputError(f"{what} is damaged: it claims the shape {shape[:MAX_RANK]}")
    if math.prod(size or 1 for size in shape) * stored.itemsize > MAX_UNPACKED_BYTES:
        raise InputError(
            f"{what} is sparse with shape {shape}; ONNX needs it dense, "
            f"which is over the limit of {MAX_UNPACKED_BYTES >> 30} GiB"
        )

    def densify() -> ir.TensorProtocol:
        with needing_memory(f"{what}, with the shape {shape},"):
            dense = np.zeros(shape, stored.dtype)
            fill(dense)
        return dense_tensor(dense, what)

    return ir.LazyTensor(densify, dtype=dtype, shape=ir.Shape(shape))
