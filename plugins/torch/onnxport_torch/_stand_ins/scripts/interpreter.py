"""Runs a TorchScript graph node by node."""

from __future__ import annotations

import collections
import re
import types
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, statically_known_true

from onnxport_torch._base import private
from onnxport_torch._stand_ins.scripts import regions
from onnxport_torch._stand_ins.scripts.ops import REMEDY, call_op
from onnxport_torch._stand_ins.scripts.regions import Scope
from onnxport_torch._stand_ins.scripts.values import plain, uncounted
from onnxport_torch._stand_ins.swapping import NoStandInError

_MOST_UNROLLED = 10_000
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
            error.place = error.place or _place(node)
            raise
        except (RuntimeError, TypeError, AttributeError) as error:
            reason = next(iter(str(error).strip().splitlines()), "")
            raise NoStandInError(f"{node.kind()} of its TorchScript fails: {reason}", REMEDY, _place(node)) from error
        scope.update(zip((each.unique() for each in node.outputs()), results, strict=True))
    return [scope[each.unique()] for each in block.outputs()]


def _place(node: Any) -> str:
    """The line that the node was made from, which TorchScript keeps even where the file is gone."""
    text = node.sourceRange()
    found = next((match for pattern in _PLACES if (match := re.search(pattern, text))), None)
    code = re.search(r"(.*)\n\s*~+ <--- HERE", text)
    return f"{found[1]}:{found[2]}" + (f": {code[1].strip()}" if code else "") if found else ""


def _run_node(node: Any, scope: Scope) -> Sequence[Any]:
    kind, args = node.kind(), [scope[each.unique()] for each in node.inputs()]
    if kind == "prim::If":
        return _branch(node, scope, args[0])
    if kind == "prim::Loop":
        return _loop(next(node.blocks()), scope, args[0], args[1:])
    if kind == "prim::GetAttr" and node.output().unique() in scope:  # A region has fetched its weights in advance.
        return [scope[node.output().unique()]]
    if kind in ("prim::TupleUnpack", "prim::ListUnpack"):
        return list(args[0]) if isinstance(args[0], list | tuple) else list(plain(args[0]))
    if kind in _STRUCTURE:
        result = _STRUCTURE[kind](node, *args)
    else:
        if "(a!) self" in node.schema():
            args[0] = scope[node.inputsAt(0).unique()] = uncounted(args[0])
        result = call_op(node, args)
    return [result][: node.outputsSize()] if node.outputsSize() < 2 else result


def _always_raises(block: Any) -> bool:
    return any(node.kind() == "prim::RaiseException" for node in block.nodes())


def _only_checks(node: Any) -> bool:
    """Whether a node changes nothing and returns nothing."""
    inner = [each for block in node.blocks() for each in block.nodes()]
    return node.kind() != "prim::SetAttr" and "!)" not in node.schema() and all(map(_only_checks, inner))


def _branch(node: Any, scope: Scope, condition: Any) -> Sequence[Any]:
    then, otherwise = node.blocks()
    if isinstance(condition, torch.SymBool) and not _is_settled(condition):
        if _always_raises(then) or _always_raises(otherwise):  # An assertion, which the file leaves out.
            condition = _always_raises(otherwise)
        elif not node.outputsSize() and _only_checks(node):
            return []
        elif free_unbacked_symbols(condition) or all(str(each.type()) == "Tensor" for each in node.outputs()):
            return regions.branch(_run_block, node, scope, condition)
    return _run_block(then if condition else otherwise, scope, ())


def _is_settled(condition: Any) -> bool:
    """torch takes a dynamic size for 2 or more, which settles nothing here."""
    return bool(condition.node.expr.is_Boolean and not condition.node.expr.free_symbols) or (
        bool(free_unbacked_symbols(condition))
        and (statically_known_true(condition) or statically_known_true(torch.sym_not(condition)))
    )


def _loop(block: Any, scope: Scope, count: Any, state: list[Any]) -> Sequence[Any]:
    """`state` starts with the condition."""
    if isinstance(count, torch.SymInt):
        if state[0] is True and next(block.outputs()).toIValue() is True:
            return regions.counted_loop(_run_block, block, scope, count, state[1:])
        return regions.open_loop(_run_block, block, scope, (0, count), state)
    for index in range(count):
        if isinstance(state[0], torch.SymBool):
            return regions.open_loop(_run_block, block, scope, (index, count), state)
        if not state[0]:
            break
        if index == _MOST_UNROLLED:
            raise NoStandInError(f"a loop of its TorchScript has more than {_MOST_UNROLLED} passes", REMEDY)
        state = _run_block(block, scope, [index, *state[1:]])
    return state[1:]


def _tuple(node: Any, *items: Any) -> tuple[Any, ...]:
    kind = node.output().type().str()
    names = re.findall(r"(\w+) :", kind)
    is_named = "NamedTuple" in kind and len(names) == len(items)
    return collections.namedtuple("Result", names)(*items) if is_named else items  # type: ignore[misc]


def _get(node: Any, owner: Any) -> Any:
    return owner.getattr(node.s("name")) if private.is_script_module(owner) else getattr(owner, node.s("name"))


def _set(node: Any, owner: Any, value: Any) -> None:
    if not isinstance(owner, types.SimpleNamespace):
        raise NoStandInError(
            f"it keeps state from call to call in '{node.s('name')}', and an ONNX model keeps none",
            "take the state as an input and return the new state as an output",
        )
    setattr(owner, node.s("name"), value)


def _raise(_node: Any, message: str, *_: Any) -> None:
    raise NoStandInError(f"its TorchScript raises '{message}'", REMEDY)


def _context(node: Any, _manager: Any) -> None:
    if not str(node.inputsAt(0).type()).endswith(("no_grad", "record_function")):
        raise NoStandInError(f"its TorchScript enters {node.inputsAt(0).type()}", REMEDY)


def _is_instance(node: Any, item: Any) -> bool:
    kinds = {"Tensor": torch.Tensor, "int": int | torch.SymInt, "float": float | torch.SymFloat, "str": str}
    wanted = re.findall(r"types=\[(.*)\]\]\(", str(node))[0].split(", ")
    if not set(wanted) <= kinds.keys() or isinstance(item, bool):
        raise NoStandInError(f"its TorchScript asks whether a value is {' or '.join(wanted)}", REMEDY)
    return any(isinstance(uncounted(item), kinds[each]) for each in wanted)  # type: ignore[arg-type]


_STRUCTURE: dict[str, Callable[..., Any]] = {
    "prim::Constant": lambda node: None if node.output().type().kind() == "FunctionType" else node.output().toIValue(),
    "prim::Uninitialized": lambda node: {"bool": False, "int": 0, "float": 0.0}.get(str(node.output().type())),
    "prim::TupleConstruct": _tuple,
    "prim::ListConstruct": lambda _, *items: list(items),
    "prim::DictConstruct": lambda _, *items: dict(zip(items[::2], items[1::2], strict=True)),
    "prim::TupleIndex": lambda _, items, index: items[index],
    "prim::TupleSlice": lambda node, items: items[node.i("beg") : node.i("end")],
    "prim::unchecked_cast": lambda _, item: item,
    "prim::isinstance": _is_instance,
    "prim::CreateObject": lambda _: types.SimpleNamespace(),
    "prim::GetAttr": _get,
    "prim::SetAttr": _set,
    "prim::RaiseException": _raise,
    "prim::Print": lambda *_: None,
    "prim::Enter": _context,
    "prim::Exit": _context,
}
