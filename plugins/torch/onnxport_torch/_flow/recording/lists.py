"""Lists and other sequences whose length is only known at run time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import torch

from onnxport_torch._flow.places.refusal import RefusalError, Site
from onnxport_torch._flow.recording import markers

NUMBERS: dict[torch.dtype, tuple[type, ...]] = {
    torch.bool: (bool, torch.SymBool),
    torch.int64: (int, torch.SymInt),
    torch.float64: (float, torch.SymFloat),
}
SYMBOLIC = (torch.SymBool, torch.SymInt, torch.SymFloat)
larger: Callable[[Any, Any], Any] = torch.sym_max
smaller: Callable[[Any, Any], Any] = torch.sym_min


def dtype_of_number(value: Any) -> torch.dtype | None:
    return next((dtype for dtype, kinds in NUMBERS.items() if type(value) in kinds), None)


def as_tensor(value: Any) -> torch.Tensor:
    return value if isinstance(value, torch.Tensor) else torch.scalar_tensor(value, dtype=dtype_of_number(value))


def truth(value: Any) -> Any:
    """`bool(value)`, or a `SymBool` where that is only known at run time."""
    if isinstance(value, torch.Tensor):
        value = (value if value.dtype == torch.bool else value != 0).item()
    if isinstance(value, Series) or (has_run(value) and all(type(item) is Run for item in value)):
        value = series_of(value).count  # type: ignore[union-attr]
    if isinstance(value, SYMBOLIC):
        return value if isinstance(value, torch.SymBool) else value != 0
    return bool(value)


def refuse_list(use: str, place: Site | None = None) -> NoReturn:
    raise RefusalError(
        f"{use} a list whose length is only known at run time",
        "append to the list, and turn it into one tensor with torch.stack or torch.cat",
        place=place,
    )


class Run:
    """Stands in a real list for any number of items in a row, so that the list can still be appended to."""

    __slots__ = ("axis", "data", "of_numbers", "sizes")

    def __init__(
        self, data: torch.Tensor, axis: int | None = None, sizes: Any = None, *, of_numbers: bool = False
    ) -> None:
        self.data, self.of_numbers = data, of_numbers
        self.sizes = sizes
        """Those of the items along `axis`, as a tensor."""
        self.axis = axis
        """None if `data` is the items stacked. Else they differ in size along this axis, and are concatenated."""

    @property
    def item_shape(self) -> list[Any]:
        return list(self.data.shape[self.axis is None :])

    def joined(self, axis: int) -> torch.Tensor:
        """The items, concatenated."""
        axis %= len(self.item_shape)
        if self.axis is None:
            return self.data.movedim(0, axis).flatten(axis, axis + 1)
        if axis != self.axis:
            refuse_list("concatenating, along another axis than the one in which its tensors differ,")
        return self.data


def has_run(value: Any) -> bool:
    return isinstance(value, list | tuple) and any(type(item) is Run for item in value)


def ragged_axis(items: Sequence[Any]) -> int | None:
    return next((item.axis for item in items if type(item) is Run and item.axis is not None), None)


def sizes_along(items: Sequence[Any], axis: int) -> torch.Tensor:
    def sizes(item: Any) -> Any:
        if type(item) is not Run:
            return as_tensor(item.shape[axis]).unsqueeze(0)
        return as_tensor(item.item_shape[axis]).expand(item.data.shape[0]) if item.axis is None else item.sizes

    return torch.cat(list(map(sizes, items)))


def _holding(copy: torch.Tensor, items: Sequence[Any]) -> torch.Tensor:
    """In Python the list would hold the tensors themselves, so a later write to either must be noticed."""
    tensors = [item.data if type(item) is Run else item for item in items]
    markers.mark([copy, *filter(torch.is_tensor, tensors)], markers.HOLDS, 0, 0)
    return copy


def stacked(items: Sequence[Any]) -> torch.Tensor:
    if (axis := ragged_axis(items)) is not None:
        # torch.stack would refuse them unless their sizes turn out equal.
        sizes = sizes_along(items, axis)
        size: Any = sizes[0].item()
        return torch.unflatten(concatenated(items, axis), axis, (sizes.shape[0], size)).movedim(axis, 0)
    parts = [item.data if type(item) is Run else as_tensor(item).unsqueeze(0) for item in items]
    return _holding(torch.cat(parts), items) if len(parts) > 1 else parts[0]


def concatenated(items: Sequence[Any], axis: int) -> torch.Tensor:
    return _holding(torch.cat([item.joined(axis) if type(item) is Run else item for item in items], axis), items)


class Series:
    """What `range`, `zip` and their like give if their length is dynamic: a count, and the item at any index."""

    __slots__ = ("_rows", "at", "count", "of_numbers")

    def __init__(
        self, count: Any, at: Callable[[Any], Any], rows: Callable[[], Any] | None = None, *, of_numbers: bool = False
    ) -> None:
        self.count, self.at, self._rows, self.of_numbers = count, at, rows, of_numbers

    def stacked(self) -> torch.Tensor:
        return torch.stack(list(map(as_tensor, self))) if self._rows is None else self._rows()

    def __iter__(self) -> Iterator[Any]:
        """For code that must have each item, which fixes the count."""
        return iter([self.at(index) for index in range(self.count)])

    def __len__(self) -> int:
        return int(self.count)

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, slice):
            return self.at(index if isinstance(index, int) and index >= 0 else index % self.count)
        if self._rows is not None:
            rows = self._rows().flip(0) if index == slice(None, None, -1) else self._rows()[index]
            return rows_of(rows, as_numbers=self.of_numbers)
        if index == slice(None, None, -1):
            return Series(self.count, lambda position: self.at(self.count - 1 - position))
        if index.step is not None:
            refuse_list("taking steps through")
        start = 0 if index.start is None else self._clamped(index.start)
        stop = self.count if index.stop is None else self._clamped(index.stop)
        return Series(larger(stop - start, 0), lambda position: self.at(start + position))

    def index(self, value: Any) -> Any:
        return (self.stacked() == value).int().argmax().item()

    def _clamped(self, index: Any) -> Any:
        return larger(self.count + index, 0) if index < 0 else smaller(index, self.count)


def rows_of(tensor: torch.Tensor, axis: int = 0, *, as_numbers: bool = False) -> Series:
    def row(index: Any) -> Any:
        found = tensor.select(axis, index)
        return found.tolist() if as_numbers else found

    return Series(tensor.shape[axis], row, lambda: tensor.movedim(axis, 0), of_numbers=as_numbers)


def pieces_of(tensor: torch.Tensor, axis: int, sizes: torch.Tensor) -> Series:
    starts = sizes.cumsum(0) - sizes

    def piece(index: Any) -> torch.Tensor:
        positions = torch.arange(sizes[index].item(), device=tensor.device) + starts[index]
        return _holding(tensor.index_select(axis, positions), [tensor])

    return Series(sizes.shape[0], piece)


def series_of(value: Any) -> Series | None:
    """`value` as a series, if it is a sequence whose length is dynamic."""
    if isinstance(value, torch.Tensor) and value.dim() and isinstance(value.shape[0], torch.SymInt):
        return rows_of(value)
    if has_run(value) and (axis := ragged_axis(value)) is not None:
        return pieces_of(concatenated(value, axis), axis, sizes_along(value, axis))
    if has_run(value):
        return rows_of(stacked(value), as_numbers=any(type(item) is Run and item.of_numbers for item in value))
    return value if isinstance(value, Series) else None
