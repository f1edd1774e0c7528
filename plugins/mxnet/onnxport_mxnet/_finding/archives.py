"""Unpacks zip and tar archives, which are untrusted: only plain files are written, within limits."""

from __future__ import annotations

import bz2
import contextlib
import gzip
import lzma
import os
import posixpath
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from onnxport import InputError
from onnxport_mxnet._formats.files import ZIP_MAGICS
from onnxport_mxnet._symbols.limits import (
    MAX_ARCHIVE_BYTES,
    MAX_ARCHIVE_DEPTH,
    MAX_ARCHIVE_MEMBERS,
    MAX_ARCHIVE_RATIO,
    MAX_PATH_PARTS,
    SMALL_ARCHIVE_BYTES,
)

ARCHIVE_ENDING = re.compile(r"\.(tar(\.(gz|bz2|xz))?|tgz|zip|mar|model)$", re.IGNORECASE)

_TAR_OPENERS: dict[bytes, Callable[..., Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb".{257}ustar": open,
}
_PART_OF_A_MODEL = re.compile(r"symbol\.json$|(^|[./])params(\.best|\.[0-9]+)?$|(^|/)model_algo[^/]*$", re.IGNORECASE)
_LONGEST_HEADERS = 2**15
_DAMAGE = (
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError),
    *(EOFError, LookupError, MemoryError, OSError, OverflowError, RuntimeError, ValueError),
)


@dataclass(frozen=True)
class _Member:
    name: str
    size: int
    open: Callable[[], Any] | None = None
    """Set for a plain file."""
    link: str | None = None
    """The name of the member that it stands for."""


def is_archive(path: Path) -> bool:
    """Whether the file is a zip or tar archive, judging by its content. An npz file holds weights, and is none."""
    if not path.is_file():
        return False
    head = _head(path)
    if not head.startswith(ZIP_MAGICS):
        return _tar_opener(head) is not None
    first_name = head[30 : 30 + int.from_bytes(head[26:28], "little")]
    return not first_name.endswith(b".npy") and path.suffix.lower() not in (".params", ".npz")


def may_hold_model(path: Path) -> bool:
    """Whether the file is an archive with a member that is named as a model's are. A damaged one may be."""
    if not is_archive(path):
        return False
    try:
        with _members(path) as members:
            names = (member.name for member in Unpacker(path).counted(members, path))
            return any(_PART_OF_A_MODEL.search(name) or ARCHIVE_ENDING.search(name) for name in names)
    except InputError:
        return True


class Unpacker:
    """Unpacks one archive and those inside it, which share its limits."""

    def __init__(self, outermost: Path) -> None:
        allowed = max(SMALL_ARCHIVE_BYTES, MAX_ARCHIVE_RATIO * outermost.stat().st_size)
        self._most_bytes = min(allowed, MAX_ARCHIVE_BYTES)
        self._bytes = self._count = self._depth = 0

    def unpack(self, archive: Path, folder: Path) -> None:
        """`folder` is new, or is the path of `archive` itself, which it then replaces."""
        self._depth += 1
        if self._depth > MAX_ARCHIVE_DEPTH:
            raise InputError(
                f"{archive} lies within more than {MAX_ARCHIVE_DEPTH - 1} other archives, which is the limit; "
                "unpack the outer ones first"
            )
        links = {}
        with _members(archive) as members:
            folder.unlink(missing_ok=True)
            folder.mkdir()
            for member in self.counted(members, archive):
                target = _place(folder, member.name, archive)
                if member.link is not None:
                    links[target] = member.link
                elif member.open and "__MACOSX" not in target.parts:
                    target.parent.mkdir(parents=True, exist_ok=True)
                    with member.open() as content, target.open("wb") as file:
                        shutil.copyfileobj(content, file)
        # A link becomes a second name of a file that was unpacked, as Sockeye's params.best needs, or it is left out.
        for target, name in links.items():
            with contextlib.suppress(InputError, OSError, ValueError):
                os.link(_place(folder, name, archive), target)

    def counted(self, members: Iterator[_Member], archive: Path) -> Iterator[_Member]:
        for member in members:
            self._count += 1
            self._bytes += member.size
            if self._count > MAX_ARCHIVE_MEMBERS:
                raise InputError(f"{archive} has more than {MAX_ARCHIVE_MEMBERS:,} members, the limit; unpack it first")
            if member.size < 0 or self._bytes > self._most_bytes:
                raise InputError(
                    f"{archive} unpacks to more than {self._most_bytes >> 20:,} MiB, the limit for an archive of its "
                    "size; if you trust it, unpack it first"
                )
            yield member


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4096)


def _tar_opener(head: bytes) -> Callable[..., Any] | None:
    return next((opener for magic, opener in _TAR_OPENERS.items() if re.match(magic, head, re.DOTALL)), None)


def _place(folder: Path, name: str, archive: Path) -> Path:
    parts = [part for part in re.split(r"[/\\]", name) if part not in ("", ".")]
    place = folder.joinpath(*parts)
    if ".." in parts or len(parts) > MAX_PATH_PARTS or not place.is_relative_to(folder):
        raise InputError(
            f"{archive} has the member {name[:80]!r}, which leads out of it or is more than {MAX_PATH_PARTS} folders "
            "deep; do not trust this archive"
        )
    return place


@contextlib.contextmanager
def _members(archive: Path) -> Iterator[Iterator[_Member]]:
    try:
        if opener := _tar_opener(_head(archive)):
            with opener(archive, "rb") as stream:
                yield _Metered(stream).members()
        else:
            with zipfile.ZipFile(archive) as zipped:
                yield (_of_zip(zipped, entry) for entry in zipped.infolist())
    except InputError:
        raise
    except _DAMAGE as error:
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())[:100] or type(error).__name__
        raise InputError(f"cannot unpack {archive} ({cause}); if it is damaged, copy or download it again") from None


def _of_tar(tar: tarfile.TarFile, entry: tarfile.TarInfo) -> _Member:
    if entry.issym():
        return _Member(entry.name, 0, link=posixpath.normpath(posixpath.join(entry.name, "..", entry.linkname)))
    if entry.islnk():
        return _Member(entry.name, 0, link=entry.linkname)
    return _Member(entry.name, entry.size, partial(tar.extractfile, entry) if entry.isfile() else None)


def _of_zip(zipped: zipfile.ZipFile, entry: zipfile.ZipInfo) -> _Member:
    # zipfile puts no bound on what the other methods unpack in one step.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError("it uses another compression than deflate")
    return _Member(
        entry.filename, entry.file_size, None if entry.filename.endswith("/") else partial(zipped.open, entry)
    )


class _Metered:
    """tarfile reads headers of any length into memory, and follows a negative size backwards. This stops both."""

    def __init__(self, stream: Any) -> None:
        self._stream, self.tell = stream, stream.tell
        self._end = _LONGEST_HEADERS

    def members(self) -> Iterator[_Member]:
        file: Any = self
        with tarfile.open(fileobj=file, mode="r:") as tar:
            for entry in tar:
                self._end = entry.offset_data + entry.size + _LONGEST_HEADERS
                yield _of_tar(tar, entry)
        self._stream.read(2**20)  # The checksum of a compressed stream follows the padding at the end.

    def read(self, size: int) -> bytes:
        self._check(self.tell() + size)
        return bytes(self._stream.read(size))

    def seek(self, position: int) -> None:
        self._check(position)
        self._stream.seek(position)

    def seekable(self) -> bool:
        return True

    def _check(self, position: int) -> None:
        if not self.tell() <= position <= self._end:
            raise ValueError(f"a member's header is wrong, or longer than {_LONGEST_HEADERS >> 10} KiB")
