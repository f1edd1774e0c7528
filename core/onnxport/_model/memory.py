"""Keeps Python's garbage collector out of the way."""

import contextlib
import gc
import threading
from collections.abc import Iterator

_lock = threading.RLock()
_pauses = 0
_was_enabled = False


@contextlib.contextmanager
def paused_garbage_collection() -> Iterator[None]:
    """A graph is many small objects that all stay alive. Searching them again and again finds nothing.

    All threads share one collector, so the last pause to end restores what the first one found.
    """
    global _pauses, _was_enabled
    with _lock:
        if not _pauses:
            _was_enabled = gc.isenabled()
            gc.disable()
        _pauses += 1
    try:
        yield
    finally:
        with _lock:
            _pauses -= 1
            if not _pauses and _was_enabled:
                gc.enable()
