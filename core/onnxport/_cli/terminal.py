"""Progress, results and errors on the terminal. `--help` needs neither rich nor reports, so they are imported late."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from onnxport._io.files import check_target, replacing
from onnxport._model.errors import INTERNAL_ERROR, INTERRUPTED, InputError, OnnxportError, UnsupportedError
from onnxport._model.lazy import import_onnx_ir_without_sympy
from onnxport._report.errors import MismatchError, NotVerifiedError
from onnxport._report.printable import printable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.status import Status
    from rich.text import Text

    from onnxport._report.report import Report


def console(*, stderr: bool = False) -> Console:
    from rich.console import Console

    return Console(stderr=stderr, soft_wrap=True, highlight=False, markup=False, emoji=False)


def say(result: str | Text) -> None:
    """Prints a result. A reader that has left, as `head` does, does not change the exit code."""
    if not isinstance(result, str):
        with (styling := console()).capture() as styled:
            styling.print(result, end="")
        result = styled.get()
    try:
        print(result, flush=True)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more when it exits.
        if not isinstance(error, BrokenPipeError):
            _fail(f"cannot print the result: {error.strerror}", InputError.exit_code, as_json=False)


class _Messages(logging.Handler):
    """Shows warnings as lines, and steps in a spinner."""

    def __init__(self, errors: Console, status: Status | None) -> None:
        super().__init__()
        self._errors, self._status = errors, status

    def emit(self, record: logging.LogRecord) -> None:
        message = self._errors.render_str(printable(record.getMessage()))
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


def _show(report: Report, *, as_json: bool, remedy: str | None, strict: bool, takes_recording: bool) -> None:
    from onnxport._report.summary import summary

    say(report.to_json() if as_json else summary(report))
    if report.status == "not verified" and remedy:
        ran_well = not any(probe.problems for probe in report.probes)
        if strict and ran_well and report.weak_outputs:
            remedy = "Give real inputs with --data, or leave out --strict to accept a weak check."
        elif takes_recording and report.reference is None:  # A recording replaces only the original.
            remedy = "Compare with a recording (--expected), or use --no-verify."
        console(stderr=True).print(f"Nothing was written. {remedy}")


def run_and_report(
    produce: Callable[..., Report],
    files: Sequence[Path] | None,
    *,
    as_json: bool,
    out: Path | None = None,
    strict: bool = False,
    remedy: str = "Use --no-verify to write it unchecked.",
    takes_recording: bool = False,
) -> None:
    """Runs a verifying command that may export to `out`. The report is shown, and written to `files`, in any case."""
    with working(as_json=as_json):
        for file in files or ():
            _check_report_target(file, out)
        pages = [file for file in files or () if file.suffix.lower() == ".html"]
        try:
            report, code = produce(**({"per_layer": True} if pages else {})), 0
        except (MismatchError, NotVerifiedError) as error:
            if error.report is None:
                raise
            report, code = error.report, error.exit_code
        for file in files or ():
            with replacing(file) as staged:
                staged.write_text(report.to_html() if file in pages else report.to_json(), encoding="utf-8")
    _show(
        report, as_json=as_json, remedy=None if out is None else remedy, strict=strict, takes_recording=takes_recording
    )
    raise typer.Exit(code)


def _check_report_target(file: Path, out: Path | None) -> None:
    if file.suffix.lower() not in (".html", ".json"):
        raise InputError(f"the report '{file}' must end in .html or .json")
    check_target(file)
    if out is not None and file.resolve() == out.resolve():
        raise InputError(f"'{file}' is given for both the model and the report; write them to different paths")
    if file.suffix.lower() == ".html" or not file.exists() or not file.stat().st_size:
        return
    from onnxport._report.report import Report

    # Models and configurations are JSON too.
    try:
        Report.from_json(file.read_bytes())
    except InputError:
        raise InputError(f"'{file}' exists and is not a report; write to another path") from None


@contextlib.contextmanager
def working(
    *, as_json: bool = False, interrupted: str = "interrupted; nothing was written", on_models: bool = True
) -> Iterator[None]:
    """Shows progress, and ends any failure with one message and its exit code."""
    previous = {each: signal.signal(each, signal.default_int_handler) for each in (signal.SIGINT, signal.SIGTERM)}
    try:
        if on_models:
            import_onnx_ir_without_sympy()  # Before the progress display starts its thread.
        with _progress():
            yield
    except KeyboardInterrupt:
        _fail(interrupted, INTERRUPTED, as_json)
    except OnnxportError as error:
        ops = [vars(op) for op in error.ops] if isinstance(error, UnsupportedError) else []
        _fail(str(error), error.exit_code, as_json, ops)
    except MemoryError:
        _fail("out of memory; check the input shapes, or use a larger machine", InputError.exit_code, as_json)
    except OSError as error:
        where = f": '{error.filename}'" if error.filename else ""
        _fail(f"{error.strerror or error}{where}", InputError.exit_code, as_json)
    except Exception as error:
        _fail(f"a bug in onnxport: {error!r}; set ONNXPORT_DEBUG=1 for the traceback", INTERNAL_ERROR, as_json)
    finally:
        for each, handler in previous.items():
            signal.signal(each, handler)


def _fail(message: str, code: int, as_json: bool, unsupported: object = ()) -> None:
    from rich.text import Text

    from onnxport._report.report import FORMAT_VERSION

    if os.environ.get("ONNXPORT_DEBUG"):
        console(stderr=True).print_exception()
    if as_json:
        failure = {"format": FORMAT_VERSION, "status": "error", "exit_code": code, "reason": message}
        say(json.dumps(failure | {"unsupported": unsupported}, indent=2))
    console(stderr=True).print(Text.assemble(("error: ", "bold red"), printable(message)))
    raise typer.Exit(code) from None
