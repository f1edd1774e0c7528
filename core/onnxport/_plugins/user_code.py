"""Runs the Python code that a user names: plugin files and model factories."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import operator
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from onnxport._model.errors import InputError, OnnxportError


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


@contextlib.contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Lets the code find its neighbours, as `python FILE` would."""
    sys.path.insert(0, entry := str(folder.resolve()))
    try:
        yield
    finally:
        sys.path.remove(entry)


def run_file(path: Path, kind: type[OnnxportError] = InputError) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"onnxport_user_{path.stem}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise kind(f"'{path}' does not exist, or is not a Python file; check the path")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    with _importing_from(path.parent), blaming(f"'{path}' failed to load", kind):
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
