"""What the interpreter needs for branches and loops that are only decided at run time."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

Place = tuple[str, int]
"""A file and a line."""
UNINITIALISED: Any = object()
"""What a path gives for a variable that it never reads."""


class Regions(Protocol):
    """`roots` holds all that the blocks may change."""

    def branch(self, condition: Any, sides: Sequence[Callable[[], list[Any]]], roots: Any, place: Place) -> list[Any]:
        """The results of the first side if `condition`, else of the second."""

    def loop(
        self, count: Any, state: list[Any], body: Callable[[Any, list[Any]], list[Any]], roots: Any, place: Place
    ) -> list[Any]:
        """The last `state`, which starts with the condition."""

    def leave(self) -> None:
        """Called where the script raises. Inside a region, it ends that path."""

    def on_lists(self, name: str, args: Sequence[Any]) -> Any:
        """The result of an op that makes or takes a list of dynamic length, or `NotImplemented`."""


REGIONS: contextvars.ContextVar[Regions | None] = contextvars.ContextVar("regions", default=None)


@contextlib.contextmanager
def recorded_by(regions: Regions) -> Iterator[None]:
    token = REGIONS.set(regions)
    try:
        yield
    finally:
        REGIONS.reset(token)
