"""Hook implementations. Loading them imports neither torch nor diffusers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnxport import hookimpl
from onnxport.plugin import Component, Library
from onnxport_diffusers._options import Options

if TYPE_CHECKING:
    from onnxport.plugin import Bundle, Request

ONNXPORT_API = 2


def _bundle(pipeline: Any, request: Request) -> Bundle:
    for package in ("torch", "transformers", "diffusers"):
        Component.of_package(package, "diffusers").require()
    from onnxport_diffusers._bundle import bundle_of

    return bundle_of(pipeline, request)


def _find(root: Path) -> Iterator[tuple[str, Path]]:
    """A folder that was exported has an index too, but no weights."""
    for folder in sorted(index.parent for index in root.rglob("model_index.json")):
        if any(folder.glob("*/*.safetensors")) or any(folder.glob("*/*.bin")):
            yield (root.name if folder == root else folder.relative_to(root).as_posix()), folder


@hookimpl
def onnxport_libraries() -> Iterable[Library]:
    return [
        Library(
            "diffusers",
            "Text-to-image pipelines, as folders that optimum loads.",
            "A pipeline's name on the Hugging Face Hub, or its folder.",
            _bundle,
            Options,
            _find,
            "Verify on your own prompts: a text file with one on each line. May repeat.",
        )
    ]


@hookimpl
def onnxport_components() -> Iterable[Component]:
    return [Component.of_package("diffusers", "diffusers")]
