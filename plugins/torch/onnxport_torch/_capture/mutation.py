"""In-place ops: which can simply become their functional twins, and what those are."""

from __future__ import annotations

import functools
from collections import defaultdict
from typing import Any

import torch
from torch import fx
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves

_RENAMED = {"detach_": "detach", "requires_grad_": "detach", "__iand__": "__and__", "__ior__": "__or__"}
_RENAMED |= {"__ixor__": "__xor__", "__ilshift__": "__lshift__", "__irshift__": "__rshift__"}


def is_op(target: Any) -> bool:
    return isinstance(target, torch._ops.OpOverload)


def writes(node: fx.Node) -> bool:
    return is_op(node.target) and node.target._schema.is_mutable  # type: ignore[union-attr]


@functools.cache
def functional_twin(op: Any) -> Any:
    """The op that returns what `op` writes to its first argument, or None."""
    schema, name = op._schema, op.overloadpacket.__name__
    written = [argument.name for argument in schema.arguments if argument.alias_info and argument.alias_info.is_write]
    if op.namespace != "aten" or written != [schema.arguments[0].name] or len(schema.returns) != 1:
        return None
    if name in ("resize_", "resize_as_", "set_", "as_strided_"):
        return None
    packet = getattr(torch.ops.aten, _RENAMED.get(name, name.removesuffix("_")), None)
    wanted = _parameters(schema)
    for overload in packet.overloads() if packet else ():
        twin = getattr(packet, overload)
        if not twin._schema.is_mutable and _parameters(twin._schema) == wanted:
            return twin
    return None


def _parameters(schema: Any) -> list[tuple[str, bool]]:
    return [(str(argument.type), argument.kwarg_only) for argument in schema.arguments]


def storages(node: fx.Node) -> set[StorageWeakRef]:
    tensors = [leaf for leaf in tree_leaves(node.meta.get("val")) if isinstance(leaf, torch.Tensor)]
    return {StorageWeakRef(tensor.untyped_storage()) for tensor in tensors if tensor.layout == torch.strided}


def written_inputs(graph: fx.Graph) -> list[fx.Node] | None:
    """The placeholders that `graph` writes to, or None if twins would not do since a write shows through an alias."""
    if not any(map(writes, graph.nodes)):
        return []
    position = {node: index for index, node in enumerate(graph.nodes)}
    last_read: dict[StorageWeakRef, int] = defaultdict(int)
    owners: dict[StorageWeakRef, fx.Node] = {}
    written: dict[fx.Node, None] = {}
    for node in graph.nodes:
        if writes(node):
            target = node.args[0] if node.args else None
            if not isinstance(target, fx.Node) or functional_twin(node.target) is None:
                return None
            for storage in storages(target):
                if last_read[storage] > position[node]:
                    return None
                if storage in owners:
                    written[owners[storage]] = None
        for storage in storages(node):
            last_read[storage] = max([last_read[storage], *(position[user] for user in node.users)])
            if node.op == "placeholder":
                owners[storage] = node
    return list(written)
