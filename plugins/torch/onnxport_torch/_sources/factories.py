"""Models that the user's own code builds, and their weights."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import operator
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from onnxport import InputError
from onnxport_torch._capture.tracing import first_line, users_line

FACTORY = re.compile(r"(?P<module>.+\.py|[^\W\d][\w.]*):(?P<name>[^\W\d][\w.]*)")
_CHECKPOINT_KEYS = ("state_dict", "model_state_dict", "model")
_WRAPPER_PREFIXES = ("module.", "_orig_mod.", "model.")


def build(text: str) -> tuple[Any, Any, list[str]]:
    """The model, its example inputs if the factory returns a pair, and the file that it came from."""
    home, name = text.rsplit(":", 1)
    is_file = home.endswith(".py")
    if is_file and not Path(home).is_file():
        raise InputError(f"'{home}' does not exist; check the path")
    with _importing_from(Path(home).parent if is_file else Path.cwd()):
        with _blaming(f"'{home}' failed to load"):
            module = _run_file(Path(home)) if is_file else importlib.import_module(home)
        try:
            made = operator.attrgetter(name)(module)
        except AttributeError:
            raise InputError(f"'{home}' has no '{name}'; name a function that returns the model") from None
        if not isinstance(made, torch.nn.Module):
            with _blaming(f"{name}() failed"):
                made = made()
    model, inputs = made if isinstance(made, tuple) and len(made) == 2 else (made, None)
    return model, inputs, [home] * is_file


@contextlib.contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Finds the code's neighbours as `python FILE` would, and keeps what it prints out of a report on stdout."""
    sys.path.insert(0, entry := str(folder.resolve()))
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.path.remove(entry)


@contextlib.contextmanager
def _blaming(what: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        raise InputError(f"{what}: {first_line(error)}{users_line(error)}") from error


def _run_file(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"onnxport_model_{path.stem}", path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _read_weights(path: Path) -> Any:
    if not path.is_file():
        raise InputError(f"the weights '{path}' do not exist; check the path")
    try:
        if path.suffix == ".safetensors":
            from safetensors.torch import load_file

            return load_file(path)
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise InputError(
            f"'{path}' is damaged, or holds more than tensors ({type(error).__name__}); "
            "save the weights with torch.save(model.state_dict(), FILE) or as safetensors"
        ) from error


def load_weights(model: Any, path: Path) -> None:
    if not isinstance(model, torch.nn.Module):
        raise InputError("--weights needs a factory that returns an nn.Module")
    state, own = _read_weights(path), model.state_dict()
    if isinstance(state, Mapping):
        state = next((state[key] for key in _CHECKPOINT_KEYS if isinstance(state.get(key), Mapping)), state)
    if not isinstance(state, Mapping):
        raise InputError(f"'{path}' holds a {type(state).__name__}, not a state dict")
    for prefix in _WRAPPER_PREFIXES:
        if not state.keys() & own.keys() and all(str(key).startswith(prefix) for key in state):
            state = {key.removeprefix(prefix): tensor for key, tensor in state.items()}
    # safetensors stores tied weights under only one of their names.
    loaded = {own[key].data_ptr() for key in state if torch.is_tensor(own.get(key))}
    try:
        missing, unexpected = model.load_state_dict(state, strict=False)
    except RuntimeError as error:
        raise InputError(f"'{path}' does not fit the model: {str(error).splitlines()[1].strip()}") from None
    missing = [key for key in missing if not torch.is_tensor(own[key]) or own[key].data_ptr() not in loaded]
    for keys, problem in ((missing, "lacks"), (unexpected, "has weights that the model lacks:")):
        if keys:
            raise InputError(f"'{path}' {problem} {', '.join(keys[:5])}{', ...' * (len(keys) > 5)}; check the factory")
