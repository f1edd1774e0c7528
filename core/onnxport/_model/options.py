"""Checks options that come from a manifest or a command line against the annotations of what takes them."""

from __future__ import annotations

import functools
import os
import types
import typing
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from onnxport._model.errors import InputError

# For each annotation, the plain values that may stand for it, and how a message calls them.
_KINDS: dict[object, tuple[tuple[type, ...], str]] = {
    bool: ((bool, int), "true or false"),
    int: ((int,), "a whole number"),
    float: ((int, float), "a number"),
    **dict.fromkeys((str, Path, os.PathLike), ((str,), "text")),
    **dict.fromkeys((list, Sequence, Collection, Iterable), ((list, str), "a list")),
}
_PLAIN = (bool, int, float, str, list, dict)


def as_list(given: Any) -> list[Any]:
    """An option that takes one thing, a list of them, or None."""
    if given is None:
        return []
    return given if isinstance(given, list) else [given]


def several(given: Iterable[Any]) -> list[Any]:
    """An option that takes a collection, where one name or path stands for itself and not for its letters."""
    return [given] if isinstance(given, str | os.PathLike) else list(given)


@functools.cache
def _annotations(owner: Any) -> dict[str, Any]:
    try:
        return typing.get_type_hints(owner)
    except NameError:  # A plugin may import its types only for the type checker.
        return {}


def check_types(owner: Any, options: Mapping[str, Any]) -> None:
    """`owner` is a function or a dataclass. Only plain values, and only plain annotations, are judged."""
    for name, value in options.items():
        annotation = _annotations(owner).get(name, Any)
        is_union = typing.get_origin(annotation) in (types.UnionType, typing.Union)
        choices = typing.get_args(annotation) if is_union else (annotation,)
        kinds = [_KINDS.get(typing.get_origin(each) or each) for each in choices if each is not types.NoneType]
        known = [kind for kind in kinds if kind]
        if type(value) not in _PLAIN or len(known) < len(kinds):
            continue
        if not any(type(value) in accepted for accepted, _ in known):
            raise InputError(f"the option '{name}' is {value!r}; give {known[0][1]}")
        of_texts = all(typing.get_args(each) == (str,) for each in choices if each is not types.NoneType)
        if isinstance(value, list) and of_texts and not all(isinstance(item, str) for item in value):
            raise InputError(f"the option '{name}' is {value!r}; give a list of strings")
