"""The process that exports: a task comes as a line of JSON, and its outcome goes back as one."""

from __future__ import annotations

import dataclasses
import json
import os
import queue
import threading
from collections.abc import Sequence
from pathlib import Path

from onnxport._commands.batch.outcome import Outcome
from onnxport._commands.batch.plan import Task
from onnxport._io.files import StrPath
from onnxport._model.errors import INTERNAL_ERROR, InputError, OnnxportError
from onnxport._model.lazy import import_onnx_ir_without_sympy
from onnxport._report.report import Report

_STATUSES = {1: "mismatch", 2: "bad input", 3: "unsupported", 4: "not verified"}


def _written(task: Task) -> tuple[Report, Sequence[StrPath]]:
    """The report, and the files that the model was read from."""
    # Only after `main` has imported onnx_ir in its own way.
    from onnxport._commands.bundle.libraries import export_and_list
    from onnxport._commands.export import export

    if task.library is not None:
        return export_and_list(task.library, task.source, task.output, **task.options)
    program = export(task.source, path=task.output, **task.options)
    return program.report, program._source_files


def _export(task: Task) -> Outcome:
    try:
        os.chdir(task.folder)
        Path(task.output).parent.mkdir(parents=True, exist_ok=True)
        done, read = _written(task)
    except OnnxportError as error:
        report = getattr(error, "report", None)
        layer = report and report.diagnosis and report.diagnosis.layer
        message = (f"layer '{layer}': " if layer else "") + (report.reason if report else str(error))
        return Outcome(
            task.name,
            _STATUSES[error.exit_code],
            error.exit_code,
            message,
            report=report and json.loads(report.to_json()),
        )
    except OSError as error:
        return Outcome(task.name, _STATUSES[InputError.exit_code], InputError.exit_code, str(error))
    except Exception as error:
        return Outcome(task.name, "crashed", INTERNAL_ERROR, repr(error))
    files = [str(Path(file).absolute()) for file in read]
    weak = "; ".join(f"weak: '{name}' {reason}" for name, reason in done.weak_outputs.items())
    status = "verified" if done.verified else "exported"
    return Outcome(task.name, status, 0, weak, files=files, report=json.loads(done.to_json()))


def main() -> None:
    import_onnx_ir_without_sympy()
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What a model prints is no answer.
    # On Windows, loading a library hangs while a thread reads the standard input itself.
    tasks = os.fdopen(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    lines: queue.SimpleQueue[str] = queue.SimpleQueue()

    def listen() -> None:
        for line in tasks:
            lines.put(line)
        os._exit(0)  # The batch is over, or was killed.

    threading.Thread(target=listen, daemon=True).start()
    while True:
        print(json.dumps(dataclasses.asdict(_export(Task(**json.loads(lines.get()))))), file=answers, flush=True)


if __name__ == "__main__":
    main()
