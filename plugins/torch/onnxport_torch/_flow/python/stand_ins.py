"""Python's own functions, and those of torch's that take or give lists, for numbers and lengths that are dynamic.

Each returns `NotImplemented` where the function itself will do.
"""

from __future__ import annotations

import functools
import math
import operator
import types
from collections.abc import Callable, Sized
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from onnxport_torch._base import private
from onnxport_torch._flow.python import editing
from onnxport_torch._flow.recording.lists import (
    NUMBERS,
    SYMBOLIC,
    Run,
    Series,
    as_tensor,
    concatenated,
    has_run,
    larger,
    pieces_of,
    refuse_list,
    rows_of,
    series_of,
    sizes_along,
    smaller,
    stacked,
    truth,
)
from onnxport_torch._flow.recording.regions import both, either
from onnxport_torch._stand_ins.arrays import TracedArray, created

_as_float: Callable[[Any], Any] = torch.sym_float
_choose: Callable[[Any, Any, Any], Any] = torch.sym_ite
_DYNAMIC = (torch.Tensor, *SYMBOLIC)
_FUNCTIONS = (type, types.BuiltinFunctionType, types.FunctionType, np.ufunc, type(np.prod))
_OF_ONE_FLOAT = ("sqrt", "exp", "log1p", "log2", "log10", "sin", "cos", "tan", "atan", "tanh", "isnan", "isinf")
_HARMLESS_LIST_METHODS = ("append", "extend", "copy", "clear")


def _number(value: Any) -> Any:
    value = value.item() if isinstance(value, torch.Tensor) else value
    return _choose(value, 1, 0) if isinstance(value, torch.SymBool) else value


def _conversion(convert: Callable[[Any], Any]) -> Callable[..., Any]:
    return lambda value=0, *rest: convert(value) if isinstance(value, _DYNAMIC) and not rest else NotImplemented


def _rounding(function: Callable[[Any], Any]) -> Callable[..., Any]:
    def rounded(value: Any) -> Any:
        number = _number(value)
        return function(number) if isinstance(number, torch.SymFloat | float) else number

    return _conversion(rounded)


def _by_tensor(name: str) -> Callable[..., Any]:
    """A function of `math`, which would ask for a plain float."""

    def compute(value: Any) -> Any:
        result = getattr(torch, name)(as_tensor(_number(value)).double()).item()
        is_of_a_count = name.startswith("log") and isinstance(value, torch.SymInt)
        return larger(result, 0.0) if is_of_a_count else result  # So that torch knows its sign.

    return _conversion(compute)


def _len(value: Any) -> Any:
    series = series_of(value)
    return NotImplemented if series is None else series.count


def _isinstance(value: Any, kinds: Any) -> Any:
    plain = next((types[0]() for types in NUMBERS.values() if type(value) is types[1]), None)
    if isinstance(value, Series):
        plain = ()
    return isinstance(value, kinds) or (plain is not None and isinstance(plain, kinds))


def _range(*limits: Any) -> Any:
    if not any(isinstance(limit, _DYNAMIC) for limit in limits):
        return NotImplemented
    numbers = list(map(_number, limits))
    start, stop, step = (0, *numbers, 1) if len(numbers) == 1 else (*numbers, 1)[:3]
    count = (stop - start + step - 1) // step if isinstance(step, int) and step > 0 else -((start - stop) // step)
    count = larger(count, 0)
    return Series(
        count, lambda index: start + index * step, lambda: torch.arange(count) * step + start, of_numbers=True
    )


def _enumerate(iterable: Any, start: int = 0) -> Any:
    series = series_of(iterable)
    return NotImplemented if series is None else Series(series.count, lambda index: (start + index, series.at(index)))


def _zip(*iterables: Any, strict: bool = False) -> Any:
    found = [rows_of(each) if torch.is_tensor(each) and each.dim() else series_of(each) for each in iterables]
    columns = [each for each in found if each is not None]
    lists = [each for each, series in zip(iterables, found, strict=True) if series is None]
    if lists and columns and all(isinstance(each, Sized) for each in lists):
        count = min(map(len, lists))
        if all(statically_known_true(each.count >= count) for each in columns):
            pairs = zip(iterables, found, strict=True)
            return zip(
                *(each if series is None else map(series.at, range(count)) for each, series in pairs), strict=False
            )
    if lists or all(isinstance(each.count, int) for each in columns):
        return NotImplemented
    count = functools.reduce(smaller, (each.count for each in columns))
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
        if options or not any(isinstance(item, SYMBOLIC) for item in items):
            return NotImplemented
        if not (tensors := [item for item in items if torch.is_tensor(item)]):
            return functools.reduce(pick, items)
        if any(tensor.dim() for tensor in tensors):
            return NotImplemented
        bound = torch.clamp_min if reduce == "amax" else torch.clamp_max
        return functools.reduce(bound, (item for item in items if item is not tensors[0]), tensors[0])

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
    return [Run(tensors.stacked(), of_numbers=tensors.of_numbers)] if isinstance(tensors, Series) else tensors


def _stack(tensors: Any, dim: int = 0, *, axis: int = 0) -> Any:
    return stacked(items).movedim(0, dim or axis).clone() if has_run(items := _items(tensors)) else NotImplemented


def _cat(tensors: Any, dim: int = 0, *, axis: int = 0) -> Any:
    return concatenated(items, dim or axis).clone() if has_run(items := _items(tensors)) else NotImplemented


def _tensor(data: Any, *, dtype: torch.dtype | None = None, **_: Any) -> Any:
    if type(data) is TracedArray:
        return data.array.tensor.to(dtype, copy=True)
    items = _items(data)
    if not isinstance(items, list | tuple) or not any(isinstance(item, Run | torch.Tensor) for item in items):
        return NotImplemented
    # Python's floats give the default dtype, and do not widen a tensor's.
    parts = [stacked([item]) for item in items]
    are_numbers = [item.of_numbers if type(item) is Run else not torch.is_tensor(item) for item in items]
    narrow = dtype or torch.get_default_dtype()
    parts = [
        part.to(narrow) if plain and part.is_floating_point() else part
        for part, plain in zip(parts, are_numbers, strict=True)
    ]
    parts = [
        part if plain or type(item) is Run else part.reshape(1)
        for item, part, plain in zip(items, parts, are_numbers, strict=True)
    ]
    return torch.cat(parts).to(dtype)


def _typed_tensor(dtype: torch.dtype) -> Callable[..., Any]:
    def make(*data: Any) -> Any:
        items: Any = _items(data[0]) if len(data) == 1 else None
        if type(items) is TracedArray:
            return items.array.tensor.to(dtype, copy=True)
        is_dynamic = type(items) is list and any(isinstance(each, (*SYMBOLIC, Run)) for each in items)
        return stacked(items).to(dtype, copy=True) if is_dynamic else NotImplemented

    return make


def _pad_sequence(
    sequences: Any, batch_first: bool = False, padding_value: float = 0, padding_side: str = "right"
) -> Any:
    if not has_run(sequences) or padding_side != "right":
        return NotImplemented
    rows, sizes = concatenated(sequences, 0), sizes_along(sequences, 0).unsqueeze(1)
    steps = torch.arange(sizes.max().item())
    index = torch.where(steps < sizes, sizes.cumsum(0) - sizes + steps, rows.shape[0])
    padded = torch.cat([rows, rows.new_full((1, *rows.shape[1:]), padding_value)])[index]
    return padded if batch_first else padded.transpose(0, 1)


def _of_numpy(stand_in: Callable[..., Any]) -> Callable[..., Any]:
    return lambda value, *rest, **options: (
        _as_float(stand_in(value)) if isinstance(value, SYMBOLIC) and not rest and not options else NotImplemented
    )


def _creating(name: str) -> Callable[..., Any]:
    """A function of numpy's that makes an array of a given size."""

    def create(*args: Any, **kwargs: Any) -> Any:
        is_dynamic = any(isinstance(each, SYMBOLIC) for each in private.tree_leaves((args, kwargs)))
        return created(name, *args, **kwargs) if is_dynamic else NotImplemented

    return create


def _with_numbers(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: (
        function(*map(_number, values)) if any(isinstance(each, _DYNAMIC) for each in values) else NotImplemented
    )


def _logarithm(value: Any, *bases: Any) -> Any:
    found = [as_tensor(each).double().log() for each in (value, *bases)]
    return functools.reduce(operator.truediv, found).item()


def _bit_length(number: Any) -> Any:
    return larger((as_tensor(abs(number)) >= 2 ** torch.arange(63)).sum().item(), 0)


def _product(sizes: Any, *rest: Any, **options: Any) -> Any:
    is_dynamic = isinstance(sizes, list | tuple) and any(isinstance(size, SYMBOLIC) for size in sizes)
    return functools.reduce(operator.mul, sizes) if is_dynamic and not rest and not options else NotImplemented


def _unbind(tensor: torch.Tensor, dim: int = 0) -> Any:
    return NotImplemented if isinstance(tensor.shape[dim], int) else rows_of(tensor, dim)


def _tolist(tensor: torch.Tensor) -> Any:
    return rows_of(tensor, as_numbers=True) if series_of(tensor) is not None else NotImplemented


def _split(tensor: torch.Tensor, size: Any = None, dim: int = 0, **others: Any) -> Any:
    if not torch.is_tensor(size) and (sizes := series_of(size)) is not None:
        return pieces_of(tensor, dim, sizes.stacked())
    if not isinstance(size, int) or isinstance(length := tensor.shape[dim], int):
        return NotImplemented
    before = (slice(None),) * (dim % tensor.dim())
    return Series((length + size - 1) // size, lambda index: tensor[*before, index * size : (index + 1) * size])


def _equal(first: torch.Tensor, second: torch.Tensor) -> Any:
    return truth((first == second).all()) if first.shape == second.shape else False


def _moved(module: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
    """torch cannot move a module that it is tracing, even to where it already is."""
    weights = [each for each in (*module.parameters(), *module.buffers()) if each.is_floating_point()]
    moved = ((each, each.to(*args, **kwargs)) for each in weights)
    return module if all((old.dtype, old.device) == (new.dtype, new.device) for old, new in moved) else NotImplemented


_TABLE: dict[Any, Callable[..., Any]] = {
    bool: lambda value=False: truth(value),
    int: _rounding(math.trunc),
    round: _rounding(round),
    float: _conversion(lambda value: _as_float(_number(value))),
    operator.index: _conversion(_number),
    **{function: _rounding(function) for function in (math.ceil, math.floor, math.trunc)},
    **{getattr(math, name): _by_tensor(name) for name in _OF_ONE_FLOAT},
    math.log: _with_numbers(_logarithm),
    math.pow: _with_numbers(lambda *pair: torch.pow(*(as_tensor(each).double() for each in pair)).item()),
    math.isqrt: _with_numbers(lambda value: as_tensor(value).double().sqrt().long().item()),
    divmod: _with_numbers(lambda first, second: (first // second, first % second)),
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
    torch.Tensor: _typed_tensor(torch.float32),
    torch.FloatTensor: _typed_tensor(torch.float32),
    torch.LongTensor: _typed_tensor(torch.int64),
    torch.nn.utils.rnn.pad_sequence: _pad_sequence,
    torch.from_numpy: lambda array: array.array.tensor if type(array) is TracedArray else NotImplemented,
    **{getattr(np, name): _creating(name) for name in ("arange", "eye", "full", "linspace", "ones", "tri", "zeros")},
    np.prod: _product,
    torch.unbind: _unbind,
    torch.split: _split,
    torch.equal: _equal,
    torch.allclose: lambda *args, **kwargs: truth(torch.isclose(*args, **kwargs).all()),
}
_TABLE |= {
    getattr(np, name): _of_numpy(_TABLE[getattr(math, name)]) for name in ("ceil", "floor", "sqrt", "log", "log2")
}
# torch.export replaces these two built-ins, so they are known by what its replacements hold.
_EXTREMES = {max: _extreme(larger, "amax"), min: _extreme(smaller, "amin")}
_METHODS: dict[Any, Callable[..., Any]] = {
    "unbind": _unbind,
    "tolist": _tolist,
    "split": _split,
    "equal": _equal,
    "allclose": _TABLE[torch.allclose],
}


def _find(function: Any) -> Callable[..., Any] | None:
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", None)
    if isinstance(function, functools.partial):
        return _EXTREMES.get(function.keywords.get("real_callable"))  # type: ignore[arg-type]
    if isinstance(owner, torch.Tensor):
        return functools.partial(_METHODS[name], owner) if name in _METHODS else None
    if isinstance(owner, torch.nn.Module) and name == "to":
        return functools.partial(_moved, owner)
    if isinstance(owner, torch.Size) and name == "numel":
        return functools.partial(_product, owner)
    if isinstance(owner, torch.SymInt) and name == "bit_length":
        return functools.partial(_bit_length, owner)
    if has_run(owner) and name in editing.METHODS:
        return functools.partial(editing.METHODS[name], owner)
    if has_run(owner) and name not in _HARMLESS_LIST_METHODS:
        return lambda *args: NotImplemented if (name, args[:1]) == ("insert", (0,)) else refuse_list(f"{name}() on")
    if function is sorted:
        return lambda items, **_: refuse_list("sorting") if has_run(items) else NotImplemented
    return _TABLE.get(function) if isinstance(function, _FUNCTIONS) else None


def standing_in(function: Any) -> Callable[..., Any] | None:
    if (stand_in := _find(function)) is None:
        return None

    def call(*args: Any, **kwargs: Any) -> Any:
        result = stand_in(*args, **kwargs)
        return function(*args, **kwargs) if result is NotImplemented else result

    return call
