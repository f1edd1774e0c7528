"""Arrays in files. Large ones stay there, mapped, so that they take no private memory."""

from __future__ import annotations

import struct
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from tokenize import TokenError

import numpy as np

from onnxport._model.arrays import Array, Inputs
from onnxport._model.errors import InputError

# What numpy calls the arrays that were saved without a name.
UNNAMED = "arr_{}"
_MAPPED_FROM_BYTES, _ALIGNMENT = 1 << 20, 64
# What precedes a member's name and extra field in an archive. It ends with their lengths.
_ZIP_HEADER = "<26xHH"
# zipfile raises RuntimeError for a password or an unknown compression, and numpy's header parser the last two.
_DAMAGE = (ValueError, EOFError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error, SyntaxError, TokenError)


def read_arrays(path: Path, *, mapped: bool = False) -> Inputs:
    """The arrays of an .npz or .npy file."""
    try:
        with path.open("rb") as file:
            stored = np.load(file, allow_pickle=False)
            if isinstance(stored, np.ndarray):
                arrays = {UNNAMED.format(0): stored}
            else:
                arrays = dict(_mapped_members(stored, path) if mapped else stored)
    except OSError as error:
        raise InputError(f"cannot read '{path}': {error.strerror or error}") from None
    except (*_DAMAGE, KeyError, AttributeError, struct.error):
        arrays = {}
    if not arrays or not all(isinstance(array, np.ndarray) and array.dtype.kind in "biuf" for array in arrays.values()):
        raise InputError(f"'{path}' is not a whole .npz or .npy file of numbers; write it with numpy.savez")
    return arrays


def _mapped_members(stored: np.lib.npyio.NpzFile, path: Path) -> Iterator[tuple[str, Array]]:
    """numpy maps only .npy files, though each uncompressed member of an archive is one."""
    whole = np.asarray(np.memmap(path, mode="c"))
    assert stored.zip is not None
    for name in stored:
        array, member = stored[name], stored.zip.getinfo(f"{name}.npy")  # Reading it once checks its sum.
        if not member.compress_type and member.file_size >= _MAPPED_FROM_BYTES and array.flags.c_contiguous:
            lengths = struct.unpack_from(_ZIP_HEADER, whole.data, member.header_offset)
            end = member.header_offset + struct.calcsize(_ZIP_HEADER) + sum(lengths) + member.file_size
            array = whole[end - array.nbytes : end].view(array.dtype).reshape(array.shape)
        yield name, array


def spooled(arrays: Sequence[Array]) -> list[Array]:
    """The same arrays in a temporary file, which is gone when the last of them is. A few small ones stay put."""
    arrays = list(map(np.asarray, arrays))
    if sum(array.nbytes for array in arrays) < _MAPPED_FROM_BYTES:
        return arrays
    starts = []
    with tempfile.TemporaryFile() as file:
        for array in arrays:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            starts.append(file.tell())
            file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        file.flush()
        whole = np.asarray(np.memmap(file, mode="c"))
    pairs = zip(starts, arrays, strict=True)
    return [whole[start : start + array.nbytes].view(array.dtype).reshape(array.shape) for start, array in pairs]
