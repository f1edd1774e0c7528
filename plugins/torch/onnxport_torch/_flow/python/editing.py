"""Changes to a list whose length is only known at run time. Each leaves it as one `Run`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from onnxport_torch._flow.recording.facts import formula_of
from onnxport_torch._flow.recording.lists import (
    Run,
    Series,
    as_tensor,
    concatenated,
    ragged_axis,
    refuse_list,
    series_of,
    sizes_along,
)


def _even(items: list[Any], use: str) -> Series:
    if ragged_axis(items) is not None:
        refuse_list(f"{use}, where its tensors differ in size,")
    series = series_of(items)
    assert series is not None
    return series


def _become(items: list[Any], series: Series) -> None:
    items[:] = [Run(series.stacked(), of_numbers=series.of_numbers)]


def _reverse(items: list[Any]) -> None:
    _become(items, _even(items, "reversing")[::-1])


def _pop(items: list[Any], index: Any = -1) -> Any:
    if not isinstance(index, int) or index not in (0, -1):
        refuse_list("taking an item from the middle of")
    if type(items[index]) is not Run:
        return NotImplemented
    series = _even(items, "pop() on")
    _become(items, series[:-1] if index else series[1:])
    return series[index]


def replace_item(items: list[Any], index: Any, value: Any) -> None:
    series = series_of(items)
    if series is None or isinstance(index, slice) or not isinstance(items, list):
        refuse_list("changing a slice of")
    position = as_tensor(index).reshape(1) % series.count
    new, shape = as_tensor(value), next(item.item_shape for item in items if type(item) is Run)
    if new.dim() != len(shape) or (not shape and series.of_numbers == torch.is_tensor(value)):
        refuse_list("putting another kind of item in")
    differing = {axis for axis, size in enumerate(shape) if formula_of(size) != formula_of(new.shape[axis])}
    ragged = differing | {ragged_axis(items)} - {None}
    if not ragged:
        rows = series.stacked().to(torch.promote_types(series.stacked().dtype, new.dtype))
        items[:] = [Run(rows.index_copy(0, position, new[None].to(rows.dtype)), of_numbers=series.of_numbers)]
        return
    axis = ragged.pop()
    if ragged or axis is None:
        refuse_list("putting tensors that differ in two sizes in")
    data, sizes = concatenated(items, axis), sizes_along(items, axis)
    end = sizes.cumsum(0)[position]
    places = torch.arange(data.shape[axis])
    before, after = (data.index_select(axis, places[kept]) for kept in (places < end - sizes[position], places >= end))
    sizes = sizes.index_copy(0, position, as_tensor(new.shape[axis]).reshape(1))
    items[:] = [Run(torch.cat([before, new, after], axis), axis, sizes)]


METHODS: dict[Any, Callable[..., Any]] = {
    "reverse": _reverse,
    "pop": _pop,
    "index": lambda items, value: _even(items, "searching").index(value),
}
