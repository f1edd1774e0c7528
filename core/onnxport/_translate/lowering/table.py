"""The table of rewrites."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from onnxport._translate.value import Value

Rewrite = TypeVar("Rewrite", bound=Callable[..., Value | Sequence[Value] | None])


@dataclass(frozen=True)
class Lowering:
    """`rewrite(op, *inputs, outputs, **attributes)` runs for targets older than `below`; None keeps the op as it is."""

    below: int
    rewrite: Callable[..., Value | Sequence[Value] | None]


LOWERINGS: dict[str, Lowering] = {}


def lowers(*op_types: str, below: int) -> Callable[[Rewrite], Rewrite]:
    def register(rewrite: Rewrite) -> Rewrite:
        LOWERINGS.update(dict.fromkeys(op_types, Lowering(below, rewrite)))
        return rewrite

    return register
