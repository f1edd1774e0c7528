"""Turns to a framework's other kernels where its usual ones disagree with them."""

from __future__ import annotations

import logging
from dataclasses import replace

from onnxport._model.errors import RejectedInputError
from onnxport._model.findings import Trial
from onnxport._model.recording import Observation, Recording
from onnxport._report.errors import NotVerifiedError
from onnxport._verify.diagnosis.self_disagreement import first_disagreement
from onnxport._verify.judging.comparison import compare
from onnxport._verify.judging.reruns import Reruns
from onnxport._verify.judging.tolerance import Noise, Standard
from onnxport._verify.probes.notebook import observe
from onnxport._verify.sides.original import Original

logger = logging.getLogger("onnxport")

_NOISE_RUNS = 6


def second_opinion(
    failure: Trial, first: Original, recording: Recording, standard: Standard
) -> tuple[Recording, Original] | None:
    """Every probe run again on the other kernels, and those kernels, if they differ from the usual on `failure`."""
    observation = failure.observation
    if not any(each.output for each in failure.findings) or not (second := first.second_opinion(observation.inputs)):
        return None
    reruns = Reruns(observation, first)
    if (again := _again(second, observation)) is None or reruns.unrepeatable:
        return None
    # Two references that differ only by rounding would give a wrong file two chances.
    for count in (0, _NOISE_RUNS):
        noises = (Noise([run[index] for run in reruns.noisy(count)]) for index in range(len(observation.outputs)))
        pairs = zip(again.outputs, observation.outputs, noises, strict=True)
        if not any(
            compare("", theirs, ours, replace(standard, decides=True), noise).differs for theirs, ours, noise in pairs
        ):
            return None
    layer = first.graph and first_disagreement(first.graph, observation.inputs, first.reference, second.reference)
    where = f", first at layer '{layer.name}' ({layer.op_type})" if layer else ""
    note = (
        f"{first.description} gives other results here with its usual kernels{where}; "
        f"the file was compared with {second.description}"
    )
    redone = [again if each is observation else _again(second, each) for each in recording.observations]
    lost = [f"{redone.count(None)} probes that {second.description} rejects"] * (None in redone)
    observations = [each for each in redone if each is not None]
    notes, unseen = [note, *recording.notes], [*recording.unseen, *lost]
    recording = replace(recording, reference=second.description, observations=observations, notes=notes, unseen=unseen)
    return recording, second


def _again(second: Original, observation: Observation) -> Observation | None:
    logger.info("Running %s on '%s'", second.description, observation.label)
    try:
        return observe(second, observation.label, observation.inputs, observation.sizes, observation.kind)
    except (RejectedInputError, NotVerifiedError):
        return None
