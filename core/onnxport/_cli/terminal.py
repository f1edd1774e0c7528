"""Progress, results and errors on the terminal."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import signal
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

import typer
from rich.console import Console
from rich.text import Text

from onnxport._errors import InputError, OnnxportError, UnsupportedError
from onnxport._summary import printable, summary

if TYPE_CHECKING:
    from rich.status import Status

    from onnxport._report import Report

INTERRUPTED, INTERNAL_ERROR = 130, 70


def console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, soft_wrap=True, highlight=False, markup=False, emoji=False)


class _Messages(logging.Handler):
    """Shows warnings as lines, and steps in a spinner."""

    def __init__(self, errors: Console, status: Status | None) -> None:
        super().__init__()
        self._errors, self._status = errors, status

    def emit(self, record: logging.LogRecord) -> None:
        message = Text(printable(record.getMessage()))
        if record.levelno >= logging.WARNING:
            self._errors.print(message, style="yellow")
        elif self._status:
            self._status.update(message)


@contextlib.contextmanager
def _progress() -> Iterator[None]:
    errors, logger = console(stderr=True), logging.getLogger("onnxport")
    with errors.status("Starting") if errors.is_terminal else contextlib.nullcontext() as status:
        handler, level = _Messages(errors, status), logger.level
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
        try:
            # Whatever a user's model prints must not get into the results.
            with contextlib.redirect_stdout(sys.stderr):
                yield
        finally:
            logger.removeHandler(handler)
            logger.setLevel(level)


def show(report: Report, *, as_json: bool) -> None:
    if as_json:
        print(report.to_json())
    else:
        console().print(summary(report))


@contextlib.contextmanager
def working(*, as_json: bool = False) -> Iterator[None]:
    """Shows progress, and ends any failure with one message and its exit code."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with _progress():
            yield
    except KeyboardInterrupt:
        _fail("interrupted; nothing was written", INTERRUPTED, as_json)
    except OnnxportError as error:
        if report := getattr(error, "report", None):
            show(report, as_json=as_json)
            if report.status == "not verified" and not as_json:
                console(stderr=True).print("Use --expected with a recording, or --no-verify to export unchecked.")
            raise typer.Exit(error.exit_code) from None
        ops = [vars(op) for op in error.ops] if isinstance(error, UnsupportedError) else []
        _fail(str(error), error.exit_code, as_json, ops)
    except MemoryError:
        _fail("out of memory; check the input shapes, or use a larger machine", InputError.exit_code, as_json)
    except OSError as error:
        _fail(
            f"{error.strerror or error}" + (f": '{error.filename}'" if error.filename else ""),
            InputError.exit_code,
            as_json,
        )
    except Exception as error:
        _fail(f"a bug in onnxport: {error!r}; set ONNXPORT_DEBUG=1 for the traceback", INTERNAL_ERROR, as_json)
    finally:
        signal.signal(signal.SIGTERM, previous)


def _fail(message: str, code: int, as_json: bool, unsupported: object = ()) -> None:
    from onnxport._report import FORMAT_VERSION

    if os.environ.get("ONNXPORT_DEBUG"):
        console(stderr=True).print_exception()
    if as_json:
        failure = {"format": FORMAT_VERSION, "status": "error", "exit_code": code, "reason": message}
        print(json.dumps(failure | {"unsupported": unsupported}, indent=2))
    console(stderr=True).print(Text.assemble(("error: ", "bold red"), printable(message)))
    raise typer.Exit(code) from None
