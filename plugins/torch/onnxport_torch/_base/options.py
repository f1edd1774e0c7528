"""The options that only torch models have."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnxport.plugin import flag


@dataclass(frozen=True)
class TorchOptions:
    """Each is a keyword of `onnxport.export`. The first five mean what they do in `torch.onnx.export`."""

    kwargs: Mapping[str, Any] | None = None
    dynamic_shapes: Any = None
    dynamic_axes: Mapping[str, Mapping[int, str] | Sequence[int]] | None = None
    input_names: Sequence[str] | None = None
    output_names: Sequence[str] | None = field(
        default=None, metadata=flag(list[str] | None, "--output-name", "Name the next output. Repeatable.", "NAME")
    )
    weights: str | Path | None = field(
        default=None, metadata=flag(Path | None, "--weights", "Safetensors or a state dict, for a factory.", "FILE")
    )
    model_class: str | None = field(
        default=None, metadata=flag(str | None, "--model-class", "A transformers class, such as AutoModel.", "NAME")
    )
    cache: bool = field(
        default=False, metadata=flag(bool, "--cache", "Give a transformers decoder its key-value cache.")
    )
    allow_pickle: bool = field(
        default=False, metadata=flag(bool, "--allow-pickle", "Load a file that holds pickles or compiled code.")
    )
