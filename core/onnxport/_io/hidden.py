"""Hidden folders beside an output. Each holds a file lock while its writer lives, so a dead writer's can be told apart.

A process id would not do: it means nothing in another container or on another machine.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import secrets
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from onnxport._model.errors import InputError

if TYPE_CHECKING:
    from filelock import BaseFileLock

_PREFIX = ".onnxport-"
_TURN_PREFIX = f"{_PREFIX}turn-"
_LOCK, _CONTENT = "onnxport.lock", "content"
_PATIENCE_SECONDS = 600
# Some file systems grant a lock to a process that holds it already, so we never test our own.
_own_names: set[str] = set()


def _try_lock(folder: Path) -> BaseFileLock | None:
    import filelock  # The command line's help does without it.

    lock = filelock.FileLock(folder / _LOCK, mode=0o666, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except (filelock.Timeout, FileNotFoundError, FileExistsError):  # The last two: it is just being removed.
        return None
    return lock


def _remove(folder: Path, lock: BaseFileLock) -> None:
    """The lock file goes last, so that what a kill leaves of the folder is still known as ours."""
    try:
        shutil.rmtree(folder / _CONTENT, ignore_errors=True)
        if not os.path.lexists(folder / _CONTENT):
            with contextlib.suppress(OSError):
                (folder / _LOCK).unlink()
    finally:
        lock.release()
    with contextlib.suppress(OSError):
        folder.rmdir()


def _remove_if_dead(folder: Path) -> bool:
    """Whether nobody is at work in `folder`. One without our lock file goes only if it is empty."""
    try:
        if not (folder / _LOCK).exists():
            with contextlib.suppress(OSError):
                folder.rmdir()
        elif lock := _try_lock(folder):
            _remove(folder, lock)
        else:
            return False
    except OSError:
        return False  # Another user's, which we may not look into.
    return True


def remove_dead_folders(parent: Path) -> list[Path]:
    """Removes what killed writers left in `parent`, and gives the hidden folders that are in use."""
    folders = [folder for folder in parent.glob(f"{_PREFIX}*") if not folder.is_symlink()]
    return [folder for folder in folders if folder.name in _own_names or not _remove_if_dead(folder)]


@contextlib.contextmanager
def _held_folder(parent: Path, prefix: str) -> Iterator[Path]:
    while True:
        folder = parent / f"{prefix}{secrets.token_hex(8)}"
        folder.mkdir()
        try:
            lock = _try_lock(folder)
        except OSError:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        if lock:
            break
        shutil.rmtree(folder, ignore_errors=True)  # Before it had its lock, another writer took it for dead.
    try:
        _own_names.add(folder.name)
        with contextlib.suppress(OSError):  # Other users must reach the lock, where the file system has modes.
            folder.chmod(folder.stat().st_mode | 0o055)
        yield folder
    finally:
        _own_names.discard(folder.name)
        _remove(folder, lock)


@contextlib.contextmanager
def hidden_folder(parent: Path) -> Iterator[Path]:
    """An empty, private folder inside `parent`, which lasts as long as the block."""
    remove_dead_folders(parent)
    with _held_folder(parent, _PREFIX) as folder:
        # On Windows, files would inherit a private folder's access list, and keep it when they are moved out.
        (folder / _CONTENT).mkdir(mode=0o777 if sys.platform == "win32" else 0o700)
        yield folder / _CONTENT


@contextlib.contextmanager
def taking_turns(parent: Path) -> Iterator[None]:
    """Lets one thread or process at a time publish in `parent`.

    Each announces itself with a hidden folder, and steps back if it then sees another's. One lock file for all could
    not be deleted safely, and would stay beside the output.
    """
    deadline = time.monotonic() + _PATIENCE_SECONDS
    for attempt in itertools.count(1):
        with _held_folder(parent, _TURN_PREFIX) as own:
            live = remove_dead_folders(parent)
            rivals = [folder for folder in live if folder.name.startswith(_TURN_PREFIX) and folder != own]
            if not rivals:
                yield
                return
        if time.monotonic() > deadline:
            raise InputError(
                f"another export keeps '{parent}' locked; "
                f"stop that export, or delete '{rivals[0]}' if no export is running"
            )
        time.sleep(secrets.randbelow(min(10 * attempt, 500)) / 1000)
