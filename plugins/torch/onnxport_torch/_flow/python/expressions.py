"""What rewritten expressions call. On ordinary values each method does just what Python would."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import nn

from onnxport_torch._flow.recording.joining import Variables
from onnxport_torch._flow.recording.lists import SYMBOLIC, Run, dtype_of_number, has_run, refuse_list, series_of, truth
from onnxport_torch._flow.recording.regions import Recorder, both, either, negated
from onnxport_torch._flow.refusal import Site

Place = tuple[int, int]
Later = Callable[[], Any]
_LISTS = (list, tuple, nn.ModuleList, nn.Sequential, nn.ParameterList)
_VALUE = "<value>"


class Expressions:
    __slots__ = ("_adapt", "_file", "_recorder", "_roots")

    def __init__(self, recorder: Recorder, adapt: Callable[[Any], Any], file: str, roots: Sequence[Any]) -> None:
        self._recorder, self._adapt, self._file, self._roots = recorder, adapt, file, roots

    def truth(self, _: Place, value: Any) -> Any:
        return truth(value)

    def negation(self, _: Place, condition: Any) -> Any:
        return negated(condition)

    def identity(self, _: Place, value: Any, constant: Any) -> Any:
        if isinstance(value, torch.SymBool) and isinstance(constant, bool):
            return value if constant else negated(value)
        return value is constant

    def equality(self, _: Place, is_equal: bool, first: Any, second: Any) -> Any:
        """Shapes are compared as a whole, where Python would ask about one size after another."""
        is_alike = any(isinstance(first, kind) and isinstance(second, kind) for kind in (tuple, list))
        if not is_alike or not any(isinstance(item, (*SYMBOLIC, Run)) for item in (*first, *second)):
            return first == second if is_equal else first != second
        if has_run(first) or has_run(second):
            refuse_list("comparing")
        pairs = (truth(one == other) for one, other in zip(first, second, strict=True))
        equal = len(first) == len(second) and functools.reduce(both, pairs, True)
        return equal if is_equal else negated(equal)

    def selection(self, place: Place, candidates: Iterable[tuple[Any, Later]]) -> list[Any]:
        """The items of a list comprehension with a condition."""
        found: list[Any] = []
        for condition, item in candidates:
            sides = [lambda item=item: found.append(item()), lambda: None]
            self._recorder.branch(condition, sides, [found, item, *self._roots], Site(self._file, *place))
        return found

    def membership(self, _: Place, value: Any, collection: Any) -> Any:
        if has_run(collection):
            refuse_list("searching")
        if isinstance(collection, torch.Tensor):
            return truth((collection == value).any())
        if isinstance(value, SYMBOLIC) and isinstance(collection, list | tuple | set | frozenset | range):
            return functools.reduce(either, (truth(value == item) for item in collection), False)
        return value in collection

    def choice(self, place: Place, condition: Any, then: Later, otherwise: Later) -> Any:
        site = Site(self._file, *place)
        condition = self._recorder.settled(condition, site)
        if isinstance(condition, bool):
            return then() if condition else otherwise()
        result = Variables({})
        sides = [functools.partial(_store, result, side) for side in (then, otherwise)]
        self._recorder.branch(condition, sides, [result, then, otherwise, *self._roots], site)
        return result[_VALUE]

    def logic(self, place: Place, is_and: bool, first: Any, second: Later) -> Any:
        def short() -> Any:
            return (not is_and) if isinstance(first, torch.SymBool) else first

        return self.choice(place, truth(first), *((second, short) if is_and else (short, second)))

    def callee(self, _: Place, function: Any) -> Any:
        return self._adapt(function)

    def readable(self, place: Place, container: Any) -> Any:
        return _Items(container, self._recorder, Site(self._file, *place)) if isinstance(container, _LISTS) else container

    def writable(self, _: Place, container: Any) -> Any:
        if has_run(container):
            refuse_list("changing an item of")
        return container

    def comprehension(self, place: Place, items: Any, run: Callable[[Any], Any]) -> Any:
        if (series := series_of(items)) is None:
            return run(items)
        found: list[Any] = []

        def step(index: Any) -> bool:
            found.extend(run([series.at(index)]))
            return True

        self._recorder.loop(series.count, True, step, [found, run, *self._roots], Site(self._file, *place))
        return found


def _store(variables: Variables, compute: Later) -> None:
    variables[_VALUE] = compute()


class _Items:
    """A list or its like, for an index or a length that may only be known at run time."""

    def __init__(self, items: Any, recorder: Recorder, site: Site) -> None:
        self._items, self._recorder, self._site = items, recorder, site

    def __getitem__(self, index: Any) -> Any:
        items = self._items
        if torch.is_tensor(index) and not isinstance(index, slice) and index.numel() == 1:
            index = index.item()
        if (series := series_of(items)) is not None:
            is_plain = isinstance(index, int) and -len(items) <= index < len(items)
            if is_plain and not has_run(items[index:] if index < 0 else items[: index + 1]):
                return items[index]
            found = series[index]
            return type(items)([Run(found.stacked(), of_numbers=found.of_numbers)]) if isinstance(index, slice) else found
        if not isinstance(index, torch.SymInt):
            return items[index]
        return _chosen(list(items), index % len(items), self._recorder, self._site)


def _chosen(options: list[Any], index: Any, recorder: Recorder, site: Site) -> Any:
    if all(option is options[0] for option in options):
        return options[0]
    if all(isinstance(option, torch.Tensor) for option in options):
        return torch.stack(options)[index]
    if len(dtypes := set(map(dtype_of_number, options))) == 1 and None not in dtypes:
        return torch.tensor(options, dtype=dtypes.pop())[index].item()
    return Choice(options, index, recorder, site)


class Choice:
    """One of several layers. Calling it records a branch for each, of which only the chosen one runs."""

    __slots__ = ("_index", "_options", "_recorder", "_site")

    def __init__(self, options: list[Any], index: Any, recorder: Recorder, site: Site) -> None:
        self._options, self._index, self._recorder, self._site = options, index, recorder, site

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return _chosen([getattr(each, name) for each in self._options], self._index, self._recorder, self._site)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        result = Variables({})
        for position, option in enumerate(self._options):
            call = functools.partial(_store, result, functools.partial(option, *args, **kwargs))
            roots = [result, option, args, kwargs]
            self._recorder.branch(self._index == position, [call, lambda: None], roots, self._site)
        return result[_VALUE]
