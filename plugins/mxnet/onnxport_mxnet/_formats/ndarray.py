"""MXNet's own binary format: a list of arrays, in any of four encodings, then a list of names."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxport import InputError
from onnxport.plugin import Array
from onnxport_mxnet._formats.files import PARAMS_MAGIC
from onnxport_mxnet._formats.stream import Stream
from onnxport_mxnet._formats.tensors import csr_tensor, dense_tensor, row_sparse_tensor
from onnxport_mxnet._symbols.dtypes import CODES_BY_DTYPE, DTYPES_BY_CODE
from onnxport_mxnet._symbols.limits import MAX_ARRAYS

_V1, _V2, _V3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
_DENSE, _ROW_SPARSE, _CSR = 0, 1, 2
_CPU = (1, 0)
_INDEX_ARRAYS = {-1: 0, _DENSE: 0, _ROW_SPARSE: 1, _CSR: 2}  # -1 is the storage of an array with no value.


def read_ndarray_list(content: memoryview, origin: str) -> dict[str, ir.TensorProtocol]:
    """The named arrays that `mx.nd.save` wrote."""
    stream = _Stream(content, origin)
    _magic, _reserved, count = stream.unpack("3Q")
    if count > MAX_ARRAYS:
        raise stream.damaged(f"it claims {count:,} arrays, and the limit is {MAX_ARRAYS:,}")
    tensors = []
    for number in range(1, count + 1):
        stream.part = f"array {number} of {count}"
        tensors.append(_read_array(stream))
    stream.part = "the list of names"
    (name_count,) = stream.unpack("Q")
    if count and not name_count:
        raise InputError(f"{origin} holds arrays without names; save the weights as a dict, not as a list")
    if name_count != count:
        raise stream.damaged(f"it has {name_count:,} names for {count:,} arrays")
    names = [str(stream.take(*stream.unpack("Q")), "utf-8", "replace") for _ in range(count)]
    return {name: tensor for name, tensor in zip(names, tensors, strict=True) if tensor is not None}


def write_ndarray_list(path: Path, arrays: Mapping[str, Array]) -> None:
    """Writes what `mx.nd.save` would."""
    with path.open("wb") as file:
        file.write(PARAMS_MAGIC + struct.pack("<2Q", 0, len(arrays)))
        for array in arrays.values():
            code = CODES_BY_DTYPE[ir.DataType.from_numpy(array.dtype)]
            file.write(struct.pack(f"<I2i{array.ndim}q3i", _V2, _DENSE, array.ndim, *array.shape, *_CPU, code))
            file.write(np.ascontiguousarray(array).data)
        file.write(struct.pack("<Q", len(arrays)))
        for name in map(str.encode, arrays):
            file.write(struct.pack("<Q", len(name)) + name)


class _Stream(Stream):
    def shape(self) -> tuple[int, ...]:
        """A shape; (-1,) if it is unknown."""
        (rank,) = self.unpack("i")
        return (-1,) if rank == -1 else self.dimensions(rank, "q")

    def dtype(self) -> np.dtype[Any]:
        (code,) = self.unpack("i")
        if code not in DTYPES_BY_CODE:
            raise self.damaged(f"{code} is not one of MXNet's type codes")
        return DTYPES_BY_CODE[code].numpy()


def _read_array(stream: _Stream) -> ir.TensorProtocol | None:
    """The next array, or None for one that was saved with no value."""
    (magic,) = stream.unpack("I")
    (storage,) = stream.unpack("i") if magic in (_V2, _V3) else (_DENSE,)
    if storage not in _INDEX_ARRAYS:
        raise stream.damaged(f"{storage} is not one of MXNet's storage types")
    stored_shape = stream.shape() if _INDEX_ARRAYS[storage] else None
    # The oldest encoding has no magic number: it starts with the rank.
    shape = stream.shape() if magic in (_V1, _V2, _V3) else stream.dimensions(magic, "I")
    if -1 in shape or (not shape and magic != _V3):
        return None
    _device_type, _device_number = stream.unpack("2i")
    dtype = stream.dtype()
    index_layouts = [(stream.dtype(), stream.shape()) for _ in range(_INDEX_ARRAYS[storage])]
    if stored_shape is not None:
        # A file saved before the values were ready has a stale count here. MXNet takes that of the last indices.
        stored_shape = (*index_layouts[-1][1][:1], *stored_shape[1:])
    values = stream.values(dtype, shape if stored_shape is None else stored_shape)
    indices = [stream.values(*layout) for layout in index_layouts]
    what = f"{stream.part} in {stream.origin}"
    if storage == _ROW_SPARSE:
        return row_sparse_tensor(shape, values, indices[0], what)
    if storage == _CSR:
        return csr_tensor(shape, values, indices[0], indices[1], what)
    return dense_tensor(values, what)
