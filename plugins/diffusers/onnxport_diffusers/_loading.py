"""Loads a pipeline without running any code that comes with it."""

from __future__ import annotations

import contextlib
import copy
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import diffusers
import torch

from onnxport import InputError, OnnxportError
from onnxport_diffusers._options import Options
from onnxport_torch.libraries import quiet

INDEX = "model_index.json"
_DTYPES = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}
_OPTIONAL = ("text_encoder", "tokenizer")
_LARGEST_CONFIG = 16 << 20


def load(source: Any, options: Options) -> tuple[Any, Path | None]:
    """The pipeline, and the folder that it was read from."""
    if options.dtype not in (None, *_DTYPES):
        raise InputError(f"the dtype '{options.dtype}' is not supported; choose one of {', '.join(_DTYPES)}")
    if isinstance(source, diffusers.DiffusionPipeline):
        if options.dtype or options.revision or options.variant:
            raise InputError("dtype, revision and variant say how to load a pipeline, and this one is loaded already")
        return _ready(source), None
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"the model is a {type(source).__name__}; give a diffusers pipeline, its folder or its name")
    how = {"variant": options.variant, "use_safetensors": None if options.allow_pickle else True}
    folder = Path(source).expanduser()
    if folder.name == INDEX and folder.is_file():
        folder = folder.parent
    if not folder.exists():
        with explaining(f"'{source}' is no folder, and diffusers cannot download it"):
            folder = Path(
                diffusers.DiffusionPipeline.download(
                    str(source), revision=options.revision, trust_remote_code=False, **how
                )
            )
    present, absent = _checked_parts(folder)
    if not options.allow_pickle:
        _require_safetensors(folder, present)
    with explaining(f"diffusers cannot load '{source}'"):
        pipeline = diffusers.DiffusionPipeline.from_pretrained(
            folder, torch_dtype=_DTYPES[options.dtype or "float32"], trust_remote_code=False, **how, **absent
        )
    return _ready(pipeline), folder


@contextlib.contextmanager
def explaining(what: str) -> Iterator[None]:
    """Keeps the libraries quiet, and turns whatever they raise into one line."""
    try:
        with quiet():
            yield
    except (MemoryError, OnnxportError):
        raise
    except Exception as error:
        reason = next(iter(str(error).strip().splitlines()), type(error).__name__)
        raise InputError(f"{what}: {reason}") from error


def _read(path: Path) -> dict[str, Any]:
    with explaining(f"'{path}' cannot be read as JSON"):
        if path.stat().st_size > _LARGEST_CONFIG:
            raise InputError(f"'{path}' is larger than the limit of {_LARGEST_CONFIG >> 20} MB")
        content = json.loads(path.read_bytes())
    if not isinstance(content, dict):
        raise InputError(f"'{path}' holds no JSON object; save the pipeline again with save_pretrained")
    return content


def _checked_parts(folder: Path) -> tuple[list[str], dict[str, None]]:
    """The parts that the index names, and those that it leaves out, as SD3 without its T5 does."""
    if not (folder / INDEX).is_file():
        advice = "give the folder that a pipeline's save_pretrained wrote"
        if folder.is_file():
            advice = f"load a single checkpoint with from_single_file, and {advice}"
        elif (folder / "config.json").is_file():
            advice += ", or use `onnxport transformers export` for a transformers model"
        raise InputError(f"'{folder}' has no {INDEX}; {advice}")
    index = _read(folder / INDEX)
    if not isinstance(name := index.get("_class_name"), str) or not hasattr(diffusers, name):
        raise InputError(f"'{folder / INDEX}' names the pipeline {name!r}, which is not one of diffusers' own")
    parts = {key: entry for key, entry in index.items() if isinstance(entry, list) and entry and entry[0] is not None}
    for key, (library, *_) in parts.items():
        is_known = library in ("diffusers", "transformers") or hasattr(diffusers.pipelines, str(library))
        if not key.isidentifier() or not is_known:
            raise InputError(
                f"'{folder / INDEX}' takes '{key}' from {library!r}, and onnxport runs no code that a model names; "
                "load the pipeline yourself, and pass it to onnxport_diffusers.export"
            )
        if (config := folder / key / "config.json").is_file() and (kernel := _named_kernel(_read(config))):
            raise InputError(f"'{config}' asks for the kernel '{kernel}', which is code on the hub; remove that entry")
    return list(parts), {
        key: None for key, entry in index.items() if entry == [None, None] and key.startswith(_OPTIONAL)
    }


def _named_kernel(config: dict[str, Any]) -> str | None:
    pending: list[tuple[bool, Any]] = [(False, config)]
    while pending:
        chooses, entry = pending.pop()
        if isinstance(entry, dict):
            pending += [(chooses or "_implementation" in key, each) for key, each in entry.items()]
        elif chooses and isinstance(entry, str) and ("/" in entry or "flash" in entry):
            return entry
    return None


def _require_safetensors(folder: Path, parts: list[str]) -> None:
    for name in parts:
        if any((folder / name).glob("*.bin")) and not any((folder / name).glob("*.safetensors")):
            raise InputError(
                f"the weights in '{folder / name}' are a pickle, which can run code; to trust it, add --allow-pickle"
            )


def _ready(pipeline: Any) -> Any:
    """A copy to work on. It shares the weights."""
    ready = copy.copy(pipeline)
    vae = getattr(pipeline, "vae", None)
    # Such a VAE overflows in float16, so its pipeline runs it in float32 too.
    if vae is not None and vae.dtype == torch.float16 and vae.config.get("force_upcast"):
        vars(ready)["vae"] = copy.deepcopy(vae).float()
    ready.set_progress_bar_config(disable=True)
    return ready
