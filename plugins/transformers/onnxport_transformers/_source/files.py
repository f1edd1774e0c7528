"""A model's files, on this disk."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

import huggingface_hub

from onnxport import InputError
from onnxport_transformers._options import Options

_LARGEST_CONFIG_BYTES = 64 << 20
_SETTINGS = ["*.json", "*.txt", "*.model", "*.jinja", "*.spm", "*.codes", "*.tiktoken"]
_WEIGHTS = ["model.safetensors", "model-*.safetensors", "model.safetensors-*", "adapter_model.safetensors"]
_PICKLES = ["pytorch_model*.bin", "adapter_model.bin"]
_OTHER_FORMATS = ["onnx/*", "openvino/*", "coreml/*", "original/*", "checkpoint-*", "runs/*"]


@dataclass(frozen=True)
class Source:
    name: str
    root: Path
    folder: Path
    """Where `config` and the weights are: `root`, a folder in it, or an adapter's base."""
    config: Mapping[str, Any]
    allow_pickle: bool = False
    adapter: Path | None = None
    notes: Sequence[str] = ()

    def find(self, name: str) -> Path | None:
        """An adapter's own file goes before its base's."""
        folders = (self.adapter, self.folder, self.root)
        return next((each / name for each in folders if each is not None and (each / name).is_file()), None)

    def local_files(self) -> list[Path]:
        """None for a hub name, which may stand for other files tomorrow."""
        folders = {self.adapter or self.root, self.root, self.folder} if Path(self.name).is_dir() else set()
        return sorted({file for each in folders for pattern in ("*", "[0-9]*/*") for file in _files(each, pattern)})


def _files(folder: Path, pattern: str) -> list[Path]:
    return [each for each in folder.glob(pattern) if each.is_file()]


def read_json(path: Path, kind: type[Any] = dict) -> Any:
    try:
        if path.stat().st_size > _LARGEST_CONFIG_BYTES:
            raise InputError(f"'{path}' is over {_LARGEST_CONFIG_BYTES >> 20} MB, which no configuration is")
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read '{path}': {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"'{path}' is not valid JSON ({error}); download or save the model again") from None
    if not isinstance(content, kind):
        raise InputError(f"'{path}' does not hold a JSON {'list' if kind is list else 'object'}; save the model again")
    return content


def inside(folder: Path, name: object, named_in: str) -> Path:
    """A path that one of the model's files gives."""
    if not isinstance(name, str) or re.search(r"^/|[\\:\0]", name) or ".." in PurePosixPath(name).parts:
        raise InputError(f"'{named_in}' names {name!r}, which is not inside the model's folder")
    return folder / name


def locate(name: str, options: Options) -> Source:
    root = _fetched(name, options.revision, options.allow_pickle)
    if not (root / "adapter_config.json").is_file():
        if options.base is not None:
            raise InputError(f"--base is for an adapter, and '{name}' has no adapter_config.json")
        return _of_model(name, root, options.allow_pickle)
    adapter = read_json(root / "adapter_config.json")
    _check_weights(name, root, options.allow_pickle)
    base = options.base or adapter.get("base_model_name_or_path")
    if not base or not isinstance(base, str):
        raise InputError(f"the adapter '{name}' does not name its base model; give that with --base")
    try:
        revision = None if options.base or Path(base).is_dir() else adapter.get("revision")
        source = _of_model(base, _fetched(base, revision, options.allow_pickle), options.allow_pickle)
    except InputError as error:
        raise InputError(f"the base model of the adapter '{name}' is missing (name it with --base): {error}") from None
    return replace(source, name=name, adapter=root, notes=[f"the adapter is merged into its base, '{base}'"])


def _of_model(name: str, root: Path, allow_pickle: bool) -> Source:
    if (root / "model_index.json").is_file():
        raise InputError(f"'{name}' is a diffusers pipeline; use: onnxport diffusers export")
    folder = root
    if (root / "modules.json").is_file():
        modules = read_json(root / "modules.json", list)
        if not modules or not all(isinstance(each, dict) for each in modules):
            raise InputError(f"the modules.json of '{name}' lists no modules; save the model again")
        folder, *_ = [inside(root, each.get("path"), "modules.json") for each in modules]
    if not (folder / "config.json").is_file():
        raise InputError(f"'{name}' has no config.json; give a folder that save_pretrained wrote")
    config = read_json(folder / "config.json")
    _check_weights(name, folder, allow_pickle)
    return Source(name, root, folder, config, allow_pickle)


def _check_weights(name: str, folder: Path, allow_pickle: bool) -> None:
    for index in folder.glob("*.index.json"):
        shards = read_json(index).get("weight_map")
        for shard in shards.values() if isinstance(shards, dict) else ():
            inside(folder, shard, index.name)
            if index.name.startswith("model.safetensors") and not shard.endswith(".safetensors"):
                raise InputError(f"'{index.name}' names '{shard}', which is not a safetensors file")
    if _has(folder, _WEIGHTS) or (allow_pickle and _has(folder, _PICKLES)):
        return
    if allow_pickle or (Path(name).is_dir() and not _has(folder, _PICKLES)):
        raise InputError(f"'{name}' has no weights; it needs model.safetensors, as save_pretrained writes it")
    raise InputError(f"'{name}' has no safetensors weights; if you trust its pickled ones, add --allow-pickle")


def _has(folder: Path, patterns: Sequence[str]) -> bool:
    return any(_files(folder, pattern) for pattern in patterns)


def _fetched(name: str, revision: str | None, allow_pickle: bool) -> Path:
    path = Path(name).expanduser()
    if name and path.is_dir():
        if revision is not None:
            raise InputError(f"--revision is for a name on the hub, and '{name}' is a folder")
        return path
    if path.is_file():
        raise InputError(f"'{name}' is a file; give the model's folder, or use: onnxport torch export")
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name):
        raise InputError(f"'{name}' does not exist; check the path")
    folder = _download(name, revision, [*_SETTINGS, *_WEIGHTS, "[0-9]*/*.safetensors"])
    if allow_pickle and not _has(folder, _WEIGHTS):
        return _download(name, revision, [*_PICKLES, "[0-9]*/*.bin"])
    return folder


def _download(name: str, revision: str | None, patterns: list[str]) -> Path:
    try:
        return Path(
            huggingface_hub.snapshot_download(
                name, revision=revision, allow_patterns=patterns, ignore_patterns=_OTHER_FORMATS
            )
        )
    except MemoryError:
        raise
    except Exception as error:
        which = f"'{name}'" + f" at the revision '{revision}'" * (revision is not None)
        reason = next(iter(str(error).strip().splitlines()), type(error).__name__)
        raise InputError(f"{which} is no folder, and the hub does not give it: {reason}") from error
