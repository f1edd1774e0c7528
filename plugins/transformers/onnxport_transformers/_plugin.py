"""Hook implementations. Loading them imports neither torch nor transformers."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnxport import hookimpl
from onnxport.plugin import Component, Library
from onnxport_transformers._options import Options

if TYPE_CHECKING:
    from onnxport.plugin import Bundle, Request

ONNXPORT_API = 2
_MARKS = {"config.json", "modules.json", "adapter_config.json"}
_WEIGHTS = ("model", "adapter_model", "pytorch_model")


def _bundle(model: Any, request: Request) -> Bundle:
    for package in ("torch", "transformers"):
        Component.of_package(package, "transformers").require()
    from onnxport_transformers._bundle import bundle_of

    return bundle_of(os.fspath(model), request)


def _find(root: Path) -> Iterator[tuple[str, Path]]:
    """The folders with a configuration and weights. What is below one, a pipeline or an export is a part of that."""
    for folder, below, files in os.walk(root):
        has_weights = any(name.startswith(_WEIGHTS) and name.endswith((".safetensors", ".bin")) for name in files)
        is_model = has_weights and not _MARKS.isdisjoint(files)
        if is_model:
            yield (root.name if Path(folder) == root else Path(folder).relative_to(root).as_posix()), Path(folder)
        is_whole = is_model or "model_index.json" in files or "onnxport.json" in files
        below[:] = [] if is_whole else [name for name in below if not name.startswith(".")]


@hookimpl
def onnxport_libraries() -> Iterable[Library]:
    return [
        Library(
            "transformers",
            "Models of transformers, sentence-transformers, timm and PEFT, as folders to serve.",
            "A model's name on the Hugging Face Hub, or its folder.",
            _bundle,
            Options,
            _find,
            "Verify on your own text (.txt, one on each line), image or sound (.wav). May repeat.",
        )
    ]


@hookimpl
def onnxport_components() -> Iterable[Component]:
    return [Component.of_package(name, "transformers") for name in ("transformers", "sentence-transformers", "peft")]
