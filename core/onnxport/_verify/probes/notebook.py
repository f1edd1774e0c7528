"""Runs the original on probes, within a budget, and keeps what it gives."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field

from onnxport._io.arrays import spooled
from onnxport._model.arrays import Array, Sizes
from onnxport._model.errors import RejectedInputError
from onnxport._model.recording import Kind, Observation
from onnxport._report.errors import NotVerifiedError
from onnxport._verify.probes.cost import Cost
from onnxport._verify.probes.draws import Drawer, Recipe
from onnxport._verify.sides.original import Original

logger = logging.getLogger("onnxport")

# No probe costs less than this, so a budget also limits their number.
LEAST_WORK = 3e8
LARGEST_VALUE_BYTES = 256 << 20


@dataclass
class Allowance:
    """Work for probes beyond those that every model gets, in multiply-accumulates."""

    cost: Cost
    left: float

    def affords(self, sizes: Sizes) -> bool:
        return max(self.cost.work(sizes), LEAST_WORK) <= self.left and self.cost.bytes(sizes) <= LARGEST_VALUE_BYTES

    def charge(self, sizes: Sizes) -> None:
        self.left -= max(self.cost.work(sizes), LEAST_WORK)


def observe(original: Original, label: str, inputs: Mapping[str, Array], sizes: Sizes, kind: Kind) -> Observation:
    arrays = spooled([*inputs.values(), *original.run(inputs)])
    return Observation(label, dict(zip(inputs, arrays, strict=False)), sizes, arrays[len(inputs) :], kind)


@dataclass
class Notebook:
    original: Original
    drawer: Drawer
    observations: list[Observation] = field(default_factory=list)
    rejected: list[str] = field(default_factory=list)
    """The labels of the probes that the original did not take."""
    last_rejection: str = ""
    unseen: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    """What makes the whole check weak."""
    _kernels: list[str] = field(default_factory=list)

    def add(self, label: str, inputs: Mapping[str, Array], sizes: Sizes, kind: Kind) -> Observation:
        logger.info("Running %s on probe %d, '%s'", self.original.description, len(self.observations) + 1, label)
        self.observations.append(observe(self.original, label, inputs, sizes, kind))
        self._kernels.append(self.original.description)
        return self.observations[-1]

    def offer(self, label: str, inputs: Mapping[str, Array], sizes: Sizes, kind: Kind) -> Observation | None:
        try:
            return self.add(label, inputs, sizes, kind)
        except (RejectedInputError, NotVerifiedError) as error:
            if isinstance(error, NotVerifiedError) and (kind not in ("extreme", "exact") or not self.observations):
                raise
            self.last_rejection = str(error)
        return None

    def draw(self, recipe: Recipe, sizes: Sizes, *, count_rejection: bool = True) -> Observation | None:
        for inputs in self.drawer.attempts(recipe, sizes):
            if observation := self.offer(recipe.label, inputs, sizes, recipe.kind):
                return observation
        self.rejected += [recipe.label] * count_rejection
        return None

    def accepts(self, sizes: Sizes) -> bool:
        """Whether the original runs at `sizes`. Nothing is kept."""
        if observation := self.draw(self.drawer.ordinary(), sizes, count_rejection=False):
            self.forget_last()
        return observation is not None

    def forget_last(self) -> None:
        del self.observations[-1], self._kernels[-1]

    def tried(self, sizes: Sizes) -> bool:
        return any(each.sizes == sizes for each in self.observations)

    def by_the_same_kernels(self) -> list[Observation]:
        """A reference that had to change its kernels says so in its description. Earlier probes then run again."""
        return [
            each
            if kernels == self._kernels[-1]
            else observe(self.original, each.label, each.inputs, each.sizes, each.kind)
            for each, kernels in zip(self.observations, self._kernels, strict=True)
        ]
