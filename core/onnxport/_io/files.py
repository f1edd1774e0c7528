"""Writes outputs so that they appear whole or not at all."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from onnxport._model.errors import InputError

StrPath = str | os.PathLike[str]
STAGING_PREFIX = ".onnxport-"


def check_target(path: Path, inputs: Iterable[StrPath] = ()) -> None:
    with writing(path), contextlib.suppress(FileNotFoundError, NotADirectoryError):
        path.stat()  # Fails on a name that is too long, a loop of links, or a folder that may not be entered.
    if path.is_dir():
        raise InputError(f"'{path}' is a folder; give the path of the file to write")
    if not path.parent.is_dir():
        raise InputError(f"cannot write '{path}': the folder '{path.parent}' does not exist; create it first")
    if path.exists() and not path.is_file():
        raise InputError(f"'{path}' is not a regular file; give the path of the file to write")
    if path.exists() and any(Path(source).exists() and path.samefile(source) for source in inputs):
        raise InputError(f"'{path}' is one of the inputs; write to another path")


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write '{path}': {error.strerror or error}; free space or use another path") from None


@contextlib.contextmanager
def staging(path: Path) -> Iterator[Path]:
    """A path of the same name in a hidden folder beside `path`, from where a rename is atomic."""
    check_target(path)
    with writing(path):
        folder = tempfile.TemporaryDirectory(prefix=STAGING_PREFIX, dir=path.resolve().parent)
    with folder:
        yield Path(folder.name, path.name)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write, which takes the place of `path` if the block ends well."""
    with staging(path) as staged, writing(path):
        yield staged
        staged.replace(path.resolve())
