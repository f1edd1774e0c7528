"""The original model: the one interface through which verification asks anything of a reference."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import onnx_ir as ir

from onnxport._model.arrays import Array
from onnxport._model.contracts import Draw, Drawing, Nudgeable, Precise, Reference, SecondOpinion
from onnxport._model.errors import RejectedInputError
from onnxport._report.errors import NotVerifiedError


@dataclass(frozen=True)
class Original:
    """What a reference does not offer comes back as None."""

    reference: Reference
    graph: ir.Graph | None = None
    """Its layers, if it could be captured."""
    translation: ir.Model | None = None
    """Our reading of it in ONNX. That guides the search, and never gives an expected value."""

    @property
    def description(self) -> str:
        return self.reference.description

    def run(self, inputs: Mapping[str, Array]) -> list[Array]:
        return self.reference.run(inputs)

    def trace(self, inputs: Mapping[str, Array], names: Sequence[str]) -> dict[str, Array]:
        return self.reference.trace(inputs, names) if names else {}

    def near(self, inputs: Mapping[str, Array], nudged: Mapping[str, Array], seed: int) -> list[Array]:
        """The outputs on `nudged`, which differ from `inputs` only by rounding. From seed 1 on the weights do too."""
        moved = any(nudged[name].tobytes() != array.tobytes() for name, array in inputs.items())
        if isinstance(self.reference, Nudgeable) and (seed or not moved):
            return self.reference.run_nudged(nudged, seed)
        return self.reference.run(nudged)

    def precise(self, inputs: Mapping[str, Array]) -> list[Array] | None:
        return self.reference.run_precise(inputs) if isinstance(self.reference, Precise) else None

    def with_draws(self, inputs: Mapping[str, Array], draw: Draw) -> list[Array] | None:
        return self.reference.run_with_draws(inputs, draw) if isinstance(self.reference, Drawing) else None

    def second_opinion(self, inputs: Mapping[str, Array]) -> Original | None:
        with contextlib.suppress(RejectedInputError, NotVerifiedError):
            if isinstance(self.reference, SecondOpinion) and (second := self.reference.second_opinion(inputs)):
                return replace(self, reference=second)
        return None
