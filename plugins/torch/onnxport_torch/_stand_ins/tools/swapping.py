"""Replaces an attribute of torch's for a while, and only for the thread that captures."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

_ABSENT = object()


class NoStandInError(Exception):
    """The model does something that no stand-in covers."""

    def __init__(self, feature: str, remedy: str, place: str = "") -> None:
        """`place` is for code that is not on Python's stack."""
        super().__init__(feature)
        self.remedy, self.place = remedy, place


@contextlib.contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    own = vars(owner).get(name, _ABSENT)
    setattr(owner, name, value)
    try:
        yield
    finally:
        delattr(owner, name) if own is _ABSENT else setattr(owner, name, own)


def swapped(owner: Any, name: str, stand_in: Callable[..., Any]) -> contextlib.AbstractContextManager[None]:
    """Calls of a function or a method go to `stand_in`, which gets the original before their arguments."""
    original, thread = getattr(owner, name), threading.get_ident()

    @functools.wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        # Dynamo reads the branches of `torch.cond`, and could not follow a stand-in.
        if torch.compiler.is_dynamo_compiling() or threading.get_ident() != thread:
            return original(*args, **kwargs)
        return stand_in(original, *args, **kwargs)

    return replaced(owner, name, call)
