"""Runs a task in this thread's worker process, locally or on a Dask worker alike."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
import weakref

from onnxport._commands.batch.outcome import Outcome
from onnxport._commands.batch.plan import Task
from onnxport._model.errors import INTERNAL_ERROR

_thread = threading.local()
_workers: weakref.WeakSet[_Worker] = weakref.WeakSet()


class _Worker:
    """It serves many small models, since starting one costs more than exporting them."""

    def __init__(self, threads: int | None) -> None:
        self.log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "onnxport._commands.batch.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            env={**({"OMP_NUM_THREADS": str(threads)} if threads else {}), **os.environ},
            text=True,
            start_new_session=True,
        )
        self.stop = weakref.finalize(self, _stop, self.process)
        _workers.add(self)

    def ask(self, task: Task) -> str:
        assert self.process.stdin and self.process.stdout
        with contextlib.suppress(OSError, ValueError):
            print(json.dumps(dataclasses.asdict(task), default=str), file=self.process.stdin, flush=True)
            return str(self.process.stdout.readline())
        return ""


def _stop(process: subprocess.Popen[str]) -> None:
    process.kill()
    process.wait()


def stop_workers() -> None:
    for worker in list(_workers):
        worker.stop()


def run_task(task: Task, timeout: float, threads: int | None = None) -> Outcome:
    worker: _Worker = vars(_thread).pop("worker", None) or _Worker(threads)
    started, timer = time.monotonic(), threading.Timer(timeout, worker.stop)
    timer.start()
    answer = worker.ask(task)
    timer.cancel()
    seconds = time.monotonic() - started
    if answer.endswith("\n"):
        outcome = dataclasses.replace(Outcome(**json.loads(answer)), seconds=seconds)
        # A user's code may leave modules and settings behind, which the next model must not meet.
        ran_code = "plugins" in task.options or not os.path.exists(os.path.join(task.folder, task.source))  # noqa: PTH110, PTH118
        if not ran_code and outcome.status != "crashed" and worker.process.poll() is None:
            _thread.worker = worker
        return outcome
    if seconds >= timeout:
        return Outcome(task.name, "timed out", INTERNAL_ERROR, f"it took over {timeout:g} s; raise --timeout", seconds)
    code = worker.process.wait()
    worker.log.seek(0)
    last_words = "".join(worker.log.read().strip().splitlines()[-1:])
    how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
    return Outcome(task.name, "crashed", INTERNAL_ERROR, f"its process {how}. {last_words}".strip(), seconds)
