"""`interpolate` by a factor that follows from dynamic sizes, as when an image is scaled to a given shorter side."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import functional

from onnxport_torch._flow.recording.facts import Facts
from onnxport_torch._flow.recording.lists import SYMBOLIC


def resize(facts: Facts, input: torch.Tensor, *, scale_factor: Any = None, **options: Any) -> Any:
    """Works out the new sizes as torch does. `NotImplemented` unless they alone place the pixels."""
    factors = scale_factor if isinstance(scale_factor, Sequence) else [scale_factor] * (input.dim() - 2)
    by_sizes = options.pop("recompute_scale_factor", None) or options.get("mode") == "area"
    if not by_sizes or not any(isinstance(factor, SYMBOLIC) for factor in factors):
        return NotImplemented
    pairs = zip(input.shape[2:], factors, strict=True)
    sizes = [facts.abbreviated(math.trunc(side * factor)) for side, factor in pairs]
    for size in sizes:
        facts.take(size >= 1)  # Or torch raises.
    return functional.interpolate(input, **{**options, "size": sizes})
