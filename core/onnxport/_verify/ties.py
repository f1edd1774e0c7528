"""Tells a decision that rounding flipped from a fault.

Where scores nearly tie, a ranking or threshold may go either way, and all that follows differs. So the model is cut
in front of each such layer. The values that arrive there must match the reference's, and so must all that follows
once the reference's own values are fed in. Nothing is left unchecked, and no tolerance is widened.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from onnxport._report import OutputResult
from onnxport._translate.value import Array
from onnxport._verify.comparison import Noise, Standard, compare
from onnxport._verify.draws import nudge
from onnxport._verify.layers import LayerProbe
from onnxport._verify.surgery import Part, values_by_name
from onnxport._verify.traits import decides, with_bodies

_NOISE_RUNS = 4
# Weights are not nudged for intermediate values, so their noise is measured only in part.
_FLOOR_FACTOR = 4


def _matched_ancestors(nodes: Sequence[ir.Node], matched: Mapping[str, ir.Value]) -> Iterator[str]:
    pending, seen = list(nodes), set(nodes)
    while pending:
        node = pending.pop()
        for value in (value for inner in with_bodies(node) for value in inner.inputs if value is not None):
            producer = value.producer()
            if producer is None or producer.graph is not node.graph or producer.op_type == "Shape":
                continue
            if value.name in matched:
                yield str(value.name)
            elif producer not in seen:
                seen.add(producer)
                pending.append(producer)


def _selection(value: ir.Value) -> ir.Node | None:
    """The TopK node whose indices `value` holds."""
    while (node := value.producer()) and node.op_type in ("Cast", "Identity") and node.inputs[0]:
        value = node.inputs[0]
    return node if node and node.op_type == "TopK" and value is node.outputs[1] else None


def _picks_equal_values(node: ir.Node, ours: Array, theirs: Array, values: Mapping[str, Array]) -> bool:
    """Frameworks leave open which of several equal values are among the top k, but not the order of a full sort."""
    scores = values.get(str(node.inputs[0] and node.inputs[0].name))
    axis = node.attributes.get_int("axis", -1)
    if scores is None or ours.shape != theirs.shape or ours.dtype != theirs.dtype or ours.shape == scores.shape:
        return False
    picks = [np.take_along_axis(scores, indices.astype(np.int64), axis) for indices in (ours, theirs)]
    return np.array_equal(picks[0], picks[1])


def compare_past_ties(probe: LayerProbe, standard: Standard, noise: Sequence[Noise]) -> list[OutputResult] | None:
    """The results for the outputs if only flipped decisions made them differ, else None."""
    graph, observation = probe.model.graph, probe.observation
    ours = values_by_name(graph)
    selections = {name: node for name in probe.matched if (node := _selection(ours[name]))}
    cuts = [*_matched_ancestors([node for node in graph if decides(node)], probe.matched), *selections]
    values = probe.trace(cuts)
    cuts = [name for name in dict.fromkeys(cuts) if name in values]
    if not cuts:
        return None
    names = [str(value.name) for value in graph.outputs]
    wanted = list(dict.fromkeys([*cuts, *names]))
    try:
        actual, uncut = (
            dict(zip(wanted, part.run(probe.runtime, part.feeds(values))[0], strict=True))
            for part in (Part(probe.model, wanted, cuts), Part(probe.model, wanted))
        )
    except Exception:
        return None

    def results_of(run: Mapping[str, Array]) -> list[OutputResult]:
        outputs = zip(names, observation.outputs, noise, strict=True)
        return [compare(name, run[name], want, standard, Noise(each.reference)) for name, want, each in outputs]

    if not any(result.problem for result in results_of(uncut)):
        return None  # Merely looking at the values cured it, so the runtime's fusion of layers may be at fault.
    for name, node in selections.items():
        if name in values and _picks_equal_values(node, actual[name], values[name], values):
            actual[name] = values[name]

    inner = dataclasses.replace(standard, floor_factor=_FLOOR_FACTOR)
    if unsettled := [name for name in cuts if compare(name, actual[name], values[name], inner).problem]:
        traces = [probe.trace(unsettled, nudge(observation.inputs, 2 * seed)) for seed in range(_NOISE_RUNS)]
        for name in unsettled:
            if compare(name, actual[name], values[name], inner, Noise([each[name] for each in traces])).problem:
                return None
    results = results_of(actual)
    return None if any(result.problem for result in results) else results
