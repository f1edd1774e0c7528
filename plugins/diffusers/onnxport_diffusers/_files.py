"""The files that stand beside the graphs: the index, each network's configuration, the scheduler and the tokenizers."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers

from onnxport_diffusers._loading import INDEX, explaining
from onnxport_diffusers._parts import Part


def side_files(
    pipeline: Any, source: Path | None, parts: Sequence[Part], left_out: Collection[str]
) -> dict[str, bytes | Path]:
    index = json.loads(pipeline.to_json_string()) | {name: [None, None] for name in left_out}
    files: dict[str, bytes | Path] = {f"{part.folder}/config.json": _config_of(part.module) for part in parts}
    for name, component in pipeline.components.items():
        if component is None or isinstance(component, torch.nn.Module):
            continue
        own = _saved(component) if source is None else _read(source / name)
        files |= {f"{name}/{file}": content for file, content in own.items()}
        # transformers 4, which optimum needs, reads a lone tokenizer.json only under the tokenizer's other name.
        is_lone = "tokenizer.json" in own and not any(file.endswith((".txt", ".model")) for file in own)
        if is_lone and hasattr(transformers, fast := f"{index[name][1]}Fast"):
            index[name][1] = fast
    index.pop("_name_or_path", None)
    return files | {INDEX: json.dumps(index, indent=2).encode()}


def _config_of(module: Any) -> bytes:
    is_of_diffusers = hasattr(module, "to_json_string")
    config = json.loads(module.to_json_string() if is_of_diffusers else module.config.to_json_string(use_diff=False))
    config.pop("_name_or_path", None)
    return json.dumps(config, indent=2).encode()


def _read(folder: Path) -> dict[str, bytes]:
    return {
        file.name: file.read_bytes() for file in sorted(folder.glob("*")) if file.is_file() and file.suffix != ".py"
    }


def _saved(component: Any) -> dict[str, bytes]:
    with tempfile.TemporaryDirectory() as folder, explaining(f"cannot save the {type(component).__name__}"):
        component.save_pretrained(folder)
        return _read(Path(folder))
