"""What a reference is made from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import fx
from torch.export import ExportedProgram

from onnxport_torch._base.call import FlatModel
from onnxport_torch._capture.axes import Input


@dataclass(frozen=True)
class Original:
    model: FlatModel
    inputs: Sequence[Input]
    program: ExportedProgram | None = None
    """None for a model that was not captured."""
    origins: Mapping[str, tuple[fx.Node, int]] = field(default_factory=dict)
    """For each captured value, its node in `program` and its position among that node's results."""
    written: Sequence[torch.Tensor] = ()
    """The weights that `program` writes to."""
    weights: Mapping[str, torch.Tensor] = field(default_factory=dict)
    """By their names in the captured graph."""
