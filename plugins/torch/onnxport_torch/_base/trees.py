"""Walks a model's nested inputs and outputs: tuples, lists, mappings, dataclasses, caches and plain objects."""

from __future__ import annotations

import copy
import dataclasses
import enum
import types
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

import torch

from onnxport import InputError
from onnxport_torch._base import private

Path = tuple[str | int, ...]
DEEPEST = 32
NUMBERS = (bool, int, float, torch.SymInt, torch.SymFloat, torch.SymBool)


def _is_cache(node: Any) -> bool:
    return any(base.__module__ == "transformers.cache_utils" for base in type(node).__mro__)


def map_tree(
    function: Callable[[Path, Any], Any], tree: Any, kinds: tuple[type, ...] = (torch.Tensor,), path: Path = ()
) -> Any:
    """A copy of `tree` with `function(path, leaf)` in place of each leaf of these kinds."""

    def child(key: str | int, node: Any, kinds: tuple[type, ...] = kinds) -> Any:
        return map_tree(function, node, kinds, (*path, key))

    if isinstance(tree, kinds):
        return function(path, tree)
    if len(path) > DEEPEST:
        raise InputError(f"'{name_of(path[:3])}' refers to itself, or is nested more than {DEEPEST} levels deep")
    if isinstance(tree, tuple) and hasattr(tree, "_fields"):
        return type(tree)(*map(child, tree._fields, tree))
    if isinstance(tree, list | tuple):
        items = [child(index, item) for index, item in enumerate(tree)]
        return type(tree)(items)
    if isinstance(tree, Mapping):
        mapped = copy.copy(tree) if isinstance(tree, MutableMapping) else {}
        for key, item in tree.items():
            mapped[key] = child(key if isinstance(key, int) else str(key), item)
        return mapped
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        fields = [field.name for field in dataclasses.fields(tree)]
        return _with_attributes(tree, {name: child(name, getattr(tree, name)) for name in fields})
    if _is_cache(tree):
        return _map_cache(function, tree, path)
    if type(tree) in private.PYTREE_CLASSES:
        items, spec = private.tree_flatten(tree, is_leaf=lambda node: node is not tree)
        return spec.unflatten([child(index, item) for index, item in enumerate(items)])
    if callable(tree) or isinstance(tree, enum.Enum | types.ModuleType):
        return tree
    attributes = getattr(tree, "__dict__", {})
    holders = {name: item for name, item in attributes.items() if any(map(torch.is_tensor, private.tree_leaves(item)))}
    changed = {name: child(name, item, (torch.Tensor,)) for name, item in holders.items()}
    return _with_attributes(tree, changed) if changed else tree


def _map_cache(function: Callable[[Path, Any], Any], cache: Any, path: Path) -> Any:
    """Always copies, since a model appends to the cache that it is given."""
    mapped = _with_attributes(
        cache,
        {
            name: map_tree(function, item, path=path if name == "layers" else (*path, name))
            for name, item in vars(cache).items()
            if not name.startswith("_")
        },
    )
    # A sliding window's layer counts its tokens in a plain int, which would freeze the example's length.
    length, keys = getattr(cache, "cumulative_length", None), getattr(cache, "keys", None)
    if isinstance(length, int) and torch.is_tensor(keys) and keys.dim() > 1 and length == keys.shape[-2]:
        mapped.cumulative_length = mapped.keys.shape[-2]
    return mapped


def _with_attributes(original: Any, attributes: Mapping[str, Any]) -> Any:
    changed = copy.copy(original)
    for name, item in attributes.items():
        object.__setattr__(changed, name, item)
    return changed


def leaves(tree: Any, kinds: tuple[type, ...] = (torch.Tensor,)) -> list[tuple[Path, Any]]:
    found = []

    def collect(path: Path, leaf: Any) -> Any:
        found.append((path, leaf))
        return leaf

    map_tree(collect, tree, kinds)
    return found


def name_of(path: Path) -> str:
    return ".".join(map(str, path))
