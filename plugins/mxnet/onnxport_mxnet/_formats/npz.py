"""The npz files that MXNet 2 saves, read without pickle and, unless compressed, without a copy."""

from __future__ import annotations

import contextlib
import io
import math
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxport import InputError
from onnxport.plugin import Array
from onnxport_mxnet._formats.tensors import csr_tensor, dense_tensor, element_type, row_sparse_tensor
from onnxport_mxnet._symbols.limits import MAX_RANK, MAX_UNPACKED_BYTES, needing_memory

_LOCAL_HEADER = struct.Struct("<26xHH")  # The lengths of the name and of the extra field that precede a member.
_DEFLATE_BEST_RATIO = 1032
_LONGEST_HEADER = 4096
# zipfile and NumPy's header parser have no common error class.
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, struct.error, tokenize.TokenError),
    *(EOFError, LookupError, OSError, OverflowError, RuntimeError, SyntaxError, TypeError, ValueError),
)


@dataclass(frozen=True)
class _Member:
    entry: zipfile.ZipInfo
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fortran_order: bool
    header_size: int


def read_npz(content: memoryview, path: Path) -> dict[str, ir.TensorProtocol]:
    """The named arrays that `mx.npx.savez` or `numpy.savez` wrote."""
    with _reporting_damage(path), zipfile.ZipFile(path) as archive:
        _refuse_other_archives(archive.namelist(), path)
        entries = {entry.filename.removesuffix(".npy"): entry for entry in archive.infolist()}
        if sum(entry.file_size for entry in entries.values()) > len(content) + MAX_UNPACKED_BYTES:
            raise InputError(f"{path} is damaged, or unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GiB")
        tensors: dict[str, ir.TensorProtocol] = {}

        def take(key: str) -> Array:
            return _load(content, path, _read_header(archive, entries.pop(key)))

        # A sparse array is a folder of dense ones. MXNet gives its "format" a header that NumPy cannot parse.
        folders = [key.removesuffix("/format") for key in entries if key.endswith("/format")]
        for name in [folder for folder in folders if f"{folder}/indices" in entries]:
            del entries[f"{name}/format"]
            what, shape = f"{name!r} in {path}", tuple(map(int, take(f"{name}/shape")[: MAX_RANK + 1]))
            values, indices = take(f"{name}/data"), take(f"{name}/indices")
            if f"{name}/indptr" in entries:
                tensors[name] = csr_tensor(shape, values, take(f"{name}/indptr"), indices, what)
            else:
                tensors[name] = row_sparse_tensor(shape, values, indices, what)
        for name, entry in entries.items():
            tensors[name] = _tensor(content, path, _read_header(archive, entry), f"{name!r} in {path}")
        return tensors


@contextlib.contextmanager
def _reporting_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _DAMAGE as error:
        cause = " ".join(str(error).split())[:100]
        raise InputError(f"{path} is a truncated or damaged npz file ({cause}); copy or download it again") from None


def _refuse_other_archives(names: list[str], path: Path) -> None:
    if any(name.endswith("data.pkl") for name in names):
        raise InputError(f"{path} is a PyTorch checkpoint, not an MXNet one; use `onnxport torch export`")
    if others := [name for name in names if not name.endswith(".npy")]:
        raise InputError(f"{path} is a zip archive (it holds {others[0]!r}), not a params file; give it as SOURCE")


def _read_header(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> _Member:
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{entry.filename!r} is compressed in a way that npz does not use")
    # NumPy would unpack a header of any length before it finds that too long.
    with archive.open(entry) as member, io.BytesIO(member.read(_LONGEST_HEADER)) as file:
        major, _minor = np.lib.format.read_magic(file)
        read = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
        shape, fortran_order, dtype = read(file)
        header_size = file.tell()
    if dtype.hasobject:
        raise InputError(
            f"{entry.filename!r} in {archive.filename} holds pickled objects, which are never loaded; "
            "save the weights as plain arrays of numbers"
        )
    size = header_size + math.prod(shape) * dtype.itemsize
    if len(shape) > MAX_RANK:
        raise ValueError(f"{entry.filename!r} claims {len(shape)} dimensions")
    if min(shape, default=0) < 0 or size > min(entry.file_size, entry.compress_size * _DEFLATE_BEST_RATIO):
        raise ValueError(f"{entry.filename!r} is too short for its shape {shape}")
    if entry.file_size > size + _LONGEST_HEADER:
        raise ValueError(f"{entry.filename!r} is too long for its shape {shape}")
    return _Member(entry, shape, dtype, fortran_order, header_size)


def _load(content: memoryview, path: Path, member: _Member) -> Array:
    entry = member.entry
    with _reporting_damage(path), needing_memory(f"{entry.filename!r} in {path}, with the shape {member.shape},"):
        start = entry.header_offset + _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack_from(content, entry.header_offset))
        stored = content[start : start + entry.compress_size]
        if entry.compress_type == zipfile.ZIP_DEFLATED:
            # The archive is closed by now, and opening it again would read its whole directory for each weight.
            stored = memoryview(zlib.decompressobj(-zlib.MAX_WBITS).decompress(stored, entry.file_size))
            if zlib.crc32(stored) != entry.CRC:
                raise ValueError(f"{entry.filename!r} fails its checksum")
        array = np.frombuffer(stored, member.dtype, math.prod(member.shape), member.header_size)
        return array.reshape(member.shape, order="F" if member.fortran_order else "C")


def _tensor(content: memoryview, path: Path, member: _Member, what: str) -> ir.TensorProtocol:
    def load() -> ir.TensorProtocol:
        return dense_tensor(_load(content, path, member), what)

    if member.entry.compress_type == zipfile.ZIP_STORED:
        return load()
    return ir.LazyTensor(load, dtype=element_type(member.dtype, what), shape=ir.Shape(member.shape))
