"""Fits a framework's autograd into the verifier.

A gradient jumps at a kink, so a ReLU's input that rounds to the other side of zero changes the gradients of all
earlier layers. Such a flip must neither fail the export nor pass for rounding noise, which would then excuse faults.
The verifier's treatment of near-ties sees to the first, and `_Observation.measure_noise` to the second.
"""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnxport._model.arrays import Array
from onnxport._model.contracts import Autograd, Reference, Runtime, Session
from onnxport._model.errors import RejectedInputError
from onnxport._report.errors import NotVerifiedError
from onnxport._report.report import ProbeResult, Report
from onnxport._verify.comparison import Standard
from onnxport._verify.draws import Inputs, nudge
from onnxport._verify.layers import LayerProbe
from onnxport._verify.observations import Observation
from onnxport._verify.surgery import Part
from onnxport._verify.ties import upstream
from onnxport._verify.traits import decides
from onnxport._verify.verifier import Verifier

logger = logging.getLogger("onnxport")

# How far the extra probe moves each weight, relative to its own size and to that of a tensor of zeros.
_MOVE, _MOVE_OF_ZEROS = 0.1, 0.02
# In a large model, every nudge flips some kink.
_MOST_FLIPS = 3
_FEW, _WEAK = 1 / 8, "is constant, not finite, or no larger than its rounding noise"


@dataclass
class AutogradReference:
    """Takes and gives what the gradient program does."""

    autograd: Autograd
    output_gradients: Sequence[str | None]
    description: str

    def _forward_inputs(self, inputs: Mapping[str, Array]) -> Inputs:
        return {name: array for name, array in inputs.items() if name not in self.output_gradients}

    def run(self, inputs: Mapping[str, Array]) -> list[Array]:
        output_gradients = [None if name is None else inputs[name] for name in self.output_gradients]
        return self.autograd.run(self._forward_inputs(inputs), output_gradients)

    def trace(self, inputs: Mapping[str, Array], names: Sequence[str]) -> dict[str, Array]:
        return self.autograd.trace(self._forward_inputs(inputs), names)

    def close(self) -> None:
        pass


def autograd_of(reference: Reference, wrt: Sequence[str], output_gradients: Sequence[str | None]) -> AutogradReference:
    if not hasattr(reference, "autograd"):
        raise NotVerifiedError(f"the plugin for {reference.description} cannot run its framework's autograd")
    return AutogradReference(reference.autograd(wrt), output_gradients, reference.description)


@dataclass
class _Observation(Observation):
    output_gradients: Collection[str | None] = ()
    takes_the_same_sides: Callable[[Inputs], bool] = lambda inputs: True
    flips: int = 0

    def measure_noise(self, runs: int) -> None:
        assert self.reference is not None
        for seed in range(len(self.noisy), runs):
            inputs = nudge(self.inputs, 2 * seed) if self.flips < _MOST_FLIPS else None
            if inputs is None or not self.takes_the_same_sides(inputs):
                self.flips += 1
                # No kink depends on the gradients of the outputs.
                seeds = {name: array for name, array in self.inputs.items() if name in self.output_gradients}
                inputs = self.inputs | nudge(seeds, 2 * seed)
            self.noisy.append(self.reference.run(inputs))


class GradientVerifier(Verifier):
    """It has no `reference` for the search for the first bad layer, which knows only forward values."""

    def __init__(
        self,
        model: ir.Model,
        standard: Standard,
        source: ir.Graph,
        autograd: AutogradReference,
        constant: Collection[str],
    ) -> None:
        super().__init__(model, dataclasses.replace(standard, cancels=True))
        self._faint = set(self.judge.names)
        self._source, self._autograd, self._constant = source, autograd, constant

    def layer_probe(self, observation: Observation, runtime: Runtime) -> LayerProbe:
        return LayerProbe(self.model, self._source, self._autograd, observation, runtime, self.standard)

    def probe(self, session: Session, runtime: Runtime, observation: Observation) -> ProbeResult:
        assert isinstance(observation, _Observation)
        observation.takes_the_same_sides = lambda inputs: self._same_sides(observation, runtime, inputs)
        probe = super().probe(session, runtime, observation)
        self._faint &= {each.name for each in probe.outputs if each.weak}
        outputs = [dataclasses.replace(each, weak=each.weak and _WEAK) for each in probe.outputs]
        return dataclasses.replace(probe, outputs=outputs)

    def excused(self) -> list[str]:
        """The gradients that vanish on every probe, if they are few.

        Some are zero by nature, as that of a key's bias in attention is. Many point to dead layers, and stay weak.
        """
        faint = self._faint.difference(self._constant)
        return sorted(faint) if len(faint) <= len(self.judge.names) * _FEW else []

    def _excuse(self, report: Report) -> None:
        names = {*self._constant, *self.excused()}
        for probe in report.probes:
            probe.outputs[:] = [
                dataclasses.replace(each, weak=None) if each.name in names else each for each in probe.outputs
            ]

    def _same_sides(self, observation: Observation, runtime: Runtime, inputs: Inputs) -> bool:
        """Whether the reference's values lie on the same side of every kink for `inputs` as for the observation's."""
        kinks = [node for node in self.model.graph if decides(node)]
        if not kinks:
            return True
        probe = self.layer_probe(observation, runtime)
        names = upstream(kinks, probe.matched)[1]
        traces = [probe.trace(names, each) for each in (observation.inputs, inputs)]
        given = [name for name in dict.fromkeys(names) if name in probe.matched and name in traces[0]]
        part = Part(self.model, [str(node.outputs[-1].name) for node in kinks], given)
        return all(map(np.array_equal, *part.run(runtime, *map(part.feeds, traces))))

    def observations(
        self, forward: Iterable[Observation], weights: Mapping[str, Array], seed: int, report: Report
    ) -> Iterator[Observation]:
        """Each of the source's probes with drawn output gradients, and the first once more with other weights.

        Weights that are all zeros or all ones, as in a new model, would hide a rule that forgets them.
        """
        rng, autograd = np.random.default_rng(seed), self._autograd
        for index, probe in enumerate(forward):
            autograd.description = report.reference = f"the autograd of {report.reference}"
            drawn = {
                name: np.asarray(rng.standard_normal(output.shape), output.dtype)
                for name, output in zip(autograd.output_gradients, probe.outputs, strict=True)
                if name is not None
            }
            yield self._observe(probe.label, {**probe.inputs, **drawn, **weights}, probe)
            if index == 0 and weights:
                moved = {name: _moved(weight, rng) for name, weight in weights.items()}
                yield self._observe(f"{probe.label}, other weights", {**probe.inputs, **drawn, **moved}, probe)
            self._excuse(report)

    def _observe(self, label: str, inputs: Inputs, forward: Observation) -> Observation:
        autograd = self._autograd
        logger.info("Running %s", autograd.description)
        try:
            gradients = autograd.run(inputs)
        except RejectedInputError as error:
            raise NotVerifiedError(f"{autograd.description} fails on this model: {error}") from None
        return _Observation(
            label, inputs, forward.sizes, gradients, reference=autograd, output_gradients=autograd.output_gradients
        )


def _moved(weight: Array, rng: np.random.Generator) -> Array:
    steps = rng.random(weight.shape, np.float32) * 2 - 1
    return np.asarray(weight * (1 + steps * _MOVE) if weight.any() else steps * _MOVE_OF_ZEROS).astype(weight.dtype)
