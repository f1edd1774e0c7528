"""What all threads share: torch's tracer, flags and random generator, and the models themselves."""

from __future__ import annotations

import contextlib
import logging
import sys
import threading
import warnings
from collections.abc import Iterator
from typing import Any

LOCK = threading.RLock()
"""Held while a model is captured or run."""

_thread = threading.local()


def _is_quiet() -> bool:
    return getattr(_thread, "is_quiet", False)


class _Stderr:
    """Drops what a quiet thread writes. A handler that keeps hold of it goes on working."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def write(self, text: str) -> Any:
        return len(text) if _is_quiet() else self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class _QuietThreads:
    """In a warning filter, in place of the pattern for the message."""

    def match(self, _: str) -> bool:
        return _is_quiet()


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Takes the lock, and holds back what this thread logs and prints, which for one failure can be the whole graph."""
    with LOCK, contextlib.ExitStack() as stack:
        if not _is_quiet():
            make_record = logging.getLogRecordFactory()

            def make_unheard(*args: Any, **kwargs: Any) -> logging.LogRecord:
                record = make_record(*args, **kwargs)
                if _is_quiet():
                    record.levelno = logging.NOTSET - 1
                return record

            filters: Any = warnings.filters
            filters.insert(0, ignoring := ("ignore", _QuietThreads(), Warning, None, 0))
            stack.callback(lambda: ignoring in filters and filters.remove(ignoring))
            logging.setLogRecordFactory(make_unheard)
            stack.callback(logging.setLogRecordFactory, make_record)
            stack.enter_context(contextlib.redirect_stderr(_Stderr(sys.stderr)))
            _thread.is_quiet = True
            stack.callback(setattr, _thread, "is_quiet", False)
        yield
