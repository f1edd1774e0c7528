"""What rewritten expressions call. On ordinary values each method does just what Python would."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from onnxport_torch._flow.places.refusal import Site
from onnxport_torch._flow.python.choosing import COLLECTIONS, VALUE, Items, NumberedName, by_number, numbered, store
from onnxport_torch._flow.recording.joining import Variables
from onnxport_torch._flow.recording.lists import (
    SYMBOLIC,
    Run,
    as_tensor,
    dtype_of_number,
    has_run,
    larger,
    refuse_list,
    series_of,
    truth,
)
from onnxport_torch._flow.recording.regions import Recorder, both, either, negated

Place = tuple[int, int]
Later = Callable[[], Any]


class Expressions:
    __slots__ = ("_adapt", "_file", "_recorder", "_roots", "_variables")

    def __init__(
        self, recorder: Recorder, adapt: Callable[[Any], Any], file: str, variables: Variables, roots: Sequence[Any]
    ) -> None:
        self._recorder, self._adapt, self._file, self._roots = recorder, adapt, file, roots
        self._variables = variables

    def truth(self, _: Place, value: Any) -> Any:
        return truth(value)

    def negation(self, _: Place, condition: Any) -> Any:
        return negated(condition)

    def assignment(self, _: Place, name: str, value: Any) -> Any:
        self._variables[name] = value
        return value

    def repetition(self, _: Place, items: Any, count: Any) -> Any:
        if not isinstance(count, torch.SymInt) or len(items) != 1 or has_run(items):
            return items * count
        if not torch.is_tensor(items[0]) and not dtype_of_number(items[0]):
            return items * count
        row = as_tensor(items[0])
        return type(items)([Run(row.expand(larger(count, 0), *row.shape), of_numbers=row is not items[0])])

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

        def add(item: Later) -> None:
            found.append(item())

        for condition, item in candidates:
            sides: list[Later] = [functools.partial(add, item), lambda: None]
            self._recorder.branch(condition, sides, [found, item, *self._roots], Site(self._file, *place))
        return found

    def membership(self, _: Place, value: Any, collection: Any) -> Any:
        if has_run(collection):
            refuse_list("searching")
        if isinstance(collection, torch.Tensor):
            return truth((collection == value).any())
        if isinstance(value, NumberedName):
            value, collection = value.number, value.numbers_in(collection)
        if isinstance(value, SYMBOLIC) and isinstance(collection, list | tuple | set | frozenset | range | dict):
            return functools.reduce(either, (truth(value == item) for item in collection), False)
        return value in collection

    def choice(self, place: Place, condition: Any, then: Later, otherwise: Later) -> Any:
        site = Site(self._file, *place)
        condition = self._recorder.settled(condition, site)
        if isinstance(condition, bool):
            return then() if condition else otherwise()
        result = Variables({})
        sides = [functools.partial(store, result, side) for side in (then, otherwise)]
        self._recorder.branch(condition, sides, [result, then, otherwise, *self._roots], site)
        return result[VALUE]

    def logic(self, place: Place, is_and: bool, first: Any, second: Later) -> Any:
        def short() -> Any:
            return (not is_and) if isinstance(first, torch.SymBool) else first

        return self.choice(place, truth(first), *((second, short) if is_and else (short, second)))

    def text(self, _: Place, before: str, value: Any, after: str) -> str:
        return numbered(before, value, after) or f"{before}{value}{after}"

    def callee(self, place: Place, function: Any) -> Any:
        if function is getattr:
            return functools.partial(self._attribute, Site(self._file, *place))
        return _text_of if function is str else self._adapt(function)

    def _attribute(self, site: Site, owner: Any, name: str, *default: Any) -> Any:
        if not isinstance(name, NumberedName) or default:
            return getattr(owner, name, *default)
        options = {number: getattr(owner, key) for number, key in name.numbers_in(dir(owner)).items()}
        return by_number(options, name.number, self._recorder, site)

    def readable(self, place: Place, container: Any) -> Any:
        return (
            Items(container, self._recorder, Site(self._file, *place))
            if isinstance(container, COLLECTIONS)
            else container
        )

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


def _text_of(*args: Any, **kwargs: Any) -> str:
    return (len(args) == 1 and isinstance(args[0], torch.SymInt) and numbered("", args[0], "")) or str(*args, **kwargs)
