"""Branches and loops of TorchScript that are decided at run time, as torch's cond, scan and while_loop."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from onnxport_torch._base import private
from onnxport_torch._stand_ins.scripts.ops import REMEDY
from onnxport_torch._stand_ins.scripts.values import SYMBOLIC, Rows, as_tensor, plain, uncounted
from onnxport_torch._stand_ins.swapping import NoStandInError

Scope = dict[int, Any]
"""By the number of each value in the graph."""
RunBlock = Callable[[Any, Scope, Sequence[Any]], list[Any]]


def _nodes_in(block: Any) -> Iterator[Any]:
    for node in (*block.nodes(), block.returnNode()):
        yield node
        for inner in node.blocks():
            yield from _nodes_in(inner)


class _Closure:
    """What some blocks read from around them. torch wants the tensors among that as operands."""

    def __init__(self, blocks: Sequence[Any], scope: Scope) -> None:
        scope, self._scope, self.written, self.grown = dict(scope), {}, [], []
        for node in (node for block in blocks for node in _nodes_in(block)):
            names = [each.unique() for each in node.inputs()]
            if node.kind() == "prim::GetAttr" and private.is_script_module(scope.get(names[0])):
                scope[node.output().unique()] = scope[names[0]].getattr(node.s("name"))
            self._scope |= {name: scope[name] for name in names if name in scope}
            if names and names[0] in scope and "(a!) self" in node.schema():
                target = self.written if isinstance(scope[names[0]], Tensor) else self.grown
                target += [names[0]] * (names[0] not in target)
            if node.kind() == "prim::SetAttr" and names[0] in scope:
                raise NoStandInError("its TorchScript sets an attribute in a dynamic branch or loop", REMEDY)
        self._rows = {name for name, each in self._scope.items() if isinstance(each, Rows)}
        unwrapped = {
            name: each.stacked if name in self._rows else uncounted(each) for name, each in self._scope.items()
        }
        self._leaves, self._spec = private.tree_flatten(unwrapped)
        operands = {id(each): each for each in self._leaves if isinstance(each, Tensor | torch.SymInt)}
        self.operands = tuple(operands.values())

    def scope(self, operands: Sequence[Any]) -> Scope:
        """For inside a body, with lists of its own."""
        inner = {id(outer): each for outer, each in zip(self.operands, operands, strict=True)}
        scope: Scope = self._spec.unflatten([inner.get(id(leaf), leaf) for leaf in self._leaves])
        return scope | {name: Rows(scope[name]) for name in self._rows}


class _Carried:
    """Values that leave a body, where all must be tensors of their own."""

    def __init__(self) -> None:
        self._form: tuple[Any, list[bool]] | None = None

    def tensors(self, values: Sequence[Any]) -> list[Tensor]:
        leaves, spec = private.tree_flatten(plain(list(values)))
        form = spec, [isinstance(leaf, Tensor) for leaf in leaves]
        if form != (self._form or form) or not all(
            isinstance(leaf, (Tensor, int, float, *SYMBOLIC)) for leaf in leaves
        ):
            raise NoStandInError("a dynamic branch or loop of its TorchScript gives values of different kinds", REMEDY)
        self._form = form
        own = torch.contiguous_format
        return [leaf.clone(memory_format=own) if isinstance(leaf, Tensor) else as_tensor(leaf) for leaf in leaves]

    def values(self, tensors: Sequence[Tensor]) -> list[Any]:
        assert self._form is not None
        spec, kinds = self._form
        return list(spec.unflatten([each if kept else each.item() for each, kept in zip(tensors, kinds, strict=True)]))


def _refuse_lists(names: Sequence[int]) -> None:
    if names:
        raise NoStandInError("its TorchScript changes a list in a dynamic branch or loop", REMEDY)


def branch(run: RunBlock, node: Any, scope: Scope, condition: Any) -> list[Any]:
    blocks = list(node.blocks())
    closure, carried = _Closure(blocks, scope), _Carried()
    _refuse_lists(closure.grown)

    def side(block: Any) -> Callable[..., tuple[Tensor, ...]]:
        def body(*operands: Any) -> tuple[Tensor, ...]:
            inner = closure.scope(operands)
            copies = {name: inner[name].clone() for name in closure.written}
            return tuple(carried.tensors([*run(block, inner | copies, ()), *copies.values()]))

        return body

    results = carried.values(private.cond(as_tensor(condition), *map(side, blocks), closure.operands))
    return _written_back(results, node.outputsSize(), closure, scope)


def _written_back(results: list[Any], count: int, closure: _Closure, scope: Scope) -> list[Any]:
    for name, result in zip(closure.written, results[count:], strict=True):
        scope[name].copy_(result)
    return results[:count]


def counted_loop(run: RunBlock, block: Any, scope: Scope, count: Any, state: Sequence[Any]) -> list[Any]:
    """A loop that cannot stop early. It may add one tensor on each pass to a list that starts empty."""
    closure, carried = _Closure([block], scope), _Carried()
    lists = [index for index, each in enumerate(state) if isinstance(each, list) and not each]
    _refuse_lists([name for name in closure.grown if not isinstance(scope[name], list) or scope[name]])
    others = [each for index, each in enumerate(state) if index not in lists]
    start = carried.tensors([*others, *(scope[name] for name in closure.written), 0])

    def body(*args: Any) -> list[Tensor]:
        index, *operands = args[len(start) :]
        inner, before = closure.scope(operands), carried.values([each.clone() for each in args[: len(start)]])
        copies = dict(zip(closure.written, before[len(others) :], strict=False))
        remaining, growing = iter(before), {name: _Growing() for name in closure.grown}
        given = [_Growing() if position in lists else next(remaining) for position in range(len(state))]
        _, *after = run(block, inner | copies | growing, [_index(index), *given])
        collected = [each.only() for each in (*(after[position] for position in lists), *growing.values())]
        kept = [each for position, each in enumerate(after) if position not in lists]
        return [*carried.tensors([*kept, *copies.values(), 0]), *collected]

    results = private.scan(body, start, [torch.arange(count)], closure.operands)
    last = _written_back(carried.values(results[: len(start)])[:-1], len(others), closure, scope)
    rows = [Rows(each) for each in results[len(start) :]]
    for position in lists:
        last.insert(position, rows.pop(0))
    for name, each in zip(closure.grown, rows, strict=True):
        scope.update(dict.fromkeys([other for other in scope if scope[other] is scope[name]], each))
    return last


class _Growing(list[Tensor]):
    """A list that earlier passes of a loop have added to, and which therefore cannot be read."""

    def only(self) -> Tensor:
        items = self.copy()
        if len(items) != 1 or not isinstance(items[0], Tensor):
            self._refuse()
        return items[0].clone(memory_format=torch.contiguous_format)

    def _refuse(self, *_: Any) -> Any:
        raise NoStandInError("a dynamic loop of its TorchScript does more to a list than add one tensor", REMEDY)

    __len__ = __iter__ = __getitem__ = __add__ = __contains__ = pop = _refuse


def _index(index: Tensor) -> Any:
    number = index.item()
    private.check_size(number >= 0)
    return number


def open_loop(run: RunBlock, block: Any, scope: Scope, passes: tuple[int, Any], state: Sequence[Any]) -> list[Any]:
    """The passes from the first of `passes` to the second, while the first of `state` holds."""
    closure, carried = _Closure([block], scope), _Carried()
    _refuse_lists(closure.grown)
    start = [*map(as_tensor, passes), *carried.tensors([*state, *(scope[name] for name in closure.written)])]

    def holds(index: Tensor, count: Tensor, going: Tensor, *_: Any) -> Tensor:
        return going & (index < count)

    def body(index: Tensor, count: Tensor, *args: Any) -> tuple[Tensor, ...]:
        tensors, operands = args[: len(start) - 2], args[len(start) - 2 :]
        before = carried.values([each.clone() for each in tensors])
        copies = dict(zip(closure.written, before[len(state) :], strict=True))
        after = run(block, closure.scope(operands) | copies, [_index(index), *before[1 : len(state)]])
        return index + 1, count.clone(), *carried.tensors([*after, *copies.values()])

    results = private.while_loop(holds, body, tuple(start), closure.operands)
    return _written_back(carried.values(results[2:]), len(state), closure, scope)[1:]
