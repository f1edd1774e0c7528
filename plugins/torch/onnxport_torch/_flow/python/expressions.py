"""What rewritten expressions call. On ordinary values each method does just what Python would."""

from __future__ import annotations

import functools
import logging
import warnings
from collections.abc import Callable, Iterable, Sequence
from types import FunctionType, MethodType
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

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
    stacked,
    truth,
)
from onnxport_torch._flow.recording.optional import Maybe, settled
from onnxport_torch._flow.recording.regions import Recorder, both, either, negated

Place = tuple[int, int]
Later = Callable[[], Any]
_LEVELS = ("debug", "info", "warning", "error")


INTERPRETED = "_onnxport_interpreted"
"""An attribute of the functions that the interpreter makes."""


def is_interpreted(function: Any) -> bool:
    function = vars(function).get("forward") if isinstance(function, torch.nn.Module) else function
    return isinstance(function, FunctionType | MethodType) and hasattr(function, INTERPRETED)


class Expressions:
    __slots__ = ("_adapt", "_file", "_recorder", "_roots", "_variables")

    def __init__(
        self, recorder: Recorder, adapt: Callable[[Any], Any], file: str, variables: Variables, roots: Sequence[Any]
    ) -> None:
        self._recorder, self._adapt, self._file, self._roots = recorder, adapt, file, roots
        self._variables = variables

    def truth(self, place: Place, value: Any) -> Any:
        if type(value) is Maybe:
            return self.choice(place, value.is_set, lambda: truth(value.value), lambda: False)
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
        if type(value) is Maybe:
            return (
                negated(value.is_set)
                if constant is None
                else both(value.is_set, self.identity(_, value.value, constant))
            )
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
        adapted = _text_of if function is str else self._adapt(function)
        if not self._recorder.plan.joins_none or is_interpreted(adapted):
            return adapted
        return functools.partial(self._call_each_way, place, adapted)

    def _call_each_way(self, place: Place, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Code that is not interpreted gets a `Maybe` as its value in one branch, and as None in the other."""
        args, kwargs = tuple(map(settled, args)), {name: settled(each) for name, each in kwargs.items()}
        maybe = next((each for each in (*args, *kwargs.values()) if type(each) is Maybe), None)
        if maybe is None:
            return function(*args, **kwargs)

        def given(value: Any) -> Any:
            keywords = {name: value if each is maybe else each for name, each in kwargs.items()}
            return self._call_each_way(
                place, function, *(value if each is maybe else each for each in args), **keywords
            )

        return self.choice(place, maybe.is_set, lambda: given(maybe.value), lambda: given(None))

    def _attribute(self, site: Site, owner: Any, name: str, *default: Any) -> Any:
        if not isinstance(name, NumberedName) or default:
            return getattr(owner, name, *default)
        options = {number: getattr(owner, key) for number, key in name.numbers_in(dir(owner)).items()}
        return by_number(options, name.number, self._recorder, site)

    def readable(self, place: Place, container: Any) -> Any:
        container = container.value if type(container) is Maybe else container
        return (
            Items(container, self._recorder, Site(self._file, *place))
            if isinstance(container, COLLECTIONS)
            else container
        )

    def writable(self, place: Place, container: Any) -> Any:
        return self.readable(place, container) if isinstance(container, list) else container

    def is_message(self, _: Place, function: Any) -> bool:
        """Whether a call only tells the user something. Its text often has a tensor's value in it."""
        is_logged = isinstance(getattr(function, "__self__", None), logging.Logger) or any(
            function is getattr(logging, level) for level in _LEVELS
        )
        return function is print or function is warnings.warn or (is_logged and function.__name__.startswith(_LEVELS))

    def power(self, _: Place, base: Any, exponent: Any) -> Any:
        """As in `2 ** math.ceil(math.log2(length))`. torch would ask whether the exponent is negative."""
        if type(base) is int and isinstance(exponent, torch.SymInt) and has_free_unbacked_symbols(exponent):
            if base < 1 or not self._recorder.facts.decided(exponent >= 0):
                return torch.pow(base, as_tensor(exponent).double()).item()
            result = torch.pow(base, as_tensor(exponent).double()).round().long().item()
            self._recorder.facts.take(result >= 1)
            return result
        return base**exponent

    def comprehension(self, place: Place, items: Any, run: Callable[[Any], Any]) -> Any:
        if (series := series_of(items)) is None:
            return run(items)
        found: list[Any] = []

        def step(index: Any) -> bool:
            found.extend(map(_as_item, run([series.at(index)])))
            return True

        self._recorder.loop(series.count, True, step, [found, run, *self._roots], Site(self._file, *place))
        return found


def _text_of(*args: Any, **kwargs: Any) -> str:
    return (len(args) == 1 and isinstance(args[0], torch.SymInt) and numbered("", args[0], "")) or str(*args, **kwargs)


def _as_item(item: Any) -> Any:
    """A list of numbers becomes a row of a table."""
    are_numbers = (
        type(item) is list
        and item
        and all(each.of_numbers if type(each) is Run else dtype_of_number(each) for each in item)
    )
    return Run(stacked(item)[None], of_numbers=True) if are_numbers else item
