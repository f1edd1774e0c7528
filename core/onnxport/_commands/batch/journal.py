"""Remembers finished models, so that a rerun skips those that have not changed."""

from __future__ import annotations

import contextlib
import dataclasses
import glob
import hashlib
import json
import re
from collections.abc import Iterable
from pathlib import Path

from onnxport._commands.batch.outcome import Outcome
from onnxport._commands.batch.plan import Task
from onnxport._io.files import replacing
from onnxport._model.version import VERSION

FORMAT_VERSION = 1


def _texts(value: object) -> Iterable[str]:
    return [each for item in value for each in _texts(item)] if isinstance(value, list) else [str(value)]


def _sources(task: Task, files: Iterable[str]) -> set[Path]:
    """The paths that the outcome depends on. Not all of them exist."""
    read = {Path(file) for file in files}
    # A sibling of the same name, such as a later epoch, may change which files are meant.
    stems = {(path.parent, re.split(r"[-.][^-]*$", path.name)[0]) for path in read}
    siblings = {
        path
        for folder, stem in stems
        for path in folder.glob(f"{glob.escape(stem)}-*")
        if path.suffix in {each.suffix for each in read}
    }
    named = {Path(task.folder, text) for value in task.options.values() for text in _texts(value)}
    return {*read, *siblings, *named}


def _stamps(paths: Iterable[Path]) -> dict[str, tuple[int, int, int]]:
    stamps = {}
    for path in sorted(paths):
        with contextlib.suppress(OSError, ValueError):
            if path.is_file():
                stat = path.stat()
                stamps[str(path)] = stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
    return stamps


def _fingerprint(task: Task, files: Iterable[str]) -> str:
    written = Path(task.output).rglob("*") if task.library else (Path(task.output), Path(f"{task.output}.data"))
    stats = _stamps({*_sources(task, files), *written})
    asked = {name: value for name, value in dataclasses.asdict(task).items() if value is not None}
    described = json.dumps([VERSION, asked, stats], sort_keys=True, default=str)
    return hashlib.sha256(described.encode()).hexdigest()


class Journal:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _entry(self, task: Task) -> Path:
        return self._folder / f"{hashlib.sha256(task.name.encode(errors='replace')).hexdigest()[:32]}.json"

    def recall(self, task: Task) -> Outcome | None:
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            entry = json.loads(self._entry(task).read_bytes())
            outcome = Outcome(**entry["outcome"])
            if entry["format"] == FORMAT_VERSION and entry["fingerprint"] == _fingerprint(task, outcome.files):
                return dataclasses.replace(outcome, unchanged=True)
        return None

    def forget(self, task: Task) -> None:
        """Comes before each attempt, so that an old success does not outlive a later failure."""
        self._entry(task).unlink(missing_ok=True)

    def remember(self, task: Task, outcome: Outcome, started_ns: int) -> None:
        """Failures are tried again, and so is a model that has no files, or whose files changed while it ran."""
        if outcome.exit_code or not outcome.files:
            return
        stamps = _stamps(_sources(task, outcome.files))
        if stamps.keys() >= set(outcome.files) and all(changed <= started_ns for *_, changed in stamps.values()):
            entry = {"format": FORMAT_VERSION, "fingerprint": _fingerprint(task, outcome.files)}
            with replacing(self._entry(task)) as staged:
                staged.write_text(json.dumps(entry | {"outcome": dataclasses.asdict(outcome)}))
