"""Writes outputs so that they appear whole or not at all."""

from __future__ import annotations

import contextlib
import gc
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from onnxport._io.hidden import hidden_folder
from onnxport._model.errors import InputError

StrPath = str | os.PathLike[str]
# Windows' codes for denied access, a sharing violation and a mapped file.
_IN_USE = (5, 32, 1224)
_PAUSES = (0, 0.1, 0.5, 2)


def is_among(path: Path, others: Iterable[StrPath]) -> bool:
    return path.exists() and any(Path(other).exists() and path.samefile(other) for other in others)


def check_target(path: Path, inputs: Iterable[StrPath] = ()) -> None:
    with writing(path), contextlib.suppress(FileNotFoundError, NotADirectoryError):
        path.stat()  # Fails on a name that is too long, a loop of links, or a folder that may not be entered.
    if path.is_dir():
        raise InputError(f"'{path}' is a folder; give the path of the file to write")
    if not path.parent.is_dir():
        raise InputError(f"cannot write '{path}': the folder '{path.parent}' does not exist; create it first")
    if path.exists() and not path.is_file():
        raise InputError(f"'{path}' is not a regular file; give the path of the file to write")
    if is_among(path, inputs):
        raise InputError(f"'{path}' is one of the inputs; write to another path")


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        remedy = "close the programs that use it" if _is_in_use(error) else "free space"
        raise InputError(f"cannot write '{path}': {error.strerror or error}; {remedy} or use another path") from None


def _is_in_use(error: OSError) -> bool:
    return getattr(error, "winerror", None) in _IN_USE


def move(old: Path, new: Path) -> None:
    """Windows renames nothing that is open, be it in a virus scanner or in a session that is garbage by now."""
    for pause in _PAUSES:
        try:
            old.replace(new)
            return
        except OSError as error:
            if not _is_in_use(error):
                raise
        gc.collect()
        time.sleep(pause)
    old.replace(new)


@contextlib.contextmanager
def beside(path: Path) -> Iterator[Path]:
    """A path of the same name in a hidden folder beside `path`, from where a rename is atomic."""
    with contextlib.ExitStack() as stack:
        with writing(path):
            folder = stack.enter_context(hidden_folder(path.resolve().parent))
        yield folder / path.name


@contextlib.contextmanager
def staging(path: Path) -> Iterator[Path]:
    """As `beside`, for a path where a file may be written."""
    check_target(path)
    with beside(path) as staged:
        yield staged


def keep_mode(old: Path, new: Path) -> None:
    """Does nothing if there is no `old`, or if the file system has no modes to set."""
    with contextlib.suppress(OSError):
        shutil.copymode(old, new)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write, which takes the place of `path` if the block ends well."""
    with staging(path) as staged, writing(path):
        yield staged
        keep_mode(path, staged)
        move(staged, path.resolve())
