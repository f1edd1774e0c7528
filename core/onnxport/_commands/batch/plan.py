"""The models of a batch, from a folder or a manifest."""

from __future__ import annotations

import dataclasses
import tomllib
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnxport._model.contracts import Framework, Library
from onnxport._model.errors import InputError
from onnxport._plugins.manager import Plugins

MANIFEST_VERSION = 1
_MANIFEST_KEYS = {"format", "defaults", "model"}


@dataclass(frozen=True)
class Task:
    name: str
    source: str
    folder: str
    """What relative paths in `source` and `options` start from."""
    output: str
    options: Mapping[str, Any]
    """Keywords of `onnxport.export`, or of `export_folder`."""
    library: str | None = None
    """Set if the output is a folder."""


def plan(source: Path, out: Path, options: Mapping[str, Any]) -> list[Task]:
    """`options` come from the command line, and hold for every model."""
    source, out = source.absolute(), out.absolute()
    tasks = _from_folder(source) if source.is_dir() else _from_manifest(source)
    if not tasks:
        raise InputError(
            f"'{source}' holds no models; give a folder of checkpoints, or a manifest with [[model]] tables"
        )
    # Some file systems ignore case.
    if repeated := [name for name, count in Counter(task.name.casefold() for task in tasks).items() if count > 1]:
        raise InputError(
            f"two models would be written to '{repeated[0]}.onnx'; list them in a manifest, each with a name"
        )
    libraries = Plugins().libraries()
    placed = [_placed(task, out, options, libraries) for task in tasks]
    folders = {Path(task.output): task for task in placed if task.library}
    for task in placed:
        if around := next((folders[each] for each in Path(task.output).parents if each in folders), None):
            raise InputError(
                f"'{task.name}' would be written inside the folder of '{around.name}'; "
                "list them in a manifest, each with a name"
            )
    return placed


def _placed(task: Task, out: Path, options: Mapping[str, Any], libraries: Collection[str]) -> Task:
    merged = {**task.options, **options}
    if str(merged.get("framework")) not in libraries:
        return dataclasses.replace(task, output=str(out / f"{task.name}.onnx"), options=merged)
    own = {name: value for name, value in merged.items() if name not in ("framework", "inputs")}
    return dataclasses.replace(task, output=str(out / task.name), options=own, library=merged["framework"])


def _from_folder(folder: Path) -> list[Task]:
    plugins = Plugins()
    kinds: list[Framework | Library] = [*plugins.frameworks().values(), *plugins.libraries().values()]
    tasks = [
        Task(name, str(path), str(folder), "", {"framework": framework.name})
        for framework in kinds
        for name, path in (framework.find(folder) if framework.find else ())
    ]
    return sorted(tasks, key=lambda task: task.name)


def _from_manifest(path: Path) -> list[Task]:
    try:
        manifest = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read '{path}': {error.strerror}") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"'{path}' is not TOML in UTF-8: {error}") from None
    if manifest.get("format", MANIFEST_VERSION) != MANIFEST_VERSION:
        raise InputError(f"'{path}' has format {manifest['format']!r}; this onnxport reads format {MANIFEST_VERSION}")
    if unknown := sorted(manifest.keys() - _MANIFEST_KEYS):
        raise InputError(f"'{path}' has the unknown key '{unknown[0]}'; put options under [defaults] or [[model]]")
    defaults, models = manifest.get("defaults", {}), manifest.get("model", [])
    if not isinstance(models, list) or not all(isinstance(table, dict) for table in (defaults, *models)):
        raise InputError(f"'{path}' must have one [[model]] table for each model, and at most one [defaults]")
    tasks = []
    for number, model in enumerate(models, start=1):
        options = {key.replace("-", "_"): value for key, value in (defaults | model).items()}
        source = options.pop("source", None)
        if not isinstance(source, str):
            raise InputError(f"model {number} of '{path}' has no source; add source = \"...\"")
        if reserved := sorted(options.keys() & {"model", "path"}):
            raise InputError(
                f"model {number} of '{path}' has the key '{reserved[0]}'; "
                "use 'source' for the model, and 'name' for its output"
            )
        name = str(options.pop("name", None) or Path(source.rpartition(".py:")[2]).name.replace(":", "."))
        relative = Path(name)
        if not relative.parts or relative.anchor or ".." in relative.parts or "\0" in name:
            raise InputError(
                f"model {number} of '{path}' has the name '{name}'; give one that stays in the output folder"
            )
        tasks.append(Task(relative.as_posix(), source, str(path.parent), "", options))
    return tasks
