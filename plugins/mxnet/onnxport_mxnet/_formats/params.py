"""Reads `.params` files. Weights stay on disk, mapped, until something needs their bytes."""

from __future__ import annotations

from pathlib import Path

import onnx_ir as ir

from onnxport import InputError
from onnxport_mxnet._formats.djl import is_djl, read_djl
from onnxport_mxnet._formats.files import PARAMS_MAGIC, ZIP_MAGICS, map_file, refuse_foreign_file
from onnxport_mxnet._formats.ndarray import read_ndarray_list
from onnxport_mxnet._formats.npz import read_npz
from onnxport_mxnet._symbols.limits import MAX_UNPACKED_BYTES, needing_memory


def read_params(path: Path) -> dict[str, ir.TensorProtocol]:
    """The arrays of a params file, under their keys as saved."""
    with needing_memory(str(path)):
        tensors = _read(path)
    if sum(tensor.nbytes for tensor in tensors.values() if isinstance(tensor, ir.LazyTensor)) > MAX_UNPACKED_BYTES:
        raise InputError(f"{path} has sparse or compressed weights over the limit of {MAX_UNPACKED_BYTES >> 30} GiB")
    return tensors


def _read(path: Path) -> dict[str, ir.TensorProtocol]:
    content = map_file(path)
    head = bytes(content[:64])
    if PARAMS_MAGIC.startswith(head[:8]):
        return read_ndarray_list(content, str(path))
    if head.startswith(ZIP_MAGICS):
        return read_npz(content, path)
    if is_djl(content):
        return read_djl(content, str(path)).weights
    refuse_foreign_file(content, str(path))
    if b"{" in head[:8] and b'"' in head:
        raise InputError(f"{path} holds JSON, not weights; are the symbol and the params swapped?")
    raise InputError(f"{path} is not an MXNet params file: it starts with {head[:8]!r}")
