"""The options of the torch plugin."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class TorchOptions:
    kwargs: Mapping[str, Any] | None = None
    dynamic_shapes: Any = None
    dynamic_axes: Mapping[str, Mapping[int, str] | Sequence[int]] | None = None
    input_names: Sequence[str] | None = None
    output_names: Sequence[str] | None = None
