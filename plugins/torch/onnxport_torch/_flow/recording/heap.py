"""The Python objects that a region may change, so that each side of a branch can start from the same ones."""

from __future__ import annotations

import collections
import enum
import logging
import types
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import nn

from onnxport_torch._base import private

CONTAINERS = (dict, list, set, collections.deque)
_OPAQUE = (torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool, type, enum.Enum, logging.Logger)
_CODE = (types.ModuleType, types.FunctionType)


def attributes_of(value: Any) -> dict[str, Any] | None:
    found = None if isinstance(value, (*_OPAQUE, *_CODE)) else getattr(value, "__dict__", None)
    return found if isinstance(found, dict) else None


def contents_of(container: Any) -> Any:
    if isinstance(container, dict):
        return dict(dict.items(container))
    return frozenset(container) if isinstance(container, set) else list(container)


def refill(container: Any, contents: Any) -> None:
    # A subclass may forbid changes, or do more than store them.
    base: Any = next(kind for kind in (collections.OrderedDict, *CONTAINERS) if isinstance(container, kind))
    base.clear(container)
    if isinstance(container, dict):
        for key, item in contents.items():
            base.__setitem__(container, key, item)
    else:
        (base.update if base is set else base.extend)(container, contents)


def is_same(first: Any, second: Any) -> bool:
    """Whether two results of `contents_of` hold the very same objects."""
    if isinstance(first, frozenset):
        return bool(first == second)
    if isinstance(first, dict):
        return list(first) == list(second) and all(item is second[key] for key, item in first.items())
    return len(first) == len(second) and all(one is other for one, other in zip(first, second, strict=True))


class Heap:
    """All containers, and tables of attributes, that can be reached from `roots`."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self.containers: list[Any] = []
        self.tensors: list[torch.Tensor] = []
        self.iterators: list[Any] = []
        self._references: collections.Counter[int] = collections.Counter()
        self._kept: list[Any] = []
        waiting = list(roots)
        while waiting:
            value = waiting.pop()
            if isinstance(value, torch.Tensor):
                self.tensors.append(value)
            if value is None or isinstance(value, (str, int, float, *_OPAQUE)):
                continue
            self._references[id(value)] += 1
            if self._references[id(value)] == 1:
                self._kept.append(value)
                waiting += self._visit(value)
        self.start = self.read()

    def _visit(self, value: Any) -> list[Any]:
        if isinstance(value, types.MethodType):
            return [value.__self__]
        if isinstance(value, types.FunctionType):
            return [cell.cell_contents for cell in value.__closure__ or () if cell != types.CellType()]
        if isinstance(value, Iterator):
            self.iterators.append(value)
        attributes = attributes_of(value)
        if isinstance(value, nn.Module):
            # A recurrent layer refreshes its own list of weights.
            self.containers += [] if isinstance(value, nn.RNNBase) else [attributes]
            own = [item for name, item in vars(value).items() if name not in private.MODULE_INTERNALS]
            return [*own, private.buffer_table(value), private.parameter_table(value), *value.children()]
        if isinstance(value, CONTAINERS):
            self.containers.append(value)
        if isinstance(value, dict) and "__builtins__" in value:
            # A module's loader and spec are not its state, and can lead to all of the program.
            return [item for name, item in value.items() if not str(name).startswith("__")]
        items = (
            dict.values(value) if isinstance(value, dict) else value if isinstance(value, (tuple, *CONTAINERS)) else ()
        )
        return [*items, attributes]

    def references_to(self, value: Any) -> int:
        """0 for what was made after the start."""
        return self._references[id(value)]

    def read(self) -> list[Any]:
        return list(map(contents_of, self.containers))

    def restore(self) -> None:
        for container, contents in zip(self.containers, self.start, strict=True):
            if not is_same(contents_of(container), contents):
                refill(container, contents)
