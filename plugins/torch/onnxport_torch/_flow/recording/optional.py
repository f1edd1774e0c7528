"""A value that is None on some paths, as a mask often is."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from onnxport_torch._flow.places.refusal import RefusalError


class Maybe:
    """`value` where `is_set` holds, and None elsewhere."""

    __slots__ = ("_decided", "is_set", "value")

    def __init__(self, is_set: Any, value: Any, decided: Callable[[Any], bool | None]) -> None:
        self.is_set, self.value, self._decided = is_set, value, decided

    def settled(self) -> Any:
        """The value or None, if the present path tells which."""
        known = self._decided(self.is_set)
        return self if known is None else self.value if known else None

    def __getattr__(self, name: str) -> Any:
        """Python would raise on None, so that path is not one of the file's."""
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.value, name)

    def __bool__(self) -> bool:
        raise RefusalError("a question, in this place, about a value that is None on some paths", "ask it with if")

    def __eq__(self, other: object) -> bool:
        return bool(self)

    __hash__ = object.__hash__


def settled(value: Any) -> Any:
    return value.settled() if type(value) is Maybe else value
