"""Looks in front of the decisions. A few labels agree by luck even if the scores before them are wrong."""

from __future__ import annotations

import numpy as np

from onnxport._model.arrays import Array, is_whole
from onnxport._model.findings import Finding
from onnxport._verify.judging.case import Case
from onnxport._verify.judging.scales import magnitudes, widened
from onnxport._verify.judging.ties import differing_scores, open_ended_layers
from onnxport._verify.sides.surgery import Part
from onnxport._verify.sides.traits import decides, random_values


def wrong_scores(case: Case) -> Finding | None:
    file = case.candidate.file
    if file is None or not file.decides or case.standard.is_fixed:
        return None
    if not any(map(is_whole, case.observation.outputs)) or (layers := case.layers) is None:
        return None
    graph = layers.model.graph
    random = {value.name for value in random_values(graph)}
    scores = [name for name in layers.upstream([node for node in graph if decides(node)])[1] if name not in random]
    try:
        expected = layers.trace(scores)
        scores = [name for name in scores if name in expected and name in layers.matched]
        actual = Part(layers.model, scores, scores).run(file.runtime, expected) if scores else {}
    except Exception:  # A file that cannot be taken apart shows nothing.
        return None
    unsettled = [
        name for name in differing_scores(case, layers, actual, expected) if _akin(actual[name], expected[name])
    ]
    # Rounding adds up on the way to the scores. A fault shows in one layer by itself.
    open_ended = open_ended_layers(layers) if unsettled else {}
    for each in case.measurements if unsettled else ():
        if each.problem and each.own is not None and each.name not in open_ended:
            reason = f"the scores of layer '{layers.layer(unsettled[0]).name}' differ, though no decision from them did"
            return Finding(None, "differs", f"{reason}; in layer '{each.layer.name}', {each.problem}")
    return None


def _akin(actual: Array, expected: Array) -> bool:
    """Another exporter may use the same name for another value."""
    if actual.shape != expected.shape or is_whole(expected):
        return False
    with np.errstate(all="ignore"):
        return bool(magnitudes(widened(actual) - widened(expected)).sum() < magnitudes(expected).sum())
