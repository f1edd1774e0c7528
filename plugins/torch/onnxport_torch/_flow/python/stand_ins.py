"""Python's own functions, and those of torch's that take or give lists, for numbers and lengths that are dynamic.

Each returns `NotImplemented` where the function itself will do.
"""

from __future__ import annotations

import functools
import math
import operator
import types
from collections.abc import Callable
from typing import Any

import torch

from onnxport_torch._flow.recording.lists import (
    NUMBERS,
    SYMBOLIC,
    Run,
    Series,
    as_tensor,
    concatenated,
    has_run,
    refuse_list,
    rows_of,
    series_of,
    stacked,
    truth,
)
from onnxport_torch._flow.recording.regions import both, either

_DYNAMIC = (torch.Tensor, *SYMBOLIC)
_HARMLESS_LIST_METHODS = ("append", "extend", "copy", "clear")


def _number(value: Any) -> Any:
    value = value.item() if isinstance(value, torch.Tensor) else value
    return torch.sym_ite(value, 1, 0) if isinstance(value, torch.SymBool) else value


def _conversion(convert: Callable[[Any], Any]) -> Callable[..., Any]:
    return lambda value=0, *rest: convert(value) if isinstance(value, _DYNAMIC) and not rest else NotImplemented


def _rounding(function: Callable[[Any], Any]) -> Callable[..., Any]:
    def rounded(value: Any) -> Any:
        number = _number(value)
        return function(number) if isinstance(number, torch.SymFloat | float) else number

    return _conversion(rounded)


def _by_tensor(name: str) -> Callable[..., Any]:
    """A function of `math`, which would ask for a plain float."""
    return _conversion(lambda value: getattr(torch, name)(as_tensor(_number(value)).double()).item())


def _len(value: Any) -> Any:
    series = series_of(value)
    return NotImplemented if series is None else series.count


def _isinstance(value: Any, kinds: Any) -> Any:
    plain = next((types[0]() for types in NUMBERS.values() if type(value) is types[1]), None)
    if isinstance(value, Series):
        plain = ()  # type: ignore[assignment]
    return isinstance(value, kinds) or (plain is not None and isinstance(plain, kinds))


def _range(*limits: Any) -> Any:
    if not any(isinstance(limit, _DYNAMIC) for limit in limits):
        return NotImplemented
    numbers = list(map(_number, limits))
    start, stop, step = (0, *numbers, 1) if len(numbers) == 1 else (*numbers, 1)[:3]
    span, stride = (start - stop, -step) if isinstance(step, int) and step < 0 else (stop - start, step)
    return Series(torch.sym_max((span + stride - 1) // stride, 0), lambda index: start + index * step)


def _enumerate(iterable: Any, start: int = 0) -> Any:
    series = series_of(iterable)
    return NotImplemented if series is None else Series(series.count, lambda index: (start + index, series.at(index)))


def _zip(*iterables: Any, strict: bool = False) -> Any:
    found = [rows_of(each) if torch.is_tensor(each) and each.dim() else series_of(each) for each in iterables]
    columns = [each for each in found if each is not None]
    if len(columns) < len(iterables) or all(isinstance(each.count, int) for each in columns):
        return NotImplemented
    count = functools.reduce(torch.sym_min, (each.count for each in columns))
    return Series(count, lambda index: tuple(each.at(index) for each in columns))


def _reversed(sequence: Any) -> Any:
    series = None if torch.is_tensor(sequence) else series_of(sequence)
    return NotImplemented if series is None else series[::-1]


def _listed(iterable: Any = ()) -> Any:
    series = None if has_run(iterable) else series_of(iterable)
    return NotImplemented if series is None else series


def _sum(iterable: Any, start: Any = 0) -> Any:
    if (series := series_of(iterable)) is None:
        return NotImplemented
    total = series.stacked().sum(0)
    return start + (total.item() if series.of_numbers else total)


def _extreme(pick: Callable[..., Any], reduce: str) -> Callable[..., Any]:
    def extreme(*values: Any, **options: Any) -> Any:
        if len(values) == 1 and not options and (series := series_of(values[0])) is not None:
            found = getattr(series.stacked(), reduce)(0)
            return found.item() if series.of_numbers else found
        items = values[0] if len(values) == 1 and isinstance(values[0], list | tuple) else values
        if options or any(map(torch.is_tensor, items)) or not any(isinstance(item, SYMBOLIC) for item in items):
            return NotImplemented
        return functools.reduce(pick, items)

    return extreme


def _quantifier(combine: Callable[[Any, Any], Any], neutral: bool) -> Callable[..., Any]:
    def quantify(iterable: Any) -> Any:
        if (series := series_of(iterable)) is not None:
            return truth(series.stacked().all() if neutral else series.stacked().any())
        result = neutral
        for item in iterable:
            if (result := combine(result, truth(item))) is (not neutral):
                break
        return result

    return quantify


def _items(tensors: Any) -> Any:
    return [Run(tensors.stacked())] if isinstance(tensors, Series) else tensors


def _stack(tensors: Any, dim: int = 0, *, axis: int = 0) -> Any:
    return stacked(items).movedim(0, dim or axis) if has_run(items := _items(tensors)) else NotImplemented


def _cat(tensors: Any, dim: int = 0, *, axis: int = 0) -> Any:
    return concatenated(items, dim or axis) if has_run(items := _items(tensors)) else NotImplemented


def _tensor(data: Any, *, dtype: torch.dtype | None = None, **_: Any) -> Any:
    if not has_run(items := _items(data)):
        return NotImplemented
    tensor = stacked(items)
    is_float = series_of(data).of_numbers and tensor.is_floating_point()  # type: ignore[union-attr]
    return tensor.to(dtype or (torch.get_default_dtype() if is_float else tensor.dtype))


def _unbind(tensor: torch.Tensor, dim: int = 0) -> Any:
    return NotImplemented if isinstance(tensor.shape[dim], int) else rows_of(tensor, dim)


def _tolist(tensor: torch.Tensor) -> Any:
    return rows_of(tensor, as_numbers=True) if series_of(tensor) is not None else NotImplemented


def _split(tensor: torch.Tensor, size: Any = None, dim: int = 0, **others: Any) -> Any:
    if not isinstance(size, int) or isinstance(length := tensor.shape[dim], int):
        return NotImplemented
    before = (slice(None),) * (dim % tensor.dim())
    return Series((length + size - 1) // size, lambda index: tensor[*before, index * size : (index + 1) * size])


def _equal(first: torch.Tensor, second: torch.Tensor) -> Any:
    return truth((first == second).all()) if first.shape == second.shape else False


_TABLE: dict[Any, Callable[..., Any]] = {
    bool: lambda value=False: truth(value),
    int: _rounding(math.trunc),
    round: _rounding(round),
    float: _conversion(lambda value: torch.sym_float(_number(value))),
    operator.index: _conversion(_number),
    **{function: _rounding(function) for function in (math.ceil, math.floor, math.trunc)},
    **{getattr(math, name): _by_tensor(name) for name in ("sqrt", "exp", "log", "log2", "log10", "sin", "cos", "tanh")},
    len: _len,
    isinstance: _isinstance,
    range: _range,
    enumerate: _enumerate,
    zip: _zip,
    reversed: _reversed,
    list: _listed,
    tuple: _listed,
    sum: _sum,
    any: _quantifier(either, False),
    all: _quantifier(both, True),
    torch.stack: _stack,
    **dict.fromkeys((torch.cat, torch.concat, torch.concatenate), _cat),
    **dict.fromkeys((torch.tensor, torch.as_tensor), _tensor),
    torch.unbind: _unbind,
    torch.split: _split,
    torch.equal: _equal,
    torch.allclose: lambda *args, **kwargs: truth(torch.isclose(*args, **kwargs).all()),
}
# torch.export replaces these two built-ins, so they are known by what its replacements hold.
_EXTREMES = {max: _extreme(torch.sym_max, "amax"), min: _extreme(torch.sym_min, "amin")}
_METHODS = {"unbind": _unbind, "tolist": _tolist, "split": _split, "equal": _equal, "allclose": _TABLE[torch.allclose]}


def _find(function: Any) -> Callable[..., Any] | None:
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", None)
    if isinstance(function, functools.partial):
        return _EXTREMES.get(function.keywords.get("real_callable"))  # type: ignore[arg-type]
    if isinstance(owner, torch.Tensor):
        return functools.partial(_METHODS[name], owner) if name in _METHODS else None
    if has_run(owner) and name not in _HARMLESS_LIST_METHODS:
        return lambda *args: NotImplemented if (name, args[:1]) == ("insert", (0,)) else refuse_list(f"{name}() on")
    if function is sorted:
        return lambda items, **_: refuse_list("sorting") if has_run(items) else NotImplemented
    return _TABLE.get(function) if isinstance(function, type | types.BuiltinFunctionType | types.FunctionType) else None


def standing_in(function: Any) -> Callable[..., Any] | None:
    if (stand_in := _find(function)) is None:
        return None

    def call(*args: Any, **kwargs: Any) -> Any:
        result = stand_in(*args, **kwargs)
        return function(*args, **kwargs) if result is NotImplemented else result

    return call
