"""What a way of drawing one input is given."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from onnxport._model.arrays import Array


@dataclass(frozen=True)
class Draw:
    rng: np.random.Generator
    shape: tuple[int, ...]
    dtype: np.dtype[np.generic]
    example: Array | None
    """The user's values, at their own size."""
    usual: Array | None
    """The same, stretched to `shape`."""
    bounds: tuple[int, int] | None
    """Of an index, both included."""
    thresholds: Sequence[float]
    turn: int
    """How many probes came before, so that patterns can take turns."""

    def where(self, share: float) -> Array:
        """About that share of the places, and at least one."""
        chosen = np.asarray(self.rng.random(self.shape) < share)
        if chosen.size:
            chosen.flat[self.rng.integers(chosen.size)] = True
        return chosen


Style = Callable[[Draw], Array]
