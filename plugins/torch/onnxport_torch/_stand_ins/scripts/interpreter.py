"""Runs a TorchScript graph node by node."""

from __future__ import annotations

import collections
import functools
import re
import types
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

from onnxport_torch._base import private
from onnxport_torch._stand_ins.scripts.ops import REMEDY, call_op
from onnxport_torch._stand_ins.scripts.regions import REGIONS, UNINITIALISED, Place, Regions
from onnxport_torch._stand_ins.scripts.values import plain, uncounted
from onnxport_torch._stand_ins.tools.swapping import NoStandInError

Scope = dict[int, Any]
"""By the number of each value in the graph."""
_MOST_UNROLLED, _NO_LIMIT = 10_000, 2**63 - 1
_PLACES = (r'File "([^"]+)", line (\d+)', r"(\S+\.py)\((\d+)\)")


def run_graph(graph: Any, args: Sequence[Any]) -> Any:
    results = plain(_run_block(graph, {}, args))
    return results[0] if len(results) == 1 else tuple(results)


def _run_block(block: Any, scope: Scope, args: Sequence[Any]) -> list[Any]:
    scope.update(zip((each.unique() for each in block.inputs()), args, strict=True))
    for node in block.nodes():
        try:
            results = _run_node(node, scope)
        except NoStandInError as error:
            error.place = error.place or _line(node)
            raise
        except (RuntimeError, TypeError, AttributeError) as error:
            reason = next(iter(str(error).strip().splitlines()), "")
            raise NoStandInError(f"{node.kind()} of its TorchScript fails: {reason}", REMEDY, _line(node)) from error
        scope.update(zip((each.unique() for each in node.outputs()), results, strict=True))
    return [scope[each.unique()] for each in block.outputs()]


def _place(node: Any) -> Place:
    """The line that the node was made from, which TorchScript keeps even where the file is gone."""
    found = next((match for pattern in _PLACES if (match := re.search(pattern, node.sourceRange()))), None)
    return (found[1], int(found[2])) if found else ("TorchScript", 0)


def _line(node: Any) -> str:
    file, number = _place(node)
    code = re.search(r"(.*)\n\s*~+.* <--- HERE", node.sourceRange())
    return f"{file}:{number}" + (f": {code[1].strip()}" if code else "") if number else ""


def _run_node(node: Any, scope: Scope) -> Sequence[Any]:
    kind, args = node.kind(), [scope[each.unique()] for each in node.inputs()]
    if kind == "prim::If":
        return _branch(node, scope, args[0])
    if kind == "prim::Loop":
        return _loop(node, scope, args[0], args[1:])
    if kind in ("prim::TupleUnpack", "prim::ListUnpack"):
        return list(args[0])
    if kind in _STRUCTURE:
        result = _STRUCTURE[kind](node, *args)
    else:
        if "(a!) self" in node.schema():
            if isinstance(args[0], list | dict) and (origin := node.inputsAt(0).node()).kind() == "prim::GetAttr":
                raise _stateful(origin)  # Python has only a copy of the attribute.
            args[0] = scope[node.inputsAt(0).unique()] = uncounted(args[0])
        result = call_op(node, args)
    return [result][: node.outputsSize()] if node.outputsSize() < 2 else result


def _always_raises(block: Any) -> bool:
    return any(node.kind() == "prim::RaiseException" for node in block.nodes())


def _regions() -> Regions:
    if (regions := REGIONS.get()) is None:
        raise NoStandInError("its TorchScript has a branch or a loop that is decided at run time", REMEDY)
    return regions


def _run_inner(block: Any, scope: Scope, args: Sequence[Any] = ()) -> list[Any]:
    """Runs a block of a region, from which only its results may leave."""
    return list(map(uncounted, _run_block(block, dict(scope), args)))


def _branch(node: Any, scope: Scope, condition: Any) -> Sequence[Any]:
    blocks = then, otherwise = tuple(node.blocks())
    if isinstance(condition, torch.SymBool) and condition.node.expr.free_symbols:
        if _always_raises(then) or _always_raises(otherwise):  # An assertion, which the file leaves out.
            condition = _always_raises(otherwise)
        # torch's own layers are read as in any capture: they follow the example's sizes.
        elif has_free_unbacked_symbols(condition) or "/torch/nn/" not in _place(node)[0]:
            sides = [functools.partial(_run_inner, block, scope) for block in blocks]
            return _regions().branch(condition, sides, scope, _place(node))
    return _run_block(then if condition else otherwise, scope, ())


def _loop(node: Any, scope: Scope, count: Any, state: list[Any]) -> Sequence[Any]:
    """`state` starts with the condition. Passes that are certain are unrolled, and the rest are one loop."""
    (block,), done = node.blocks(), 0
    while state[0] is True and isinstance(count, int) and done < count:
        if done == _MOST_UNROLLED:
            raise NoStandInError(f"a loop of its TorchScript has more than {_MOST_UNROLLED} passes", REMEDY)
        state, done = _run_block(block, scope, [done, *state[1:]]), done + 1
    if state[0] is False or (isinstance(count, int) and done >= count):
        return state[1:]

    def body(index: Any, values: list[Any]) -> list[Any]:
        return _run_inner(block, scope, [index + done, *values])

    left = None if isinstance(count, int) and count == _NO_LIMIT else count - done
    return _regions().loop(left, list(map(uncounted, state)), body, scope, _place(node))


def _tuple(node: Any, *items: Any) -> tuple[Any, ...]:
    kind = node.output().type().str()
    names = re.findall(r"(\w+) :", kind)
    is_named = "NamedTuple" in kind and len(names) == len(items)
    return collections.namedtuple("Result", names)(*items) if is_named else items


def _get(node: Any, owner: Any) -> Any:
    return owner.getattr(node.s("name")) if private.is_script_module(owner) else getattr(owner, node.s("name"))


def _stateful(access: Any) -> NoStandInError:
    return NoStandInError(
        f"it keeps state from call to call in '{access.s('name')}', and an ONNX model keeps none",
        "take the state as an input and return the new state as an output",
    )


def _set(node: Any, owner: Any, value: Any) -> None:
    if not isinstance(owner, types.SimpleNamespace):
        raise _stateful(node)
    setattr(owner, node.s("name"), value)


def _raise(_node: Any, message: str, *_: Any) -> None:
    if regions := REGIONS.get():
        regions.leave()
    raise NoStandInError(f"its TorchScript raises '{message}'", REMEDY)


def _context(node: Any, _manager: Any) -> None:
    if not str(node.inputsAt(0).type()).endswith(("no_grad", "record_function")):
        raise NoStandInError(f"its TorchScript enters {node.inputsAt(0).type()}", REMEDY)


def _is_instance(node: Any, item: Any) -> bool:
    kinds = {"Tensor": torch.Tensor, "int": int | torch.SymInt, "float": float | torch.SymFloat, "str": str}
    wanted = re.findall(r"types=\[(.*)\]\]\(", str(node))[0].split(", ")
    if not set(wanted) <= kinds.keys() or isinstance(item, bool):
        raise NoStandInError(f"its TorchScript asks whether a value is {' or '.join(wanted)}", REMEDY)
    return any(isinstance(uncounted(item), kinds[each]) for each in wanted)


_STRUCTURE: dict[str, Callable[..., Any]] = {
    "prim::Constant": lambda node: None if node.output().type().kind() == "FunctionType" else node.output().toIValue(),
    "prim::Uninitialized": lambda _: UNINITIALISED,
    "prim::TupleConstruct": _tuple,
    "prim::ListConstruct": lambda _, *items: list(items),
    "prim::DictConstruct": lambda _, *items: dict(zip(items[::2], items[1::2], strict=True)),
    "prim::TupleIndex": lambda _, items, index: items[index],
    "prim::TupleSlice": lambda node, items: items[node.i("beg") : node.i("end")],
    "prim::unchecked_cast": lambda _, item: item,
    "prim::isinstance": _is_instance,
    "prim::CreateObject": lambda _: types.SimpleNamespace(),
    "prim::CallMethod": lambda node, owner, *args: private.script_method(owner, node.s("name"))(*args),
    "prim::GetAttr": _get,
    "prim::SetAttr": _set,
    "prim::RaiseException": _raise,
    "prim::Print": lambda *_: None,
    "prim::Enter": _context,
    "prim::Exit": _context,
}
