"""Far from the example, a sound model may amplify its runtime's rounding without bound. If each layer is right by
itself there, the difference says nothing of the file. Near the example, the original must be seen to move as far."""

from __future__ import annotations

import contextlib

from onnxport._model.arrays import is_float
from onnxport._model.graphs import names_of
from onnxport._verify.judging.case import Case, Open
from onnxport._verify.judging.comparison import Comparison
from onnxport._verify.judging.layers import windows
from onnxport._verify.judging.scales import magnitudes
from onnxport._verify.judging.ties import steady_but_for_open_results
from onnxport._verify.judging.tolerance import MARGINS, distance
from onnxport._verify.sides.layers import Layers
from onnxport._verify.sides.surgery import Part

_AMPLIFIED = "each layer is right by itself, and the model amplifies their rounding there"
_NOISE_RUNS = 12


def amplified_rounding(case: Case, differing: Open) -> Open:
    layers = case.layers
    if layers is None or not case.is_precise:
        return {}
    if not case.standard.extreme:
        differing = {index: each for index, each in differing.items() if _moves_as_far(case, index, each)}
    if not differing or not steady_but_for_open_results(case):
        return {}
    outputs, measured = names_of(layers.model.graph.outputs), {each.name for each in case.measurements}
    with contextlib.suppress(Exception):  # Without the evidence there is no excuse.
        traced = layers.trace([outputs[index] for index in differing])
        return {
            index: each.leaving_out(_AMPLIFIED, each.wrong)
            for index, each in differing.items()
            if outputs[index] in measured
            # The layers vouch for the capture, and so only for what the capture gets right.
            and not case.compare(index, each.name, traced[outputs[index]]).differs
            and not _is_cured_by_looking(case, layers, index, each)
        }
    return {}


def _moves_as_far(case: Case, index: int, comparison: Comparison) -> bool:
    """Whether rounding alone moves some value of the original's about as far, as it does the root of what cancelled."""
    if comparison.misfit or not is_float(comparison.expected.dtype):
        return False
    runs = (run[index] for run in case.reruns.noisy(_NOISE_RUNS) if run[index].shape == comparison.expected.shape)
    largest = max((magnitudes(distance(run, comparison.expected)).max() for run in runs), default=0)
    return bool(comparison.error[comparison.wrong].max() <= MARGINS["float32"] * float(largest))


def _is_cured_by_looking(case: Case, layers: Layers, index: int, comparison: Comparison) -> bool:
    """A gross error that goes when the runtime may not fuse layers is the runtime's, and users will meet it."""
    if not (comparison.error > comparison.tolerance.jump)[comparison.wrong].any():
        return False
    output = str(layers.model.graph.outputs[index].name)
    inner = next(windows(layers, case.observation.sizes), [])
    unfused = Part(layers.model, [*inner, output]).run(case.runtime, case.observation.inputs)
    return not case.compare(index, comparison.name, unfused[output]).differs
