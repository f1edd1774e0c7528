"""Computes the nodes of an FX graph that follow from the weights alone."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch.multiprocessing.reductions import StorageWeakRef

from onnxport_torch._base import private

Weights = Callable[[fx.Node], torch.Tensor | None]
"""The data of a placeholder or an attribute, or None if it is an input."""


def follows_from_aten(node: fx.Node) -> bool:
    """For a graph that is still being traced, in which other ops may mark a branch that a value or a write is in."""
    needed = _needed_by(node)
    suspects = node.graph.nodes if any(map(_written_by, needed)) else needed
    return all(getattr(each.target, "namespace", "aten") == "aten" for each in suspects)


def constant_value(node: fx.Node, weights: Weights) -> Any:
    """What `node` holds, or None if that depends on an input or on chance."""
    needed = _needed_by(node)
    values: dict[fx.Node, Any] = {}
    for each in needed:
        if each.op != "call_function":
            if (weight := weights(each)) is None:
                return None
            values[each] = weight.detach()
        elif not _is_repeatable(each.target):
            return None
    if any(map(_written_by, needed)):
        values = {each: weight.clone() for each, weight in values.items()}
    with torch.no_grad():
        for each in needed:
            if callable(each.target):
                args, kwargs = fx.node.map_arg((each.args, each.kwargs), values.__getitem__)
                values[each] = each.target(*args, **kwargs)
    return values[node]


def _is_repeatable(target: Any) -> bool:
    if isinstance(target, private.OpOverload):
        return torch.Tag.nondeterministic_seeded not in target.tags
    return target is operator.getitem


def _needed_by(node: fx.Node) -> list[fx.Node]:
    """`node`, what it is computed from, and whatever writes to the memory of any of them, in the graph's order."""
    writers = {each: written for each in node.graph.nodes if (written := _written_by(each))}
    needed: set[fx.Node] = set()
    pending = [node]
    while pending:
        if (each := pending.pop()) not in needed:
            needed.add(each)
            memory = _memory_of(each)
            pending += [*each.all_input_nodes, *(writer for writer, written in writers.items() if written & memory)]
    return sorted(needed)


def _written_by(node: fx.Node) -> set[StorageWeakRef]:
    if not isinstance(node.target, private.OpOverload):
        return set()
    parameters = private.schema_of(node.target).arguments
    given = dict(zip((each.name for each in parameters), node.args, strict=False)) | dict(node.kwargs)
    written = [given.get(each.name) for each in parameters if each.alias_info and each.alias_info.is_write]
    return {memory for each in private.tree_leaves(written) if each is not None for memory in _memory_of(each)}


def _memory_of(node: fx.Node) -> set[StorageWeakRef]:
    tensors = [leaf for leaf in private.tree_leaves(node.meta.get("val")) if isinstance(leaf, torch.Tensor)]
    return set(map(StorageWeakRef, (each.untyped_storage() for each in tensors if each.layout == torch.strided)))
