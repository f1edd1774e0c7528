"""Runs a batch on local processes or a Dask cluster."""

from __future__ import annotations

import concurrent.futures
import contextlib
import logging
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import filelock

from onnxport._commands.batch.journal import Journal
from onnxport._commands.batch.outcome import Outcome, to_json, to_junit
from onnxport._commands.batch.plan import Task
from onnxport._commands.batch.runner import run_task, stop_workers
from onnxport._io.files import replacing, writing
from onnxport._io.hidden import remove_dead_folders
from onnxport._model.errors import INTERNAL_ERROR, InputError

logger = logging.getLogger("onnxport")
_CONNECT_SECONDS = 15


@contextlib.contextmanager
def _executor(jobs: int, scheduler: str | None) -> Iterator[concurrent.futures.Executor]:
    if scheduler is None:
        pool = concurrent.futures.ThreadPoolExecutor(jobs)
        try:
            yield pool
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            stop_workers()
        return
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs Dask; get it with: pip install 'onnxport[dask]'") from None
    try:
        client = Client(scheduler, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at '{scheduler}': {error}") from None
    with client:
        yield client.get_executor(pure=False)


def run_batch(
    tasks: Sequence[Task], out: Path, *, jobs: int | None, timeout: float, scheduler: str | None, force: bool
) -> list[Outcome]:
    """Also writes `batch.json` and `batch.xml` to `out`."""
    state = out / ".onnxport"
    with writing(out):
        state.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(state / "lock").acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"another batch is writing to '{out}'; wait for it, or use another folder") from None
    journal, cores, started_ns = Journal(state), os.cpu_count() or 1, time.time_ns()
    jobs = jobs or cores
    with lock:
        outcomes = {task.name: known for task in tasks if not force and (known := journal.recall(task))}
        pending = [task for task in tasks if task.name not in outcomes]
        with _executor(jobs, scheduler) as executor:
            for task in pending:
                journal.forget(task)
            threads = None if scheduler else max(cores // jobs, 1)
            futures = {executor.submit(run_task, task, timeout, threads): task for task in pending}
            logger.info("%d of %d models done", len(outcomes), len(tasks))
            for future in concurrent.futures.as_completed(futures):
                task = futures[future]
                try:
                    outcome = future.result()
                except Exception as error:
                    outcome = Outcome(task.name, "crashed", INTERNAL_ERROR, f"the cluster lost it: {error!r}")
                outcomes[task.name] = outcome
                journal.remember(task, outcome, started_ns)
                failed = sum(each.exit_code > 0 for each in outcomes.values())
                logger.info("%d of %d models done, %d failed; last: %s", len(outcomes), len(tasks), failed, task.name)
        # What killed processes, of this run or an earlier one, were writing.
        for folder in {Path(task.output).parent for task in tasks}:
            remove_dead_folders(folder)
        ordered = [outcomes[task.name] for task in tasks]
        for name, text in (("batch.json", to_json(ordered)), ("batch.xml", to_junit(ordered))):
            with replacing(out / name) as staged:
                staged.write_text(text, encoding="utf-8")
    return ordered
