"""The options that only torch models have."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import typer


def _flag(kind: Any, name: str, text: str, metavar: str | None = None) -> Any:
    option = typer.Option(name, help=text, metavar=metavar, show_default=False)
    return field(default=False if kind is bool else None, metadata={"cli": Annotated[kind, option]})


@dataclass(frozen=True)
class TorchOptions:
    """Each is a keyword of `onnxport.export`. The first five mean what they do in `torch.onnx.export`."""

    kwargs: Mapping[str, Any] | None = None
    dynamic_shapes: Any = None
    dynamic_axes: Mapping[str, Mapping[int, str] | Sequence[int]] | None = None
    input_names: Sequence[str] | None = None
    output_names: Sequence[str] | None = _flag(list[str] | None, "--output-name", "Name the next output.", "NAME")
    weights: str | Path | None = _flag(
        Path | None, "--weights", "A safetensors file or state dict for a factory's model."
    )
    model_class: str | None = _flag(
        str | None, "--model-class", "The transformers class to load, such as AutoModel.", "NAME"
    )
    cache: bool = _flag(bool, "--cache", "Give a transformers decoder its key-value cache as inputs and outputs.")
    allow_pickle: bool = _flag(bool, "--allow-pickle", "Load a .pt2 file that holds pickled objects or compiled code.")
