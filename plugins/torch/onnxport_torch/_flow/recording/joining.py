"""Finds the one value that can stand for what several paths have made of a variable."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import CellType
from typing import Any

import torch

from onnxport_torch._flow.places.refusal import RefusalError, Site
from onnxport_torch._flow.recording.facts import formula_of
from onnxport_torch._flow.recording.heap import Heap, attributes_of, contents_of, is_same, refill
from onnxport_torch._flow.recording.lists import (
    SYMBOLIC,
    Run,
    as_tensor,
    concatenated,
    dtype_of_number,
    has_run,
    sizes_along,
    stacked,
)
from onnxport_torch._flow.recording.markers import FREE
from onnxport_torch._flow.recording.optional import Maybe, settled

UNSET: Any = object()
"""A variable that a path has not assigned. Python would not let that path read it, so any value will do."""
_PLAIN = (str, bytes, bool, int, float, frozenset, range, torch.dtype, torch.device)
Build = Callable[[], Any]


class Variables(dict[str, Any]):
    """The variables of one call. One that the paths before have left at odds is an error only when it is read."""

    __slots__ = ("_cells", "_outer")

    def __init__(self, outer: dict[str, Any], cells: dict[str, CellType] | None = None) -> None:
        super().__init__()
        self._outer, self._cells = outer, cells or {}

    def __getitem__(self, name: str) -> Any:
        if name in self:
            value = super().__getitem__(name)
        else:
            value = self._cells[name].cell_contents if name in self._cells else self._outer[name]
        if isinstance(value, ConflictError):
            raise value
        return settled(value)


class ConflictError(RefusalError):
    def __init__(self, what: str, sites: tuple[Site, ...], *, is_about_none: bool = False) -> None:
        self.is_about_none = is_about_none
        advice = "give it the same kind of value on each path, such as tensors with one dtype and number of axes"
        super().__init__(what, advice, sites)


@dataclass
class Slot:
    """A value that differs between paths, and so crosses a region's border as a tensor."""

    values: Sequence[Any]
    """One for each path."""
    like: Any
    shape: list[Any]
    of_numbers: bool = False
    sequence: type | None = None
    """For a list or tuple whose length differs, its type."""
    axis: int | None = None
    """As `Run.axis`."""
    is_sizes: bool = False
    """Whether it holds, in place of the items, their sizes along `axis`."""
    joined: Any = field(default=None, init=False)

    @property
    def dtype(self) -> torch.dtype:
        return dtype_of_number(self.like) or self.like.dtype

    @property
    def form(self) -> tuple[Any, ...]:
        return self.dtype, list(map(formula_of, self.shape)), self.of_numbers, self.sequence, self.axis

    def packed(self, path: int) -> torch.Tensor:
        value = self.values[path]
        if value is UNSET or (not value if self.sequence else self.shape and not torch.is_tensor(value)):
            shape = [0 if is_free(size) else size for size in self.shape]
            return torch.zeros(shape, dtype=self.dtype, device=getattr(self.like, "device", None))
        if self.sequence and self.axis is not None:
            return sizes_along(value, self.axis) if self.is_sizes else concatenated(value, self.axis)
        if self.sequence:
            return stacked(value)
        return as_tensor(value).to(self.dtype) if dtype_of_number(value) else value

    def receive(self, tensor: torch.Tensor) -> None:
        self.joined = tensor.item() if self.of_numbers and not self.sequence else tensor


def is_free(size: Any) -> bool:
    return isinstance(size, int) and size == FREE


def _described(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return f"a {str(value.dtype).removeprefix('torch.')} tensor with {value.dim()} axes"
    return repr(value) if value is None or isinstance(value, _PLAIN) else f"a {type(value).__name__}"


class Join:
    """Compares the states of a heap at the end of several paths. Once each slot has its value, `apply` stores them.

    `known` are the symbols that exist on all paths. If `widens_zero`, a sum that starts as 0 may become a tensor.
    Given `decided`, which answers conditions from the facts, None and another value become a `Maybe`. An int and a
    float then become a float, since a model often has a whole number as its default for what was not given.
    """

    def __init__(
        self,
        heap: Heap,
        states: Sequence[list[Any]],
        known: set[Any],
        site: Site,
        *,
        widens_zero: bool = False,
        decided: Callable[[Any], bool | None] | None = None,
    ) -> None:
        self._decided = decided
        self._heap, self._known, self._site, self._widens_zero = heap, known, site, widens_zero
        self.slots: list[Slot] = []
        self.conflicts: list[str] = []
        """The variables that were set before, and cannot be joined."""
        self.of_other_ranks: list[str] = []
        """The variables that hold a tensor on every path, but not with one number of axes."""
        self._outline: list[Any] = []
        self._changes: list[tuple[Any, Build]] = []
        rows = enumerate(zip(heap.containers, heap.start, *states, strict=True))
        changed: list[Any] = [
            (position, *row) for position, row in rows if not all(is_same(row[1], each) for each in row[2:])
        ]
        self._taken = {id(container) for _, container, *_ in changed}
        """The objects that a joined value must not be a copy of, since something else stands for them."""
        self._replaced: Any = None
        """What the variable that is being joined held at the start."""
        for position, container, start, *contents in changed:
            self._outline.append(position)
            if isinstance(container, Variables):
                build = self._variables(start, contents)
            else:
                build = self._value(contents, "an attribute or an item of a container")
            self._changes.append((container, build))

    @property
    def outline(self) -> list[Any]:
        """Equal for two joins that have the same slots in the same places."""
        return self._outline

    def apply(self) -> None:
        self._heap.restore()
        for container, build in self._changes:
            refill(container, build())

    def _variables(self, start: dict[str, Any], tables: Sequence[dict[str, Any]]) -> Build:
        builds: dict[str, Build] = {}
        for name in sorted({name for table in tables for name in table}, key=lambda name: (name not in start, name)):
            values, self._replaced = [table.get(name, UNSET) for table in tables], start.get(name)
            slots, outline = len(self.slots), len(self._outline)
            try:
                self._outline.append(name)
                builds[name] = self._value(values, f"'{name}'" if name.isidentifier() else "the result")
            except ConflictError as conflict:
                del self.slots[slots:], self._outline[outline:]
                self.conflicts += [name] * (values[0] is not UNSET and not isinstance(values[0], ConflictError))
                if all(map(torch.is_tensor, values)) and len({each.dtype for each in values}) == 1:
                    self.of_other_ranks.append(name)
                builds[name] = _constant(conflict)
        self._replaced = None
        return lambda: {name: build() for name, build in builds.items()}

    def _value(self, values: Sequence[Any], name: str) -> Build:
        present = [value for value in values if value is not UNSET]
        first, complete = present[0], len(present) == len(values)
        if earlier := next((value for value in present if isinstance(value, ConflictError)), None):
            sites = tuple(dict.fromkeys((*earlier.sites, self._site)))
            raise ConflictError(earlier.feature, sites, is_about_none=earlier.is_about_none)
        is_everywhere = complete or self._heap.references_to(first) or not _is_computed(first)
        if is_everywhere and all(self._is_equal(first, value) for value in present):
            return _constant(first)
        if self._decided and any(value is None or type(value) is Maybe for value in present):
            return self._maybe(values, name, self._decided)
        if all(torch.is_tensor(value) or dtype_of_number(value) for value in present):
            return self._slot(self._single(values, present, name))
        odd = next((value for value in present if type(value) is not type(first)), UNSET)
        if odd is not UNSET or callable(first) or not (isinstance(first, tuple) or self._may_copy(present)):
            raise self._conflict(name, first, present[-1] if odd is UNSET else odd)
        if isinstance(first, list | tuple):
            return self._sequence(values, present, name)
        return self._record(values, present, name)

    def _maybe(self, values: Sequence[Any], name: str, decided: Callable[[Any], bool | None]) -> Build:
        flags = [each.is_set if type(each) is Maybe else each is not None and each is not UNSET for each in values]
        inner = [each.value if type(each) is Maybe else UNSET if each is None else each for each in values]
        is_set, value = self._value(flags, name), self._value(inner, name)
        return lambda: Maybe(is_set(), value(), decided)

    def _may_copy(self, objects: Sequence[Any]) -> bool:
        """Whether a new object can take the place of these, with no other name left to see the old ones change."""
        for each in objects:
            if id(each) in self._taken or self._heap.references_to(each) > (each is self._replaced):
                return False
        self._taken.update(map(id, objects))
        return True

    def _is_equal(self, first: Any, second: Any) -> bool:
        if first is second or type(first) is not type(second):
            return first is second
        if isinstance(first, SYMBOLIC):
            return bool(formula_of(first) == formula_of(second)) and formula_of(first).free_symbols <= self._known
        return isinstance(first, _PLAIN) and bool(first == second)

    def _conflict(self, name: str, first: Any, second: Any) -> ConflictError:
        one, other = _described(first), _described(second)
        other = "another" if one == other else other
        return ConflictError(
            f"paths on which {name} becomes {one} and {other}",
            (self._site,),
            is_about_none=first is None or second is None,
        )

    def _slot(self, slot: Slot) -> Build:
        self.slots.append(slot)
        self._outline.append(slot.form)
        return lambda: slot.joined

    def _shape(self, shapes: Sequence[Sequence[Any]]) -> list[Any]:
        columns = zip(*shapes, strict=True)
        formulas = ((sizes[0], set(map(formula_of, sizes))) for sizes in columns)
        return [size if len(seen) == 1 and seen.pop().free_symbols <= self._known else FREE for size, seen in formulas]

    def _single(self, values: Sequence[Any], present: Sequence[Any], name: str) -> Slot:
        tensors = [value for value in present if isinstance(value, torch.Tensor)]
        if not tensors:
            like = next((value for value in present if dtype_of_number(value) == torch.float64), present[0])
            if len({dtype_of_number(value) == torch.bool for value in present}) > 1:
                raise self._conflict(name, present[0], present[-1])
            if len(set(map(dtype_of_number, present))) > 1 and not self._widens_zero and not self._decided:
                raise self._conflict(name, present[0], present[-1])
            return Slot(values, like, [], of_numbers=True)
        like = tensors[0]
        for value in present:
            if isinstance(value, torch.Tensor):
                fits = (value.dtype, value.dim()) == (like.dtype, like.dim())
            else:
                fits = self._widens_zero and not isinstance(value, SYMBOLIC) and value == 0
            if not fits:
                raise self._conflict(name, like, value)
        return Slot(values, like, self._shape([tensor.shape for tensor in tensors]))

    def _sequence(self, values: Sequence[Any], present: Sequence[Any], name: str) -> Build:
        kind, length = type(present[0]), len(present[0])
        if any(len(value) != length or has_run(value) for value in present):
            return self._run(values, present, name)
        columns = [[value if value is UNSET else value[index] for value in values] for index in range(length)]
        builds = []
        for index, column in enumerate(columns):
            self._outline.append(index)
            builds.append(self._value(column, name))
        if hasattr(kind, "_fields"):
            return lambda: kind(*(build() for build in builds))
        return lambda: kind([build() for build in builds])

    def _run(self, values: Sequence[Any], present: Sequence[Any], name: str) -> Build:
        kind = type(present[0])
        items = [item for value in present for item in value]
        kinds = set(map(_kind_of_item, items))
        uneven = ConflictError(f"paths that leave {name} with different numbers of unlike items", (self._site,))
        if len(kinds) != 1 or None in kinds or kind not in (list, tuple):
            raise uneven
        shape = self._shape([item.item_shape if type(item) is Run else getattr(item, "shape", ()) for item in items])
        like = items[0].data if type(items[0]) is Run else items[0]
        of_numbers = items[0].of_numbers if type(items[0]) is Run else not torch.is_tensor(like)
        ragged = [axis for axis, size in enumerate(shape) if is_free(size)]
        ragged = sorted({*ragged, *(item.axis for item in items if type(item) is Run and item.axis is not None)})
        if len(ragged) > 1:
            raise uneven
        if not ragged:
            rows = self._slot(Slot(values, like, [FREE, *shape], of_numbers, kind))
            return lambda: kind([Run(rows(), of_numbers=of_numbers)])
        (axis,), shape[ragged[0]] = ragged, FREE
        data = self._slot(Slot(values, like, shape, of_numbers, kind, axis))
        sizes = self._slot(Slot(values, 0, [FREE], True, kind, axis, is_sizes=True))
        return lambda: kind([Run(data(), axis, sizes())])

    def _record(self, values: Sequence[Any], present: Sequence[Any], name: str) -> Build:
        """A dict, or an object with attributes, or one that is both."""
        first = present[0]
        has_items, has_attributes = isinstance(first, dict), attributes_of(first) is not None
        if not has_items and not has_attributes:
            raise self._conflict(name, first, present[-1])
        items = self._table(values, contents_of, name) if has_items else dict
        attributes = self._table(values, vars, name) if has_attributes else dict

        def build() -> Any:
            made = copy.copy(first)
            if has_items:
                refill(made, items())
            if has_attributes:
                vars(made).update(attributes())
            return made

        return build

    def _table(self, values: Sequence[Any], read: Callable[[Any], dict[Any, Any]], name: str) -> Build:
        tables = [value if value is UNSET else read(value) for value in values]
        keys, *others = (table.keys() for table in tables if table is not UNSET)
        if odd := [key for other in others for key in other ^ keys]:
            raise ConflictError(f"paths of which only some set {odd[0]!r}", (self._site,))
        builds = {}
        for key in keys:
            self._outline.append(key)
            builds[key] = self._value([table if table is UNSET else table[key] for table in tables], repr(key))
        return lambda: {key: build() for key, build in builds.items()}


def _constant(value: Any) -> Build:
    return lambda: value


def _is_computed(value: Any) -> bool:
    """Whether `value` may hold something that exists on one path only."""
    is_record = type(value) is Maybe or (attributes_of(value) is not None and not callable(value))
    return is_record or isinstance(value, (torch.Tensor, list, tuple, dict, *SYMBOLIC))


def _kind_of_item(item: Any) -> tuple[Any, ...] | None:
    if type(item) is Run:
        return item.data.dtype, len(item.item_shape), item.of_numbers
    if isinstance(item, torch.Tensor):
        return item.dtype, item.dim(), False
    return (dtype, 0, True) if (dtype := dtype_of_number(item)) else None
