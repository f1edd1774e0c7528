"""Runs a model eagerly, and leaves it as it was."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

from onnxport.plugin import Array
from onnxport_torch._base import private
from onnxport_torch._base.call import left_as_it_was
from onnxport_torch._base.tensors import to_array

Change = Callable[[torch.Tensor], torch.Tensor]


def run_eagerly(
    model: nn.Module, tensors: Sequence[torch.Tensor], change: Change | None = None, *, calls: int = 1
) -> list[Array]:
    """The results of the last of `calls` calls, on copies of inputs and buffers, with `change` made to each weight."""
    changed: dict[int, torch.Tensor] = {}
    with left_as_it_was(model):
        for module in model.modules():
            tables: list[dict[str, Any]] = [private.buffer_table(module), vars(module)]
            tables += [private.parameter_table(module)] * bool(change)
            for table in tables:
                for name, tensor in table.items():
                    if isinstance(tensor, torch.Tensor):
                        if id(tensor) not in changed:
                            changed[id(tensor)] = (change or torch.clone)(tensor)
                        table[name] = changed[id(tensor)]
        for _ in range(calls):
            with torch.random.fork_rng(devices=[]):
                results = model(*(tensor.clone() for tensor in tensors))
        return list(map(as_array, results))


def as_array(result: Any) -> Array:
    dtype = torch.float64 if isinstance(result, float) else None
    return to_array(torch.as_tensor(result, dtype=dtype)).copy()
