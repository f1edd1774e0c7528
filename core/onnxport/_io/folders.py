"""A folder that is published as one thing: its manifest, what may be replaced, and the swap."""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from onnxport._io.files import StrPath, is_among, keep_mode
from onnxport._model.errors import InputError

MANIFEST = "onnxport.json"
_FORMAT = 1
_MANIFEST_BYTES = 16 << 20
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def check_names(names: Iterable[str]) -> None:
    """Raises unless each name is a file of its own inside the folder, also where case is not told apart."""
    files: set[str] = set()
    folders: set[str] = set()
    for name in names:
        if {"", ".", ".."} & set(name.split("/")) or {"\\", ":", "\0"} & set(name):
            raise InputError(f"{name!r} is not a path inside the folder; give one such as 'onnx/model.onnx'")
        folded = name.casefold()
        parents = {str(parent) for parent in PurePosixPath(folded).parents}
        if folded in files or folded in folders or parents & files:
            raise InputError(f"'{name}' clashes with another file of the folder; give it another name")
        files.add(folded)
        folders |= parents


def _entries(folder: Path, prefix: str = "") -> Iterator[str]:
    """The files, links and empty folders below `folder`, as relative paths."""
    for entry in sorted(folder.iterdir()):
        if entry.is_symlink() or not entry.is_dir():
            yield prefix + entry.name
        elif any(entry.iterdir()):
            yield from _entries(entry, f"{prefix}{entry.name}/")
        else:
            yield f"{prefix}{entry.name}/"


def write_manifest(folder: Path, source: str | None = None) -> None:
    """`source` is a fingerprint of the model."""
    manifest = {"format": _FORMAT, "files": sorted(_entries(folder)), **({"source": source} if source else {})}
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")


def _manifest(folder: Path) -> object:
    path = folder / MANIFEST
    if path.is_file() and path.stat().st_size <= _MANIFEST_BYTES:
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(path.read_bytes())
    return None


def is_export_of(folder: Path, source: str) -> bool:
    manifest = _manifest(folder)
    return isinstance(manifest, dict) and manifest.get("source") == source


def _listed(folder: Path) -> set[str]:
    """What the manifest covers: itself, its files and their folders. Nothing, if it is not one of ours."""
    match _manifest(folder):
        case {"format": version, "files": list(files)} if version == _FORMAT:
            names = [name for name in files if isinstance(name, str)]
            return {MANIFEST, *names, *(f"{parent}/" for name in names for parent in PurePosixPath(name).parents)}
    return set()


def check_replaceable(folder: Path, inputs: Iterable[StrPath]) -> None:
    try:
        folder.stat()
    except FileNotFoundError:
        return
    if not folder.is_dir():
        raise InputError(f"'{folder}' is a file; give the path of the folder to write")
    listed = _listed(folder)
    if foreign := [f"'{name}'" for name in _entries(folder) if name not in listed]:
        shown = ", ".join(foreign[:3]) + (f" and {len(foreign) - 3} more" if len(foreign) > 3 else "")
        raise InputError(f"'{folder}' holds {shown}, which no export wrote; move that away, or use another folder")
    for source in inputs:
        real = Path(os.path.realpath(source))
        if is_among(folder, [real, *real.parents]):
            raise InputError(f"replacing '{folder}' would delete the input '{source}'; use another folder")
    if os.path.ismount(folder.resolve()) or is_among(folder, [os.curdir]):
        raise InputError(f"'{folder}' is the working folder or a mount point; give a new folder inside it")


def _exchange(first: Path, second: Path) -> bool:
    """Swaps two folders in one step, if the system and the file system can. Python has no call for it."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    if rename is None:
        return False
    return bool(rename(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE) == 0)


def swap_in(staged: Path, folder: Path) -> None:
    """Moves `staged` to `folder`. What was there ends up in the hidden folder, and goes with that."""
    if not folder.exists():
        staged.rename(folder)
        return
    for new in (*staged.rglob("*"), staged):
        old = folder / new.relative_to(staged)
        if old.is_dir() == new.is_dir():
            keep_mode(old, new)
    if not _exchange(staged, folder):
        earlier = folder.rename(staged.with_name(f"{staged.name}~"))
        try:
            staged.rename(folder)
        except BaseException:
            earlier.rename(folder)
            raise
