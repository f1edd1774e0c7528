"""The tables of rewrites."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from onnxport._translate.building.schemas import NEWEST_OPSET
from onnxport._translate.building.value import Value

if TYPE_CHECKING:
    from onnxport._translate.building.emitter import Emitter

ALWAYS = NEWEST_OPSET + 1
Rewrite = TypeVar("Rewrite", bound=Callable[..., Value | Sequence[Value] | None])


@dataclass(frozen=True)
class Lowering:
    """`rewrite(op, *inputs, **attributes)` runs for targets older than `below`; None keeps the op as it is.

    A rewrite that has the keyword `op_type` or `outputs` is also given the op's name or its number of outputs.
    """

    below: int
    rewrite: Callable[..., Value | Sequence[Value] | None]

    def __call__(
        self, op: Emitter, op_type: str, inputs: Sequence[Value | None], attributes: dict[str, Any], outputs: int
    ) -> list[Value] | None:
        wanted = self.rewrite.__code__
        names = wanted.co_varnames[: wanted.co_argcount + wanted.co_kwonlyargcount]
        extras = {name: value for name, value in (("op_type", op_type), ("outputs", outputs)) if name in names}
        results = self.rewrite(op, *inputs, **extras, **attributes)
        return None if results is None else [results] if isinstance(results, Value) else list(results)[:outputs]


LOWERINGS: dict[str, Lowering] = {}
EXPANSIONS: dict[str, Lowering] = {}
"""Ops built from simpler ones, for dtypes that a runtime has no kernel for."""


def lowers(*op_types: str, below: int) -> Callable[[Rewrite], Rewrite]:
    def register(rewrite: Rewrite) -> Rewrite:
        LOWERINGS.update(dict.fromkeys(op_types, Lowering(below, rewrite)))
        return rewrite

    return register


def expands(*op_types: str, below: int = 0) -> Callable[[Rewrite], Rewrite]:
    """Registers an expansion, which is also the lowering if ONNX only has the op from the opset `below`."""

    def register(rewrite: Rewrite) -> Rewrite:
        EXPANSIONS.update(dict.fromkeys(op_types, Lowering(below, rewrite)))
        return lowers(*op_types, below=below)(rewrite) if below else rewrite

    return register
