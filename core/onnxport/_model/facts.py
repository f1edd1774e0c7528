"""What a translation learns about the inputs that the model accepts."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import onnx_ir as ir

from onnxport._model.sizes import Dim, Size, evaluate

# Ops whose first input's elements reach the output unchanged, if they are in range.
_FORWARDING = frozenset(
    {"Cast", "Clip", "Expand", "Flatten", "Gather", "Identity", "Max", "Min", "Mod", "Reshape", "Slice", "Split"}
    | {"Squeeze", "Tile", "Transpose", "Unsqueeze"}
)


@dataclass(frozen=True)
class Requirement:
    """A condition on dynamic sizes: `excess` is zero if `exact`, else not negative."""

    excess: Dim
    exact: bool
    layer: str
    text: str

    def holds(self, sizes: Mapping[str, int]) -> bool:
        excess = evaluate(self.excess, sizes)
        return excess == 0 if self.exact else excess >= 0


@dataclass(frozen=True)
class IndexRange:
    """The model input `name` holds whole numbers from `low` to `high`, both included."""

    name: str
    low: Dim
    high: Dim


@dataclass
class Facts:
    requirements: list[Requirement] = field(default_factory=list)
    index_ranges: list[IndexRange] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def follow(self, freed: Mapping[str, int | None]) -> None:
        """These dimensions had these sizes when translated, but now vary. A bound that matches one may be it."""
        self.index_ranges += [
            IndexRange(each.name, each.low, Size.named(name) + (each.high - size))
            for each in self.index_ranges
            for name, size in freed.items()
            if size is not None and each.high in (size, size - 1)
        ]


def origins(value: ir.Value) -> Iterator[ir.Value]:
    """The graph inputs whose elements `value` holds, merely moved or clamped."""
    pending, seen = [value], {value}
    while pending:
        value = pending.pop()
        node = value.producer()
        if node is None:
            if value.const_value is None:
                yield value
        elif node.op_type in _FORWARDING or node.op_type == "Concat":
            forwarded = {source for source in node.inputs[: None if node.op_type == "Concat" else 1] if source}
            pending += forwarded - seen
            seen |= forwarded
