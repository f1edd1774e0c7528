"""Loads a model. Nothing in its files can make this fetch or run code."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
import transformers

from onnxport import InputError, OnnxportError, UnsupportedError
from onnxport.plugin import Capture, Component
from onnxport_torch.libraries import safe_loading
from onnxport_transformers._source import adapters
from onnxport_transformers._source.files import Source, inside, read_json
from onnxport_transformers._source.tasks import Task, class_names, model_type_of, saved_classes

_DTYPES = {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16"}
_LONGEST_REASON = 300


@dataclass(frozen=True)
class Loaded:
    model: Any
    """The model of transformers."""
    whole: Any = None
    """The SentenceTransformer around it, if there is one."""
    missing: Collection[str] = ()
    """The weights that the files lack, and which are therefore random."""


def dtype_of(text: str | None) -> torch.dtype:
    asked = str(text or "float32").strip().lower().removeprefix("torch.")
    if (name := next((name for name, short in _DTYPES.items() if asked in (name, short)), None)) is None:
        raise InputError(f"the dtype '{text}' is not supported; choose from: {', '.join(_DTYPES)}")
    dtype: torch.dtype = getattr(torch, name)
    return dtype


@contextlib.contextmanager
def blaming(what: str) -> Iterator[None]:
    """For a library's call on the user's files, which may fail in any way."""
    try:
        yield
    except (OnnxportError, MemoryError):
        raise
    except Exception as error:
        reason = " ".join(str(error).split())[:_LONGEST_REASON]
        raise InputError(f"{what}: {type(error).__name__}: {reason}") from error


def load(source: Source, task: Task, dtype: torch.dtype) -> Loaded:
    model_type = model_type_of(source)
    if source.config.get("quantization_config"):
        raise UnsupportedError(f"'{source.name}' is already quantised; export its float model, with --quantize")
    if model_type == "timm_wrapper":
        Component.of_package("timm").require()
    keywords = {**safe_loading(source.config), "dtype": dtype, "use_safetensors": None if source.allow_pickle else True}
    with blaming(f"transformers cannot load '{source.name}'"):
        if task.recipe == "embedding":
            return _sentence_transformer(source, keywords)
        keywords |= adapters.head_settings(source.adapter, task.name) if source.adapter else {}
        model, found = _class_for(source, task).from_pretrained(
            source.folder, local_files_only=True, output_loading_info=True, **keywords
        )
        missing = set(found["missing_keys"])
        if source.adapter:
            model, missing = adapters.merged(model, source.adapter), adapters.not_supplied(missing, source.adapter)
    return Loaded(model.eval(), missing=missing)


def refuse_random_weights(source: Source, task: Task, loaded: Loaded, graphs: Iterable[Capture]) -> None:
    """Many checkpoints lack a weight that only training uses, or a pooler that the task leaves out."""
    read = {name.removeprefix("model.") for each in graphs for name in each.graph.initializers}
    weights = loaded.model.state_dict(keep_vars=True)
    used = {id(weights[name]) for name in read & weights.keys()}
    if lacking := sorted(name for name in loaded.missing if name not in weights or id(weights[name]) in used):
        shown = ", ".join(lacking[:3]) + ", ..." * (len(lacking) > 3)
        raise InputError(
            f"'{source.name}' has no weights for {shown}, so its {task.name} would be random; "
            "choose another --task, or a model that was trained for this one"
        )


def _class_for(source: Source, task: Task) -> Any:
    names = class_names(task, model_type_of(source))
    if not names:
        raise InputError(f"transformers has no {task.name} for models of the type '{model_type_of(source)}'")
    return getattr(transformers, next((each for each in saved_classes(source) if each in names), names[0]))


def _sentence_transformer(source: Source, keywords: dict[str, Any]) -> Loaded:
    if source.find("modules.json") is None:
        raise InputError(
            f"'{source.name}' has no modules.json, so its pooling is not known; "
            "save it with sentence-transformers, or use --task feature-extraction"
        )
    Component.of_package("sentence-transformers", "transformers").require()
    from sentence_transformers import SentenceTransformer

    _check_modules(source)
    keywords = {name: value for name, value in keywords.items() if name != "trust_remote_code"}
    whole = SentenceTransformer(
        str(source.root), device="cpu", trust_remote_code=False, local_files_only=True, model_kwargs=keywords
    )
    if source.adapter:
        adapters.merged(whole.transformers_model, source.adapter)
    return Loaded(whole.transformers_model, whole.eval())


def _check_modules(source: Source) -> None:
    """sentence-transformers imports what these files name, and passes their settings on to transformers."""
    settings = source.find("config_sentence_transformers.json")
    if settings and (kind := read_json(settings).get("model_type")) not in (None, "SentenceTransformer"):
        raise UnsupportedError(f"'{source.name}' is a {kind}, and only a SentenceTransformer has a recipe")
    for module in read_json(source.root / "modules.json", list):
        folder, kind = inside(source.root, module.get("path"), "modules.json"), str(module.get("type"))
        if not kind.startswith("sentence_transformers."):
            raise InputError(f"modules.json names the code '{kind}', which onnxport does not run")
        if (folder / "pytorch_model.bin").exists() and not (source.allow_pickle or any(folder.glob("*.safetensors"))):
            raise InputError(f"'{folder}' has only pickled weights; if you trust them, add --allow-pickle")
        for file in (*folder.glob("config.json"), *folder.glob("sentence_*config.json")):
            _check_settings(file.name, read_json(file), is_of_module=file != source.folder / "config.json")


def _check_settings(file: str, settings: dict[str, Any], *, is_of_module: bool) -> None:
    for key, value in settings.items() if is_of_module else ():
        names_code = key == "activation_function" and value and not str(value).startswith("torch.nn.")
        fetches = value and any(word in key for word in ("kernel_config", "use_kernels", "remote_code", "name_or_path"))
        if names_code or fetches:
            raise InputError(f"'{file}' sets {key} to {value!r}, which could fetch or run code; remove that")
        if isinstance(value, dict):
            _check_settings(file, value, is_of_module=True)
