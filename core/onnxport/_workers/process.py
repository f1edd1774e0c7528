"""The caller's side of a worker process: starting it, talking to it, and explaining its death."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any

import numpy as np

from onnxport._model.arrays import Array
from onnxport._model.errors import RejectedInputError, UnsupportedError
from onnxport._report.errors import NotVerifiedError

_LOG_TAIL_BYTES = 16_384
# The status after SIGKILL, which Windows has no name for.
_KILLED = -9


class Worker:
    """A library in a process of its own, which is started again after a crash.

    The process first writes a greeting. That and each later message is one line of JSON, and arrays may follow it.
    """

    _greeting: dict[str, Any] | None

    def __init__(
        self, title: str, command: Sequence[str], environment: Mapping[str, str], time_limit: float, time_variable: str
    ) -> None:
        """`time_variable` is the environment variable with which the user can raise `time_limit`."""
        self._title, self._command, self._environment = title, command, environment
        self._time_limit, self._time_variable = time_limit, time_variable
        self._start()

    @contextmanager
    def conversation(self) -> Iterator[Mapping[str, Any]]:
        """Has a ready process for the length of the block, and gives its greeting.

        `RejectedInputError` and `UnsupportedError` are answers. Any other error cuts a message short, and ends it.
        """
        if not self._stop.alive:
            self._start()
        process, expired = self._process, threading.Event()

        def expire() -> None:
            expired.set()
            process.kill()

        timer = threading.Timer(min(self._time_limit, threading.TIMEOUT_MAX), expire)
        timer.daemon = True
        timer.start()
        try:
            if self._greeting is None:
                self._greeting = self.receive()
                self.started(self._greeting)
            yield self._greeting
        except (RejectedInputError, UnsupportedError):
            raise
        except (EOFError, BrokenPipeError):
            try:
                raise self._explain_death(expired.is_set()) from None
            finally:
                self._stop()
        except BaseException:
            self._stop()
            raise
        finally:
            timer.cancel()

    def started(self, greeting: Mapping[str, Any]) -> None:
        """For subclasses: a new process has answered, and holds nothing yet."""

    def crashed(self, cause: str, log: str) -> Exception:
        """The error for a process that died by itself. `log` is the end of what it printed."""
        # Routine notices start with a time in brackets.
        last_words = "".join(f": {line}" for line in log.strip().splitlines()[-1:] if not line.startswith("["))
        return NotVerifiedError(f"{self._title} crashed ({cause}){last_words}")

    def send(self, message: Mapping[str, Any] | Array) -> None:
        """Writes a line of JSON, or the bytes of a contiguous array."""
        with _as_broken_pipe():
            self._requests.write(
                json.dumps(message).encode() + b"\n" if isinstance(message, Mapping) else _bytes(message)
            )

    def receive(self) -> dict[str, Any]:
        with _as_broken_pipe():
            self._requests.flush()
        line = self._replies.readline()
        if not line.endswith(b"\n"):
            raise EOFError
        message: dict[str, Any] = json.loads(line)
        return message

    def receive_array(self, shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
        array = np.empty(shape, dtype)
        if self._replies.readinto(_bytes(array)) != array.nbytes:  # type: ignore[attr-defined]
            raise EOFError
        return array

    @property
    def is_running(self) -> bool:
        return self._stop.alive

    def close(self) -> None:
        """Ends the process, and so frees its memory. The next conversation starts another."""
        self._stop()

    def _start(self) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - lives as long as the process
        self._process = subprocess.Popen(
            self._command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            pipesize=2**20,
            env={**os.environ, **self._environment},
            start_new_session=True,  # Ctrl-C is for the caller, which then ends the worker.
        )
        assert self._process.stdin is not None and self._process.stdout is not None
        self._requests, self._replies = self._process.stdin, self._process.stdout
        self._stop = weakref.finalize(self, _end, self._process, self._requests, self._replies, self._log)
        self._greeting = None

    def _explain_death(self, timed_out: bool) -> Exception:
        status = self._process.wait()
        if timed_out:
            return NotVerifiedError(
                f"{self._title} gave no answer within {self._time_limit:g} s and was stopped. "
                f"If the model needs longer, set {self._time_variable} to a number of seconds."
            )
        if status == _KILLED:
            return NotVerifiedError(
                f"{self._title}'s process was killed, most likely for lack of memory. Try smaller inputs."
            )
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return self.crashed(str(cause), self._log.read().decode(errors="replace"))


@contextmanager
def _as_broken_pipe() -> Iterator[None]:
    """Windows reports a pipe whose reader has died as an invalid argument."""
    try:
        yield
    except OSError as error:
        raise BrokenPipeError from error


def _end(process: subprocess.Popen[bytes], *streams: IO[bytes]) -> None:
    process.kill()
    process.wait()
    for stream in streams:
        with suppress(OSError):
            stream.close()


def _bytes(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data
