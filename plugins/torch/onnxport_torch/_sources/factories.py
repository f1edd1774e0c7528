"""Models that the user's own code builds, and their weights."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from onnxport import InputError
from onnxport.plugin import call_factory

FACTORY = re.compile(r"(.+\.py|[^\W\d][\w.]*):[^\W\d][\w.]*")
_CHECKPOINT_KEYS = ("state_dict", "model_state_dict", "model")
_WRAPPER_PREFIXES = ("module.", "_orig_mod.", "model.")


def build(text: str) -> tuple[Any, Any, list[str]]:
    """The model, its example inputs if the factory returns a pair, and the file that it came from."""
    return call_factory(text, lambda made: isinstance(made, torch.nn.Module))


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
        raise InputError(
            f"'{path}' holds a {type(state).__name__}, not a state dict; "
            "save the weights with torch.save(model.state_dict(), FILE)"
        )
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
            raise InputError(
                f"'{path}' {problem} {', '.join(keys[:5])}{', ...' * (len(keys) > 5)}; "
                "check that the factory builds the model that these weights are from"
            )
