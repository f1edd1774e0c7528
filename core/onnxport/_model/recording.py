"""What the original model gave on the probes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from onnxport._model.arrays import Array, Sizes

Kind = Literal["given", "ordinary", "extreme", "exact"]
"""Where a probe's values come from: the user, draws like the user's, or draws far from them. An exact probe is an
extreme one whose values sit on thresholds on purpose, so that no tie there is a matter of rounding."""
Outputs = Sequence[Array]


@dataclass(frozen=True)
class Observation:
    """One probe, and the original's outputs."""

    label: str
    inputs: Mapping[str, Array]
    sizes: Sizes
    outputs: Outputs
    kind: Kind = "given"
    noisy: Sequence[Outputs] = ()
    """The outputs when only the rounding changes. These three are stored for use without the original."""
    shaken: Sequence[Outputs] = ()
    """The outputs after larger nudges, which show the decisions that are close."""
    unrepeatable: Sequence[int] = ()
    """The positions of the outputs that changed when nothing else did."""

    @property
    def is_extreme(self) -> bool:
        return self.kind in ("extreme", "exact")


@dataclass(frozen=True)
class Recording:
    framework: str
    reference: str
    output_names: Sequence[str]
    observations: Sequence[Observation]
    shapes: Mapping[str, Sequence[int | str]] = field(default_factory=dict)
    """Of the inputs, with a name for each dynamic dimension."""
    notes: Sequence[str] = ()
    unseen: Sequence[str] = ()
    """What the probes did not reach."""
    doubt: str | None = None
    """Why agreement on all of them is still weak."""
