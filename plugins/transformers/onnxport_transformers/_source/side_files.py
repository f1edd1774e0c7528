"""The files that clients read beside the graphs. They are the source's own, since every client can read those."""

from __future__ import annotations

import json
import re
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import onnx_ir as ir

from onnxport_transformers._source.files import Source, inside, read_json
from onnxport_transformers._source.tasks import model_type_of

_NAMES = """
    generation_config.json preprocessor_config.json processor_config.json video_preprocessor_config.json
    tokenizer.json tokenizer_config.json special_tokens_map.json added_tokens.json normalizer.json
    chat_template.jinja chat_template.json config_sentence_transformers.json sentence_bert_config.json
""".split()  # noqa: SIM905
# What would make a client fetch code.
_UNSAFE = re.compile(r"_?(attn|experts)_implementation(_internal)?|auto_map")


def side_files(source: Source, model: Any, tokenizer: Any) -> dict[str, bytes]:
    vocabulary = tokenizer.vocab_files_names.values() if tokenizer is not None else ()
    files = {name: path.read_bytes() for name in (*_NAMES, *vocabulary) if (path := source.find(name))}
    if tokenizer is not None:  # transformers.js reads only these two.
        files = _saved(tokenizer, {"tokenizer.json", "tokenizer_config.json"} - files.keys()) | files
        files["tokenizer_config.json"] = _for_any_version(files["tokenizer_config.json"])
    if model.can_generate():
        files = _saved(model.generation_config, {"generation_config.json"} - files.keys()) | files
        # optimum looks for it beside the graphs, unless it is given an absolute path.
        files |= {f"onnx/{name}": content for name, content in files.items() if name == "generation_config.json"}
    return files | _modules(source) | {"config.json": _json(_config(source, model))}


def _saved(thing: Any, names: set[str]) -> dict[str, bytes]:
    if not names:
        return {}
    with tempfile.TemporaryDirectory() as folder:
        thing.save_pretrained(folder)
        return {name: Path(folder, name).read_bytes() for name in sorted(names) if Path(folder, name).is_file()}


def _for_any_version(content: bytes) -> bytes:
    """optimum needs transformers 4, which cannot read two things as version 5 saves them."""
    settings = json.loads(content)
    changed = dict(settings)
    if settings.get("tokenizer_class") == "TokenizersBackend":
        changed["tokenizer_class"] = "PreTrainedTokenizerFast"
    if isinstance(settings.get("extra_special_tokens"), list):
        changed["additional_special_tokens"] = changed.pop("extra_special_tokens")
    return content if changed == settings else _json(changed)


def _modules(source: Source) -> dict[str, bytes]:
    """With these, sentence-transformers loads the folder too, and does the steps after the model by itself."""
    if (listing := source.find("modules.json")) is None or source.folder != source.root:
        return {}
    folders = [inside(source.root, each.get("path"), listing.name) for each in read_json(listing, list)[1:]]
    paths = [each / name for each in folders if each != source.root for name in ("config.json", "model.safetensors")]
    found = {path.relative_to(source.root).as_posix(): path.read_bytes() for path in paths if path.is_file()}
    return found | {listing.name: listing.read_bytes()}


def _config(source: Source, model: Any) -> dict[str, Any]:
    config: dict[str, Any] = _cleaned(source.config, str(model.dtype).removeprefix("torch."))
    config = _completed(config, model.config.to_dict())
    config |= {"model_type": model_type_of(source), "architectures": [type(model).__name__]}
    if source.adapter and "vocab_size" in config:
        config["vocab_size"] = model.config.vocab_size
    if source.adapter and "Classification" in type(model).__name__:
        labels = model.config.id2label
        config |= {"id2label": labels, "label2id": {label: index for index, label in labels.items()}}
    return config


def _completed(own: Mapping[str, Any], loaded: Mapping[str, Any]) -> dict[str, Any]:
    """With the counts that transformers works out, such as T5's decoder layers. transformers.js has no defaults."""
    counts = {key: item for key, item in loaded.items() if type(item) is int or key == "is_encoder_decoder"}
    parts = (key for key, item in own.items() if isinstance(item, dict) and key.endswith(("config", "coder")))
    return {**counts, **own, **{key: _completed(own[key], loaded[key]) for key in parts if loaded.get(key)}}


def _cleaned(value: Any, dtype: str) -> Any:
    if not isinstance(value, Mapping):
        return value
    return {
        key: dtype
        if key in ("dtype", "torch_dtype") and item in ("float32", "float16", "bfloat16")
        else _cleaned(item, dtype)
        for key, item in value.items()
        if not (_UNSAFE.fullmatch(key) and not isinstance(item, int))
    }


def with_config(
    config: bytes, others: Callable[..., Mapping[str, bytes]] | None, folder: Path, models: Mapping[str, ir.Model]
) -> dict[str, bytes]:
    """transformers.js downloads a graph's data file only if config.json lists it."""
    settings = json.loads(config)
    settings.pop("transformers.js_config", None)  # That describes other files.
    if external := {file.name.removesuffix("_data"): 1 for file in sorted(folder.glob("onnx/*.onnx_data"))}:
        settings["transformers.js_config"] = {"use_external_data_format": external}
    return {"config.json": _json(settings), **(others(folder, models) if others else {})}


def _json(settings: Mapping[str, Any]) -> bytes:
    return (json.dumps(settings, indent=2) + "\n").encode()
