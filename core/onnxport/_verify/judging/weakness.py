"""Finds agreement that proves little although no single output shows it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from onnxport._model.arrays import Array
from onnxport._model.findings import Trial
from onnxport._model.recording import Observation
from onnxport._verify.judging.comparison import compare
from onnxport._verify.judging.tolerance import Standard
from onnxport._verify.sides.traits import values_from_inputs

UNMOVED = "hardly changes with the inputs"
# If all that the inputs do is less than this, a gross fault on their way would stay within the tolerance.
_LEAST_MOVE = Standard(rtol=5e-4)
_CORNER = 64


def _moved(first: Array, second: Array, standard: Standard) -> bool:
    """Whether two arrays differ where their shapes overlap. A corner usually shows it."""
    if first.ndim != second.ndim:
        return True
    for limit in (_CORNER, max(first.shape, default=0)):
        common = tuple(slice(min(*sizes, limit)) for sizes in zip(first.shape, second.shape, strict=True))
        if compare("", np.asarray(first[common]), np.asarray(second[common]), standard).differs:
            return True
    return False


def unmoved_outputs(observations: Sequence[Observation], graph: ir.Graph | None, precision: str | None) -> list[int]:
    """The outputs that should follow the inputs and do not, as when a dead layer leaves only the last bias."""
    first, others = observations[0], observations[1:]
    if not any(_moved(array, each.inputs[name], Standard()) for each in others for name, array in first.inputs.items()):
        return []

    def moves(index: int, other: Observation) -> bool:
        one, another = first.outputs[index], other.outputs[index]
        # A count of detections, say, may move where the values do not.
        resized = one.shape != another.shape and first.sizes == other.sizes
        return resized or (_moved(one, another, _LEAST_MOVE) and _moved(one, another, Standard(precision=precision)))

    positions: Sequence[int] = range(len(first.outputs))
    if graph is not None and len(graph.outputs) == len(positions):
        varying = values_from_inputs(graph)
        positions = [index for index, value in enumerate(graph.outputs) if value in varying]
    return [index for index in positions if not any(moves(index, other) for other in others)]


def weakened(trials: Sequence[Trial], reasons: Mapping[str, str]) -> list[Trial]:
    """`trials`, where the outputs that `reasons` names are weak."""
    return [
        replace(
            trial, findings=[replace(each, weak=each.weak or reasons.get(each.output or "")) for each in trial.findings]
        )
        for trial in trials
    ]
