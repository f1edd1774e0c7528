"""Runs a model eagerly, and leaves it as it was."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import nn

from onnxport.plugin import Array
from onnxport_torch._base import private
from onnxport_torch._base.call import FlatModel, left_as_it_was
from onnxport_torch._base.tensors import to_array
from onnxport_torch._base.watching import writes_undone

Change = Callable[[torch.Tensor], torch.Tensor]


def weight_slots(model: nn.Module) -> Iterator[tuple[dict[str, Any], str, torch.Tensor]]:
    """Each parameter, buffer and tensor attribute that can be exchanged, with the table and the key that hold it."""
    for module in model.modules():
        if not isinstance(module, torch.jit.ScriptModule):
            for table in (private.parameter_table(module), private.buffer_table(module), vars(module)):
                yield from ((table, name, item) for name, item in table.items() if isinstance(item, torch.Tensor))


def exchange_weights(model: nn.Module, change: Change) -> None:
    """Lasts until `left_as_it_was` ends. Tied weights stay tied."""
    changed: dict[int, torch.Tensor] = {}
    for table, name, tensor in list(weight_slots(model)):
        if id(tensor) not in changed:
            changed[id(tensor)] = change(tensor)
        table[name] = changed[id(tensor)]


@contextlib.contextmanager
def on_trial(model: FlatModel) -> Iterator[list[str]]:
    """For calls that may write anywhere. Gives the names of the tensors that they write to."""
    with left_as_it_was(model), writes_undone(model.memory().tensors) as written:
        yield written


def results_of(model: Callable[..., Sequence[Any]], tensors: Sequence[torch.Tensor]) -> list[Array]:
    return list(map(as_array, model(*(tensor.clone() for tensor in tensors))))


def run_eagerly(model: FlatModel, tensors: Sequence[torch.Tensor]) -> list[Array]:
    with on_trial(model):
        return results_of(model, tensors)


def as_array(result: Any) -> Array:
    dtype = torch.float64 if isinstance(result, float) else None
    return to_array(torch.as_tensor(result, dtype=dtype)).copy()
