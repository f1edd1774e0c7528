"""The original behind steps that prepare its inputs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from onnxport._model.arrays import Array, Inputs
from onnxport._model.contracts import Draw
from onnxport._verify.sides.nudging import nudge
from onnxport._verify.sides.original import Original


@dataclass(frozen=True)
class Prepared:
    """A reference that offers whatever `original` does."""

    original: Original
    prepare: Callable[[Mapping[str, Array]], Inputs]

    @property
    def description(self) -> str:
        return self.original.description

    def run(self, inputs: Mapping[str, Array]) -> list[Array]:
        return self.original.run(self.prepare(inputs))

    def trace(self, inputs: Mapping[str, Array], names: Sequence[str]) -> dict[str, Array]:
        return self.original.trace(self.prepare(inputs), names)

    def run_nudged(self, inputs: Mapping[str, Array], seed: int) -> list[Array]:
        """The steps round too, also where the inputs are whole numbers."""
        prepared = self.prepare(inputs)
        return self.original.near(prepared, nudge(prepared, 2 * seed), seed)

    def run_precise(self, inputs: Mapping[str, Array]) -> list[Array] | None:
        return self.original.precise(self.prepare(inputs))

    def run_with_draws(self, inputs: Mapping[str, Array], draw: Draw) -> list[Array] | None:
        return self.original.with_draws(self.prepare(inputs), draw)

    def second_opinion(self, inputs: Mapping[str, Array]) -> Prepared | None:
        second = self.original.second_opinion(self.prepare(inputs))
        return None if second is None else replace(self, original=second)

    def close(self) -> None:
        self.original.reference.close()
