"""What an export or a verification found."""

from __future__ import annotations

import dataclasses
import json
import math
from dataclasses import dataclass, field
from typing import Any, Literal

FORMAT_VERSION = 1


@dataclass(frozen=True)
class TensorInfo:
    name: str
    dtype: str
    shape: list[int | str | None] | None

    def __str__(self) -> str:
        shape = "?" if self.shape is None else ", ".join("?" if dim is None else str(dim) for dim in self.shape)
        return f"{self.name}: {self.dtype}[{shape}]"


@dataclass(frozen=True)
class Route:
    """How the nodes of one op were translated."""

    op: str
    route: str
    plugin: str
    nodes: int


@dataclass
class Report:
    """`status` is `skipped` if no verification was asked for, and `not verified` if none was possible."""

    framework: str
    status: Literal["verified", "mismatch", "not verified", "skipped"] = "skipped"
    path: str | None = None
    opset: int | None = None
    inputs: list[TensorInfo] = field(default_factory=list)
    outputs: list[TensorInfo] = field(default_factory=list)
    routes: list[Route] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
