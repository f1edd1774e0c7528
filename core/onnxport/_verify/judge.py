"""Judges one run of the ONNX model, measuring noise only when the error calls for it."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from onnxport._model.arrays import Array
from onnxport._model.contracts import Session
from onnxport._model.errors import UnsupportedError
from onnxport._report.errors import NotVerifiedError
from onnxport._report.report import OutputResult, ProbeResult
from onnxport._verify.comparison import Noise, Standard, compare, relative_error
from onnxport._verify.distribution import compare_distributions, runs_needed
from onnxport._verify.draws import nudge
from onnxport._verify.layers import one_line
from onnxport._verify.observations import Observation

logger = logging.getLogger("onnxport")

NOISE_RUNS = (2, 5, 12)
SHAKEN_RUNS = 6
# More runs will not explain an error of this many tolerances.
_HOPELESS = 30
# The original changed within one more run, so a model that is as random will within this many.
_MOST_RERUNS = 16
_ONLY_ONE_VARIES = "it is the same on every run, but the original's is not"

PastTies = Callable[[Observation, Sequence[Noise]], list[OutputResult] | None]


@dataclass
class Judge:
    names: Sequence[str]
    standard: Standard
    random: Collection[int] = ()
    """The positions of the ONNX model's outputs that depend on random draws."""

    def __call__(
        self, session: Session, runtime: str, observation: Observation, past_ties: PastTies | None = None
    ) -> ProbeResult:
        probe = ProbeResult(observation.label, runtime, observation.sizes)
        try:
            actual = session(observation.inputs)
        except (UnsupportedError, NotVerifiedError, MemoryError):
            raise
        except Exception as error:
            return dataclasses.replace(probe, problem=f"it does not run: {one_line(error)}")
        if len(actual) != len(observation.outputs):
            problem = f"it has {len(actual)} outputs, expected {len(observation.outputs)}"
            return dataclasses.replace(probe, problem=problem)
        for name, output in zip(self.names, actual, strict=True):
            if not isinstance(output, np.ndarray | np.generic):
                return dataclasses.replace(probe, problem=f"its output '{name}' is not a tensor")
        return dataclasses.replace(probe, outputs=self._results(session, observation, actual, past_ties))

    def _results(
        self, session: Session, observation: Observation, actual: Sequence[Array], past_ties: PastTies | None
    ) -> list[OutputResult]:
        own: list[list[Array]] = []
        # The file's word is not enough, or any draw that a fault brought in would excuse all its values.
        random = [index for index in self.random if observation.is_random(index)]

        def noise(index: int) -> Noise:
            runs = (observation.noisy, own, observation.shaken)
            return Noise(*([outputs[index] for outputs in each if len(outputs) == len(actual)] for each in runs))

        def judged(index: int) -> OutputResult:
            return compare(self.names[index], actual[index], observation.outputs[index], self.standard, noise(index))

        def failing() -> list[int]:
            return [index for index, result in enumerate(results) if result.problem and index not in random]

        def judge_again() -> None:
            for index in failing():
                results[index] = judged(index)

        results = [
            self._by_distribution(session, observation, index) if index in random else judged(index)
            for index in range(len(actual))
        ]
        # Chance in the reference must not be measured as rounding noise, which would then excuse anything.
        if failing():
            observation.find_unrepeatable()
        reruns = functools.cache(lambda _: session(observation.inputs))
        for index in sorted(set(observation.unrepeatable or ()) - set(random)):
            random.append(index)
            tries = range(min(runs_needed(actual[index]), _MOST_RERUNS))
            if any(relative_error(reruns(each)[index], actual[index]) != 0 for each in tries):
                results[index] = self._by_distribution(session, observation, index)
            else:
                results[index] = OutputResult(self.names[index], _ONLY_ONE_VARIES)
        if self.standard.is_fixed:
            return results
        for runs in NOISE_RUNS:
            errors = [results[index].tolerance_used for index in failing()]
            if not any(error is not None and (runs == NOISE_RUNS[0] or error < _HOPELESS) for error in errors):
                break
            logger.info("Measuring rounding noise")
            observation.measure_noise(runs)
            with contextlib.suppress(Exception):  # If the model fails on a nudged input, it gets no allowance for it.
                own += [session(nudge(observation.inputs, 2 * seed)) for seed in range(len(own), min(runs, 3))]
            judge_again()
        if failing() and self.standard.decides:
            logger.info("Looking for near-ties")
            if past_ties and (settled := past_ties(observation, list(map(noise, range(len(actual)))))):
                ties = "a near-tie went the other way; the scores agree, and so does all that follows from equal scores"
                for index in failing():
                    results[index] = dataclasses.replace(settled[index], ties=ties)
            else:
                observation.shake(SHAKEN_RUNS)
                judge_again()
        return results

    def _by_distribution(self, session: Session, observation: Observation, index: int) -> OutputResult:
        reference, inputs = observation.reference, observation.inputs
        if reference is None:
            actual, expected = session(inputs)[index], observation.outputs[index]
            result = compare(self.names[index], actual, expected, self.standard)
            weak = "is random, so only its dtype and shape were compared"
            return OutputResult(result.name, result.problem if result.max_error is None else None, weak=weak)
        return compare_distributions(
            self.names[index], lambda: session(inputs)[index], lambda: reference.run(inputs)[index]
        )
