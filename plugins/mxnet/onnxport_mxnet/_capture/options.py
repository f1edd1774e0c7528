"""The options that only MXNet models have."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnxport.plugin import flag


@dataclass(frozen=True)
class Options:
    """Each is a keyword of `onnxport.export` and a flag of `onnxport mxnet`."""

    params: Any = field(
        default=None,
        metadata=flag(Path | None, "--params", "The weights, if their name does not pair with the symbol's.", "FILE"),
    )
    """A path, a dict of arrays, or `[arg_params, aux_params]`."""
    epoch: int | None = field(
        default=None, metadata=flag(int | None, "--epoch", "Which of several saved epochs to take.", "N")
    )
    outputs: Sequence[str] | None = field(
        default=None,
        metadata=flag(list[str] | None, "--output", "Cut the graph at this layer, such as fc1. Repeatable.", "NODE"),
    )
    mxnet_library: str | Path | None = field(
        default=None,
        metadata=flag(Path | None, "--mxnet-library", "The libmxnet, or its folder, to verify against.", "PATH"),
    )
    offline: bool = field(default=False, metadata=flag(bool, "--offline", "Never download MXNet to verify."))
    float32: bool = field(
        default=False, metadata=flag(bool, "--float32", "Export a model that was saved in float16 as float32.")
    )
