"""A model with the call to export."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch.export import ExportedProgram

from onnxport_torch._base.call import Arguments


@dataclass
class Source:
    model: Callable[..., Any]
    arguments: Arguments = field(default_factory=Arguments)
    program: ExportedProgram | None = None
    """Its capture, if it came as one."""
    shapes: Sequence[Any] = ()
    """The dynamic axes of each tensor in `arguments`, unless the user gives others."""
    input_names: Sequence[str] = ()
    made_up: Collection[str] = ()
    """The inputs of which only the shape and the dtype mean anything."""
    probes: Sequence[Mapping[str, int]] = ()
    """Sizes that matter in use, and that verification would not think of."""
    files: Sequence[str] = ()
    notes: Sequence[str] = ()
