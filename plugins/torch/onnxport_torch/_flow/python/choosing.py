"""Picks an item of a list or a dict, such as an expert, by a number that is only known at run time."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import nn
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

from onnxport_torch._flow.places.refusal import RefusalError, Site
from onnxport_torch._flow.python.editing import replace_item
from onnxport_torch._flow.recording.joining import Variables
from onnxport_torch._flow.recording.lists import Run, dtype_of_number, has_run, refuse_list, series_of
from onnxport_torch._flow.recording.regions import Recorder

_TABLES = (dict, nn.ModuleDict, nn.ParameterDict)
COLLECTIONS = (list, tuple, nn.ModuleList, nn.Sequential, nn.ParameterList, *_TABLES)
VALUE = "<value>"


def store(variables: Variables, compute: Callable[[], Any]) -> None:
    variables[VALUE] = compute()


class NumberedName(str):
    """A text with a dynamic number in it."""

    number: Any
    pattern: str

    def numbers_in(self, keys: Iterable[Any]) -> dict[int, str]:
        """The keys that it may be, by the number that makes it so."""
        matches = (re.fullmatch(self.pattern, key) for key in keys if isinstance(key, str))
        return {int(match[1]): match[0] for match in matches if match}

    def __hash__(self) -> int:
        if has_free_unbacked_symbols(self.number):
            raise RefusalError("this use of a name that is made from a tensor's value", "look it up with [ ]")
        return super().__hash__()


def numbered(before: str, value: Any, after: str) -> NumberedName | None:
    if isinstance(value, torch.Tensor) and not value.dim() and value.dtype in (torch.int32, torch.int64):
        value = value.item()
    if not isinstance(value, torch.SymInt):
        return None
    name = NumberedName(f"{before}{value}{after}")
    name.number, name.pattern = value, rf"{re.escape(before)}(0|-?[1-9]\d*){re.escape(after)}"
    return name


class Items:
    """A collection, for an index or a length that may only be known at run time."""

    def __init__(self, items: Any, recorder: Recorder, site: Site) -> None:
        self._items, self._recorder, self._site = items, recorder, site

    def __getitem__(self, index: Any) -> Any:
        items = self._items
        if isinstance(items, _TABLES):
            return self._by_key(index)
        if isinstance(index, torch.Tensor):
            index = index.item()
        if has_run(items):
            return self._of_dynamic_list(index)
        if not isinstance(index, torch.SymInt):
            return items[index]
        return by_number(dict(enumerate(items)), index % len(items), self._recorder, self._site)

    def __setitem__(self, index: Any, value: Any) -> None:
        index = index.item() if isinstance(index, torch.Tensor) else index
        if has_run(self._items):
            replace_item(self._items, index, value)
        elif isinstance(index, torch.SymInt):
            for number in range(len(self._items)):
                sides: list[Any] = [functools.partial(self._items.__setitem__, number, value), lambda: None]
                self._recorder.branch(index % len(self._items) == number, sides, [self._items, value], self._site)
        else:
            self._items[index] = value

    def __delitem__(self, index: Any) -> None:
        if has_run(self._items):
            refuse_list("deleting from")
        del self._items[index]

    def _by_key(self, key: Any) -> Any:
        items = self._items
        if isinstance(key, torch.SymInt):
            options, number = {each: items[each] for each in items if type(each) is int}, key
        elif isinstance(key, NumberedName) and (names := key.numbers_in(items)):
            options, number = {each: items[name] for each, name in names.items()}, key.number
        else:
            return items[key]
        return by_number(options, number, self._recorder, self._site)

    def _of_dynamic_list(self, index: Any) -> Any:
        items = self._items
        is_near_an_end = isinstance(index, int) and -len(items) <= index < len(items)
        if is_near_an_end and not has_run(items[index:] if index < 0 else items[: index + 1]):
            return items[index]
        found = series_of(items)[index]  # type: ignore[index]
        return type(items)([Run(found.stacked(), of_numbers=found.of_numbers)]) if isinstance(index, slice) else found


def by_number(options: dict[int, Any], number: Any, recorder: Recorder, site: Site) -> Any:
    """`options[number]`."""
    values = list(options.values())
    if not values:
        raise KeyError(number)
    if all(each is values[0] for each in values):
        return values[0]
    if len(dtypes := set(map(dtype_of_number, values))) == 1 and None not in dtypes:
        return torch.tensor(values, dtype=dtypes.pop())[_position(options, number)].item()
    if all(isinstance(each, torch.Tensor) for each in values):
        return torch.stack(values)[_position(options, number)]
    if not all(map(callable, values)):
        advice = "choose among layers, tensors of one shape or numbers, or write if statements"
        raise RefusalError("a choice among such objects by a number that is only known at run time", advice, place=site)
    return Choice(options, number, recorder, site)


def _position(options: dict[int, Any], number: Any) -> Any:
    if list(options) == list(range(len(options))):
        return number
    return (torch.tensor(list(options)) == number).int().argmax().item()


class Choice:
    """One of several layers. Calling it records a branch for each, of which only the chosen one runs."""

    __slots__ = ("_number", "_options", "_recorder", "_site")

    def __init__(self, options: dict[int, Any], number: Any, recorder: Recorder, site: Site) -> None:
        self._options, self._number, self._recorder, self._site = options, number, recorder, site

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        attributes = {number: getattr(each, name) for number, each in self._options.items()}
        return by_number(attributes, self._number, self._recorder, self._site)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        result = Variables({})
        for number, option in self._options.items():
            call = functools.partial(store, result, functools.partial(option, *args, **kwargs))
            roots = [result, option, args, kwargs]
            self._recorder.branch(self._number == number, [call, lambda: None], roots, self._site)
        return result[VALUE]
