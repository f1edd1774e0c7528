"""Finds weak checks that no single output shows: agreement that the layers before the output had no part in."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence

import numpy as np
import onnx_ir as ir

from onnxport._model.arrays import Array
from onnxport._report.report import ProbeResult
from onnxport._verify.comparison import Standard, compare
from onnxport._verify.draws import is_float
from onnxport._verify.observations import Observation
from onnxport._verify.traits import values_from_inputs

_UNMOVED = "hardly changes with the inputs"
# If all that the inputs do is less than this, a gross fault on their way would stay within the tolerance.
_LEAST_MOVE = Standard(rtol=5e-4)


def is_discrete(output: Array) -> bool:
    return not is_float(output.dtype) or bool(np.array_equal(output, np.rint(output)))


def _moved(first: Array, second: Array, standard: Standard) -> bool:
    """Whether two arrays differ where their shapes overlap."""
    if first.ndim != second.ndim:
        return True
    common = tuple(slice(min(sizes)) for sizes in zip(first.shape, second.shape, strict=True))
    return bool(compare("", np.asarray(first[common]), np.asarray(second[common]), standard).problem)


class Stillness:
    """Watches for outputs that should follow the inputs and do not, as when a dead layer leaves only the last bias."""

    def __init__(self, graph: ir.Graph, standard: Standard) -> None:
        varying = values_from_inputs(graph)
        self._unmoved = {index for index, value in enumerate(graph.outputs) if value in varying}
        self._standard = dataclasses.replace(standard, rtol=None, atol=None, decides=False)
        self._first: Observation | None = None
        self._inputs_moved = False

    def watch(self, observation: Observation, probes: Sequence[ProbeResult]) -> None:
        """Marks such outputs as weak in `probes`, and takes that back once they move."""
        first = self._first = self._first or observation
        if first is observation or not self._unmoved:
            return
        self._inputs_moved = self._inputs_moved or any(
            _moved(array, observation.inputs[name], Standard()) for name, array in first.inputs.items()
        )
        for index in sorted(self._unmoved):
            one, other = first.outputs[index], observation.outputs[index]
            # A count of detections, say, may move where the values do not.
            resized = one.shape != other.shape and first.sizes == observation.sizes
            if resized or (_moved(one, other, _LEAST_MOVE) and _moved(one, other, self._standard)):
                self._unmoved.remove(index)
                mark_weak(probes, [index], None, replacing=_UNMOVED)
            elif self._inputs_moved:
                mark_weak(probes, [index], _UNMOVED)


def mark_weak(
    probes: Iterable[ProbeResult], positions: Iterable[int], reason: str | None, replacing: str | None = None
) -> None:
    for index in positions:
        for outputs in (probe.outputs for probe in probes if probe.outputs):
            if outputs[index].weak == replacing:
                outputs[index] = dataclasses.replace(outputs[index], weak=reason)
