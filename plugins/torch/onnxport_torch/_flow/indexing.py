"""Indexing with numbers that are only known at run time, which torch takes in some places only."""

from __future__ import annotations

from typing import Any

import torch

from onnxport_torch._flow.recording.lists import SYMBOLIC, as_tensor

_WHOLE = slice(None)


def _plain(index: Any) -> Any:
    if isinstance(index, slice):
        return slice(_plain(index.start), _plain(index.stop), _plain(index.step))
    is_number = isinstance(index, torch.Tensor) and not index.dim() and index.dtype not in (torch.bool, torch.uint8)
    return index.item() if is_number else index


def _is_dynamic(index: Any) -> bool:
    parts = (index.start, index.stop, index.step) if isinstance(index, slice) else (index,)
    return any(isinstance(part, torch.SymInt) for part in parts)


def _axes_taken(index: Any) -> int:
    if isinstance(index, torch.Tensor) and index.dtype == torch.bool:
        return index.dim()
    return int(index is not None and index is not Ellipsis)


def _in_two_steps(tensor: torch.Tensor, given: Any) -> tuple[torch.Tensor, tuple[Any, ...] | None] | None:
    """The view that the numbers and slices give, and the indices that remain. None where torch needs no help."""
    indices = list(map(_plain, given if isinstance(given, tuple) else [given]))
    if not any(map(_is_dynamic, indices)) or any(isinstance(index, bool) for index in indices):
        return None
    skipped = tensor.dim() - sum(map(_axes_taken, indices))
    axis, remaining = 0, []
    for index in indices:
        if isinstance(index, int | torch.SymInt):
            tensor = tensor.select(axis, index)
            continue
        if index is None:
            tensor = tensor.unsqueeze(axis)
        elif isinstance(index, slice) and (_is_dynamic(index) or index != _WHOLE):
            tensor = torch.ops.aten.slice(
                tensor, axis, index.start, index.stop, 1 if index.step is None else index.step
            )
        is_basic = index is None or index is Ellipsis or isinstance(index, slice)
        axes = skipped if index is Ellipsis else 1 if is_basic else _axes_taken(index)
        remaining += [_WHOLE] * axes if is_basic else [index]
        axis += axes
    return tensor, None if all(index is _WHOLE for index in remaining) else tuple(remaining)


def read(tensor: torch.Tensor, index: Any) -> Any:
    if (steps := _in_two_steps(tensor, index)) is None:
        return NotImplemented
    view, remaining = steps
    return view if remaining is None else view[remaining]


def write(tensor: torch.Tensor, index: Any, value: Any) -> Any:
    if isinstance(value, SYMBOLIC):
        value = as_tensor(value).to(tensor.device, tensor.dtype)
    view, remaining = _in_two_steps(tensor, index) or (tensor, index if index is not None else (None,))
    view[... if remaining is None else remaining] = value
