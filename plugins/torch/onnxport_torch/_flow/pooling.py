"""Pooling over a window whose size is dynamic, which torch would fix and ONNX's own ops do not take."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn import functional

from onnxport_torch._base import private
from onnxport_torch._flow.recording.facts import formula_of

_SETTINGS = {
    "max": ("kernel_size", "stride", "padding", "dilation", "ceil_mode", "return_indices"),
    "avg": ("kernel_size", "stride", "padding", "ceil_mode", "count_include_pad", "divisor_override"),
}


def _by_axis(setting: Any, rank: int) -> list[Any]:
    items = list(setting) if isinstance(setting, Sequence) else [setting]
    return items * rank if len(items) == 1 else items


def _along(x: torch.Tensor, axis: int, window: Any, stride: Any, padding: Any, kind: str) -> torch.Tensor:
    reduce: Callable[..., torch.Tensor] = torch.amax if kind == "max" else torch.mean
    if formula_of(padding) != 0:
        x = functional.pad(x, [0, 0] * (-1 - axis) + [padding] * 2, value=-math.inf if kind == "max" else 0)
    if formula_of(window) == formula_of(x.shape[axis]):
        return reduce(x, axis, keepdim=True)
    if formula_of(window) == formula_of(stride) == 1:
        return x
    starts = torch.arange((x.shape[axis] - window) // stride + 1, device=x.device) * stride
    places = starts[:, None] + torch.arange(window, device=x.device)
    return reduce(x[..., places, *[slice(None)] * (-1 - axis)], axis)


def _pool(kind: str, rank: int, input: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    given = dict(zip(_SETTINGS[kind], args, strict=False)) | kwargs
    if given.get("return_indices") or given.get("divisor_override"):
        return NotImplemented
    if not any(isinstance(each, torch.SymInt) for each in private.tree_leaves(given)):
        return _as_two_dimensional(input, given) if (kind, rank) == ("max", 1) else NotImplemented
    windows, paddings = _by_axis(given["kernel_size"], rank), _by_axis(given.get("padding", 0), rank)
    strides = _by_axis([each for each in private.tree_leaves(given.get("stride")) if each is not None] or windows, rank)
    is_padded = any(formula_of(each) != 0 for each in paddings)
    is_whole = not is_padded and list(map(formula_of, windows)) == list(map(formula_of, input.shape[-rank:]))
    if set(_by_axis(given.get("dilation", 1), rank)) != {1} or (is_padded and not given.get("count_include_pad", True)):
        return NotImplemented
    if is_whole:
        return (torch.amax if kind == "max" else torch.mean)(input, tuple(range(-rank, 0)), keepdim=True)
    if given.get("ceil_mode"):
        return NotImplemented
    for axis, *settings in zip(range(-rank, 0), windows, strides, paddings, strict=True):
        input = _along(input, axis, *settings, kind=kind)  # type: ignore[misc]
    return input


def _as_two_dimensional(input: torch.Tensor, given: dict[str, Any]) -> Any:
    """torch's `max_pool1d` fixes the length."""
    for name, idle in (("kernel_size", 1), ("stride", 1), ("padding", 0), ("dilation", 1)):
        if given.get(name) is not None:
            given[name] = [idle, *private.tree_leaves(given[name])]
    return functional.max_pool2d(input.unsqueeze(-2), **given).squeeze(-2)


KERNELS: dict[Any, Callable[..., Any]] = {
    getattr(functional, f"{kind}_pool{rank}d"): functools.partial(_pool, kind, rank)
    for kind in _SETTINGS
    for rank in (1, 2, 3)
}
