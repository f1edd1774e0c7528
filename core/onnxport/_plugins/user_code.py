"""Runs the Python code that a user names: plugin files and model factories."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import inspect
import operator
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from onnxport._model.errors import InputError, OnnxportError

# `sys.path` and `sys.modules` belong to the whole process, so one thread at a time loads a user's code.
_loading = threading.RLock()
_neighbour_folders: dict[str, Path] = {}


@contextlib.contextmanager
def blaming(what: str, kind: type[OnnxportError] = InputError) -> Iterator[None]:
    """Turns whatever the user's code raises into one line that names the place."""
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [each for each in frames if not any(part in each.filename for part in ("-packages", "<frozen", __file__))]
        place = f" (at {own[-1].filename}:{own[-1].lineno})" if own else ""
        raise kind(f"{what}: {type(error).__name__}: {''.join(str(error).strip().splitlines()[:1])}{place}") from error


def _provides(folder: Path, package: str) -> bool:
    return (folder / f"{package}.py").is_file() or any((folder / package).glob("*.py"))


def _forget_namesakes(folder: Path) -> None:
    """Two models may each have a `net.py` beside them. The second must not get the first one's from `sys.modules`."""
    for package, home in list(_neighbour_folders.items()):
        if home != folder and _provides(folder, package):
            del _neighbour_folders[package]
            for name in list(sys.modules):
                if name.partition(".")[0] == package:
                    del sys.modules[name]


def _remember_neighbours(folder: Path, new_modules: Iterable[str]) -> None:
    for name in new_modules:
        package = name.partition(".")[0]
        file = inspect.getattr_static(sys.modules.get(name), "__file__", None)  # Does not wake a lazy module.
        if str(file).startswith((f"{folder / package}.py", f"{folder / package}{os.sep}")):
            _neighbour_folders[package] = folder


@contextlib.contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Lets the code find its neighbours, as `python FILE` would."""
    folder = folder.resolve()
    with _loading:
        _forget_namesakes(folder)
        known = set(sys.modules)
        sys.path.insert(0, str(folder))
        try:
            yield
        finally:
            with contextlib.suppress(ValueError):  # The code may have removed it.
                sys.path.remove(str(folder))
            _remember_neighbours(folder, set(sys.modules) - known)


def run_file(path: Path, kind: type[OnnxportError] = InputError) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"onnxport_user_{path.stem}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise kind(f"'{path}' does not exist, or is not a Python file; check the path")
    with _importing_from(path.parent), blaming(f"'{path}' failed to load", kind):
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    return module


def call_factory(source: str, is_model: Callable[[Any], bool] = lambda _: False) -> tuple[Any, Any, list[str]]:
    """Runs `FILE.py:NAME` or `MODULE:NAME`, which returns a model or a pair of model and example inputs.

    Gives the model, the inputs or None, and the files for `Capture.files`. What `is_model` already is not called.
    """
    home, _, name = source.rpartition(":")
    if not home:
        raise InputError(f"'{source}' names no factory; write FILE.py:FUNCTION or MODULE:FUNCTION")
    is_file = home.endswith(".py")
    with _importing_from(Path(home).parent if is_file else Path.cwd()):
        with contextlib.nullcontext() if is_file else blaming(f"'{home}' failed to load"):
            module = run_file(Path(home)) if is_file else importlib.import_module(home)
        try:
            made = operator.attrgetter(name)(module)
        except AttributeError:
            raise InputError(f"'{home}' has no '{name}'; name a function that returns the model") from None
        if not is_model(made):
            with blaming(f"{name}() failed"):
                made = made()
    model, inputs = made if isinstance(made, tuple) and len(made) == 2 else (made, None)
    return model, inputs, [home] * is_file
