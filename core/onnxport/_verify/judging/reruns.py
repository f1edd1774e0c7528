"""The original on one probe again, with nothing changed but rounding. A recording holds these runs in advance."""

from __future__ import annotations

import contextlib
import functools
import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence

from onnxport._model.arrays import Array
from onnxport._model.errors import RejectedInputError
from onnxport._model.recording import Observation, Outputs
from onnxport._verify.judging.comparison import differ_by_chance
from onnxport._verify.sides.nudging import epsilon, nudge
from onnxport._verify.sides.original import Original

logger = logging.getLogger("onnxport")

# A shake moves the inputs by about this much, and by at least two ulps.
_SHAKE = 2.0**-17
_PRECISE_AFTER = 2


class Reruns:
    def __init__(self, observation: Observation, original: Original | None, precision: str | None = None) -> None:
        self._observation, self._original = observation, original
        self._precision = precision if original else None
        self._pending = iter(observation.noisy) if original is None else self._measure(original)
        self._noisy: list[Outputs] = []

    def nudged(self, seed: int) -> Mapping[str, Array]:
        return nudge(self._observation.inputs, seed)

    def noisy(self, count: int) -> Sequence[Outputs]:
        """The outputs of up to `count` runs, the cheapest first."""
        self._noisy += itertools.islice(self._pending, max(count - len(self._noisy), 0))
        return [run for run in self._noisy[:count] if len(run) == len(self._observation.outputs)]

    @property
    def so_far(self) -> Sequence[Outputs]:
        return self.noisy(len(self._noisy))

    def _measure(self, original: Original) -> Iterator[Outputs]:
        observation = self._observation
        with contextlib.suppress(RejectedInputError):
            for seed in itertools.count():
                logger.info("Measuring rounding noise on '%s', run %d", observation.label, seed + 1)
                # In float64, a value that sat on a float32 threshold lies beside it.
                if seed == _PRECISE_AFTER and observation.kind != "exact":
                    yield from filter(None, [original.precise(observation.inputs)])
                yield original.near(observation.inputs, self.nudged(2 * seed), seed)

    def shaken(self, seed: int) -> tuple[Mapping[str, Array], Outputs] | None:
        """Inputs a little further away, and the outputs there."""
        least = 2 * epsilon(self._precision) if self._precision else 0
        inputs = {}
        for name, array in self._observation.inputs.items():
            ulps = max(max(_SHAKE, least) / epsilon(array.dtype), 2) if array.dtype.kind not in "biu" else 0
            inputs[name] = nudge({name: array}, seed, ulps)[name]
        if self._original is None:
            stored = self._observation.shaken
            return (inputs, stored[seed]) if seed < len(stored) else None
        try:
            return inputs, self._original.run(inputs)
        except RejectedInputError:
            return None

    @functools.cached_property
    def unrepeatable(self) -> Sequence[int]:
        """The positions of the outputs that change when nothing else does."""
        observation = self._observation
        if self._original is None:
            return observation.unrepeatable
        pairs = zip(self._original.run(observation.inputs), observation.outputs, strict=True)
        return [index for index, pair in enumerate(pairs) if differ_by_chance(*pair)]
