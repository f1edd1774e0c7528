"""Writes outputs so that they appear whole or not at all."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from onnxport._io.hidden import hidden_folder
from onnxport._model.errors import InputError

StrPath = str | os.PathLike[str]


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
        raise InputError(f"cannot write '{path}': {error.strerror or error}; free space or use another path") from None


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
        staged.replace(path.resolve())
