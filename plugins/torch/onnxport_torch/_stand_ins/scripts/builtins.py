"""TorchScript's ops on numbers and containers. torch's own would fix dynamic sizes, and change copies of lists."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from onnxport_torch._stand_ins.scripts.values import DTYPES, LAYOUTS, Count

# torch's functions for dynamic numbers have no types.
symbolic: Any = torch


def _number(item: Any) -> Any:
    if isinstance(item, Count):
        return item.number
    return item.item() if isinstance(item, torch.Tensor) else item


def _as_int(item: Any) -> Any:
    number = _number(item)
    return symbolic.sym_ite(number, 1, 0) if isinstance(number, torch.SymBool) else symbolic.sym_int(number)


def _as_bool(item: Any) -> Any:
    number = _number(item)
    return number if isinstance(number, bool | torch.SymBool) else number != 0


def _equal(first: Any, second: Any) -> Any:
    if not isinstance(first, list):
        return first == second
    result = len(first) == len(second)
    for one, other in zip(first, second, strict=False):
        result = result & _equal(one, other)
    return result


def _returning_it(change: Callable[..., Any]) -> Callable[..., Any]:
    def run(container: Any, *args: Any) -> Any:
        change(container, *args)
        return container

    return run


def _extreme(pick: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def run(*args: Any) -> Any:
        result, *rest = args[0] if len(args) == 1 else args
        for each in rest:
            result = pick(result, each)
        return result

    return run


def _range_length(start: Any, stop: Any, step: int) -> Any:
    return symbolic.sym_max((stop - start + step - (1 if step > 0 else -1)) // step, 0)


def _length(items: Any) -> Any:
    return items.shape[0] if isinstance(items, torch.Tensor) else len(items)


# By name, whatever they are given.
QUERIES: dict[str, Callable[..., Any]] = {
    "size": lambda x, axis=None: list(x.shape) if axis is None else x.shape[axis],
    "dim": lambda x: x.dim(),
    "numel": lambda x: x.numel(),
    "len": _length,
    "dtype": lambda x: DTYPES.index(x.dtype),
    "layout": lambda x: LAYOUTS.index(x.layout),
    "data": lambda x: x.detach(),
    "is_floating_point": lambda x: x.is_floating_point(),
    **{name: operator.attrgetter(name) for name in ("is_cuda", "is_cpu", "is_nested", "is_quantized", "is_sparse")},
    "requires_grad": operator.attrgetter("requires_grad"),
    "device": lambda x: x.device if isinstance(x, torch.Tensor) else torch.device(x),
    "item": _number,
    "ScalarImplicit": _number,
    "Int": _as_int,
    "IntImplicit": _as_int,
    "Float": lambda item: symbolic.sym_float(_number(item)),
    "FloatImplicit": lambda item: symbolic.sym_float(_number(item)),
    "Bool": _as_bool,
    "__is__": operator.is_,
    "__isnot__": operator.is_not,
    "__getitem__": operator.getitem,
    "append": _returning_it(list.append),
    "extend": _returning_it(list.extend),
    "insert": list.insert,
    "reverse": list.reverse,
    "pop": lambda items, *args: items.pop(*args),
    "_set_item": _returning_it(operator.setitem),
    "Delete": operator.delitem,
    "list": list,
    "keys": list,
    "items": lambda table: list(table.items()),
    "get": dict.get,
    "warn": lambda *_: None,
    "format": lambda text, *parts: "".join(
        piece + str(part) for piece, part in zip(text.split("{}"), (*parts, ""), strict=False)
    ),
}

# By name, unless they are given a tensor.
ON_PLAIN_VALUES: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(operator, name)
        for name in ("add", "sub", "mul", "neg", "abs", "lt", "le", "gt", "ge", "floordiv")
    },
    "add_": operator.iadd,
    "div": operator.truediv,
    "remainder": operator.mod,
    "eq": _equal,
    "ne": lambda first, second: symbolic.sym_not(_equal(first, second)),
    "__not__": symbolic.sym_not,
    "__and__": operator.and_,
    "__or__": operator.or_,
    "__contains__": operator.contains,
    "__range_length": _range_length,
    "__derive_index": lambda index, start, step: start + index * step,
    "floor": math.floor,
    "ceil": math.ceil,
    "sqrt": lambda number: symbolic.sym_float(number) ** 0.5,
    "pow": lambda base, power: symbolic.sym_float(base) ** power,
    "min": _extreme(symbolic.sym_min),
    "max": _extreme(symbolic.sym_max),
    "slice": lambda items, start, stop, step: items[start:stop:step],
    "values": lambda table: list(table.values()),
    "copy": lambda items: items.copy(),
}

# What `torch.jit.trace` made of arithmetic on sizes.
ON_COUNTS: dict[str, Callable[..., Any]] = {
    "add": lambda first, second, alpha=1: first + second * alpha,
    "sub": lambda first, second, alpha=1: first - second * alpha,
    "rsub": lambda first, second, alpha=1: second - first * alpha,
    "mul": operator.mul,
    "neg": operator.neg,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
}
