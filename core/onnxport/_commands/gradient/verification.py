"""Makes a framework's autograd the original of a gradient program.

A gradient jumps at a kink, so a ReLU's input that rounds to the other side of zero changes the gradients of all
earlier layers. Such a flip must neither fail the export nor pass for rounding noise, which would then excuse faults.
The judge's treatment of near-ties sees to the first, and `_AutogradOriginal.near` to the second.
"""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import onnx_ir as ir

from onnxport._commands.gradient.models import Gradient
from onnxport._commands.stages.recording import Evidence
from onnxport._commands.stages.settings import Settings
from onnxport._model.arrays import Array, Inputs
from onnxport._model.contracts import Autograd, Differentiable
from onnxport._model.errors import RejectedInputError
from onnxport._model.findings import Finding, Findings
from onnxport._model.recording import Observation
from onnxport._report.errors import NotVerifiedError
from onnxport._verify.probes.notebook import observe
from onnxport._verify.sides.candidate import File
from onnxport._verify.sides.layers import Layers
from onnxport._verify.sides.original import Original
from onnxport._verify.sides.surgery import Part
from onnxport._verify.sides.traits import decides

logger = logging.getLogger("onnxport")

# How far the extra probe moves each weight, relative to its own size and to that of a tensor of zeros.
_MOVE, _MOVE_OF_ZEROS = 0.1, 0.02
# In a large model, every nudge flips some kink.
_MOST_FLIPS = 3
_FEW, _WEAK = 1 / 8, "is constant, not finite, or no larger than its rounding noise"


@dataclass
class _AutogradReference:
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


@dataclass(frozen=True, kw_only=True)
class _AutogradOriginal(Original):
    file: File
    output_gradients: Collection[str | None]
    flips: Counter[int] = field(default_factory=Counter)
    """For each probe, how many nudges crossed a kink."""

    def near(self, inputs: Mapping[str, Array], nudged: Mapping[str, Array], seed: int) -> list[Array]:
        if self.flips[id(inputs)] >= _MOST_FLIPS or not self._on_the_same_sides(inputs, nudged):
            self.flips[id(inputs)] += 1
            # No kink depends on the gradients of the outputs.
            nudged = {name: nudged[name] if name in self.output_gradients else array for name, array in inputs.items()}
        return self.run(nudged)

    def _on_the_same_sides(self, inputs: Mapping[str, Array], nudged: Mapping[str, Array]) -> bool:
        model = self.file.model
        if not (kinks := [node for node in model.graph if decides(node)]):
            return True
        layers = Layers(model, self, inputs)
        names = layers.upstream(kinks)[1]
        traces = [layers.trace(names, each) for each in (inputs, nudged)]
        given = [name for name in names if name in layers.matched and name in traces[0]]
        part = Part(model, [str(node.outputs[-1].name) for node in kinks], given)
        before, after = (part.run(self.file.runtime, each) for each in traces)
        return all(np.array_equal(before[name], after[name]) for name in before)


def autograd_evidence(
    forward: Evidence,
    source: ir.Graph,
    gradient: Gradient,
    wrt: Sequence[str],
    weights: Mapping[str, Array],
    settings: Settings,
) -> Evidence:
    """Each of the source's probes with drawn output gradients, and the first once more with other weights.

    Weights that are all zeros or all ones, as in a new model, would hide a rule that forgets them.
    """
    assert forward.original is not None
    reference, seeds = forward.original.reference, gradient.output_gradients
    if not isinstance(reference, Differentiable):
        raise NotVerifiedError(f"the plugin for {reference.description} cannot run its framework's autograd")
    autograd = _AutogradReference(reference.autograd(wrt), seeds, f"the autograd of {reference.description}")
    original = _AutogradOriginal(
        autograd, source, file=File(gradient.built.exact, settings.runtimes[0]), output_gradients=seeds
    )
    rng, observations = np.random.default_rng(settings.options.seed), []
    for index, probe in enumerate(forward.recording.observations):
        drawn = {
            name: np.asarray(rng.standard_normal(output.shape), output.dtype)
            for name, output in zip(seeds, probe.outputs, strict=True)
            if name is not None
        }
        observations.append(_observe(original, probe, probe.label, {**drawn, **weights}))
        if index == 0 and weights:
            moved = {name: _moved(weight, rng) for name, weight in weights.items()}
            observations.append(_observe(original, probe, f"{probe.label}, other weights", {**drawn, **moved}))
    return Evidence(replace(forward.recording, reference=original.description, observations=observations), original)


def _observe(original: Original, forward: Observation, label: str, more: Inputs) -> Observation:
    logger.info("Running %s", original.description)
    try:
        return observe(original, label, {**forward.inputs, **more}, forward.sizes, forward.kind)
    except RejectedInputError as error:
        raise NotVerifiedError(f"{original.description} fails on this model: {error}") from None


def _moved(weight: Array, rng: np.random.Generator) -> Array:
    steps = rng.random(weight.shape, np.float32) * 2 - 1
    return np.asarray(weight * (1 + steps * _MOVE) if weight.any() else steps * _MOVE_OF_ZEROS).astype(weight.dtype)


def with_faint_excused(findings: Findings, constant: Collection[str]) -> Findings:
    """Some gradients are zero by nature, as that of a key's bias in attention is. Many point to dead layers."""
    faint = sorted(set(findings.weak_outputs).difference(constant))
    if findings.differ or len(faint) > len({each.output for each in findings}) * _FEW:
        faint = []

    def reworded(finding: Finding) -> Finding:
        return replace(finding, weak=None if finding.output in (*constant, *faint) else finding.weak and _WEAK)

    trials = [replace(trial, findings=list(map(reworded, trial.findings))) for trial in findings.trials]
    notes = [f"These gradients vanish, here and in the source: {', '.join(faint)}."] * bool(faint)
    return replace(findings, trials=trials, notes=[*findings.notes, *notes])
