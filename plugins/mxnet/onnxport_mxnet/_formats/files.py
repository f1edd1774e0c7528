"""Opening model files, and naming what a file is when it is not what was expected."""

from __future__ import annotations

import mmap
import re
import stat
from pathlib import Path

from onnxport import InputError

PARAMS_MAGIC = b"\x12\x01\0\0\0\0\0\0"
DJL_MAGIC = b"DJL@"
ZIP_MAGICS = (b"PK\x03\x04", b"PK\x05\x06")

_SIGNATURES = [
    (rb"version https://git-lfs", "is a Git LFS pointer, not the file itself; run `git lfs pull` to get it"),
    (rb"(\.\./)*(\.git|)/annex/objects/", "is a git-annex pointer, not the file itself; run `git annex get`"),
    (rb"(?i)\s*<(!doctype|html|\?xml|head)", "is a web page, probably from a failed download; download it again"),
    (
        rb"\x1f\x8b|\xfd7zXZ|BZh|Rar!|7z\xbc\xaf|.{257}ustar",
        "is a compressed archive; give a zip or tar archive as SOURCE, and unpack any other first",
    ),
    (rb"\x80[\x02-\x05]", "is a Python pickle, perhaps of a PyTorch model; for those, use `onnxport torch export`"),
    (rb"\x93NUMPY", "holds one unnamed NumPy array, not a model's weights"),
    (rb"\x89HDF", "is an HDF5 file, not an MXNet file"),
    (rb".{4}\0{4}\{\"", "is a safetensors file, not an MXNet file"),
]


def map_file(path: Path) -> memoryview:
    """The bytes of a file, mapped read-only."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"{path} is not a regular file")
        if not status.st_size:
            raise InputError(f"{path} is empty; copy or download it again")
        with path.open("rb") as file:
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def refuse_foreign_file(content: bytes | memoryview, origin: str) -> None:
    """Raise if `content` is of a kind that is often mistaken for an MXNet file."""
    head = bytes(content[:512])
    for pattern, explanation in _SIGNATURES:
        if re.match(pattern, head, re.DOTALL):
            raise InputError(f"{origin} {explanation}")


def holds_weights(content: bytes | memoryview) -> bool:
    """Whether `content` starts as a params file does."""
    return bytes(content[:8]).startswith((PARAMS_MAGIC, DJL_MAGIC, *ZIP_MAGICS))
