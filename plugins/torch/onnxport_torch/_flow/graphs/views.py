"""Which tensors share memory, and how a write to a view changes the tensor that it was taken from."""

from __future__ import annotations

import operator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx

from onnxport_torch._capture.mutation import HARMLESS, is_idle_dropout, is_op, storages_of
from onnxport_torch._flow.graphs.scopes import Scope

aten = torch.ops.aten
# They keep all elements, in the same order.
_RESHAPES = {"view", "view_as", "reshape", "reshape_as", "flatten", "unflatten", "squeeze", "unsqueeze", "ravel"}
_RESHAPES |= {"alias", "detach", "detach_", "requires_grad_", "contiguous", "to", "type_as", "lift_fresh", "dropout"}
_OWN_INVERSE = {"t", "transpose", "swapaxes", "swapdims", "numpy_T", "mT"}


@dataclass(eq=False)
class Memory:
    """A tensor that is no view."""

    content: fx.Node
    scope: Scope
    may_be: set[Memory] = field(default_factory=set)
    """For what a region gives or a loop carries: the others that it is on some path."""
    spoilt_by: fx.Node | None = None
    """A write that reaches it on some paths only, after which it cannot be read."""


@dataclass(eq=False)
class View:
    base: Memory | View
    node: fx.Node
    """As it was first taken, or last taken again."""


def memory_of(tensor: Memory | View) -> Memory:
    return tensor if isinstance(tensor, Memory) else memory_of(tensor.base)


def is_view(node: fx.Node) -> bool:
    if not node.args or not isinstance(node.args[0], fx.Node):
        return False
    if node.target in HARMLESS or is_idle_dropout(node):
        return True
    return (is_op(node.target) or node.target is operator.getitem) and bool(
        storages_of(node) & storages_of(node.args[0])
    )


def _name_of(node: fx.Node) -> str:
    target: Any = getattr(node.target, "overloadpacket", node.target)
    return str(target.__name__)


def rejoining(split: fx.Node) -> tuple[Any, Any] | None:
    """The op and the axis that make the pieces of `split` one tensor again."""
    name = _name_of(split)
    if name not in ("split", "split_with_sizes", "chunk", "unbind"):
        return None
    axis = next(iter(split.args[1 if name == "unbind" else 2 :]), 0)
    return aten.stack.default if name == "unbind" else aten.cat.default, axis


def undoing(view: fx.Node, base: fx.Node, content: fx.Node) -> tuple[Any, tuple[Any, ...]] | None:
    """The op and the arguments that give `base` as it is once its `view` holds `content`."""
    name, settings = _name_of(view), view.args[1:]
    if view.meta["val"].dtype != base.meta["val"].dtype if name in _RESHAPES else view.kwargs:
        return None
    if name in _RESHAPES:
        return aten.reshape_as.default, (content, base)
    if name in _OWN_INVERSE:
        return view.target, (content, *settings)
    if name == "permute":
        order: Any = settings[0]
        return view.target, (content, sorted(range(len(order)), key=lambda axis: order[axis] % len(order)))
    if name in ("select", "slice", "diagonal"):
        return getattr(aten, f"{name}_scatter").default, (base, content, *settings)
    return None
