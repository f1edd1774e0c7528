"""Tells a decision that rounding flipped from a fault.

Where scores nearly tie, a ranking or threshold may go either way, and all that follows differs. So the model is cut
in front of each such layer. The values that arrive there must match the reference's, and so must all that follows
once the reference's own values are fed in. Nothing is left unchecked, and no tolerance is widened.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from onnxport._model.arrays import Array
from onnxport._model.capture import arguments_of
from onnxport._report.report import OutputResult
from onnxport._verify.comparison import Noise, Standard, compare
from onnxport._verify.draws import nudge
from onnxport._verify.layers import LayerProbe
from onnxport._verify.surgery import Part, values_by_name
from onnxport._verify.traits import decides, with_bodies

_NOISE_RUNS = 4
# Weights are not nudged for intermediate values, so their noise is measured only in part.
_FLOOR_FACTOR = 4
# The share of a quantised layer's values that may be one level off.
_BETWEEN_LEVELS = 0.005


def upstream(nodes: Sequence[ir.Node], matched: Mapping[str, ir.Value]) -> tuple[list[ir.Node], list[str]]:
    """`nodes` and those before them, up to the nearest values that the reference has too; and those values."""
    found, seen, names = list(nodes), set(nodes), []
    for node in found:
        for value in (value for inner in with_bodies(node) for value in inner.inputs if value is not None):
            producer = value.producer()
            if value.name in matched or (value.is_graph_input() and value.graph is node.graph):
                names.append(str(value.name))
            elif producer and producer.graph is node.graph and producer.op_type != "Shape" and producer not in seen:
                seen.add(producer)
                found.append(producer)
    return found, names


def _picks_equal_scores(ours: Array, theirs: Array, scores: Array) -> bool:
    """Whether two arrays of indices into some axis of `scores` differ only among equal scores."""
    for axis, size in enumerate(scores.shape if scores.ndim == ours.ndim else ()):
        fits = np.array_equal(np.delete(scores.shape, axis), np.delete(ours.shape, axis))
        if fits and all(np.isin(indices, np.arange(size)).all() for indices in (ours, theirs)):
            picks = [np.take_along_axis(scores, indices.astype(np.int64), axis) for indices in (ours, theirs)]
            if np.array_equal(picks[0], picks[1]) and np.diff(np.sort(ours, axis), axis=axis).all():
                return True
    return False


def _is_left_open(
    probe: LayerProbe, name: str, nodes: Sequence[ir.Node], ours: Array, values: Mapping[str, Array]
) -> bool:
    """Whether a layer's result differs only where its definition allows: the order of equal scores in a ranking that
    is not asked to be stable, or a few sums that fell between two quantisation levels."""
    theirs, layer, op_types = values[name], probe.matched[name].producer(), {node.op_type for node in nodes}
    if layer is None or (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return False
    if "TopK" in op_types and not arguments_of(layer)[1].get("stable"):
        inputs = upstream(nodes, probe.matched)[1]
        return any(_picks_equal_scores(ours, theirs, values[each]) for each in inputs if each in values)
    if "QuantizeLinear" in op_types and ours.dtype.kind in "iu":
        levels = np.abs(ours.astype(np.int64) - theirs)
        return bool(levels.max(initial=0) <= 1 and levels.sum() <= 1 + levels.size * _BETWEEN_LEVELS)
    return False


def compare_past_ties(probe: LayerProbe, standard: Standard, noise: Sequence[Noise]) -> list[OutputResult] | None:
    """The results for the outputs if only flipped decisions made them differ, else None."""
    graph, observation = probe.model.graph, probe.observation
    ours = values_by_name(graph)
    layers = {name: upstream([node], probe.matched)[0] for name in probe.matched if (node := ours[name].producer())}
    open_ended = {
        name: nodes
        for name, nodes in layers.items()
        if any(node.op_type in ("TopK", "QuantizeLinear") for node in nodes)
    }
    cuts = [*upstream([node for node in graph if decides(node)], probe.matched)[1], *open_ended]
    values = probe.trace(cuts)
    cuts = [name for name in dict.fromkeys(cuts) if name in values and name in ours]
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
    for name, nodes in open_ended.items():
        if name in values and _is_left_open(probe, name, nodes, actual[name], values):
            actual[name] = values[name]

    if _first_differing(probe, standard, {name: actual[name] for name in cuts}, values):
        return None
    results = results_of(actual)
    return None if any(result.problem for result in results) else results


def differing_scores(probe: LayerProbe) -> ir.Node | None:
    """The layer whose scores are wrong, if any, though a decision follows that may hide it."""
    graph = probe.model.graph
    cuts = upstream([node for node in graph if decides(node)], probe.matched)[1]
    values = probe.trace(cuts)
    cuts = [name for name in dict.fromkeys(cuts) if name in values and name in probe.matched]
    if not cuts:
        return None
    try:
        part = Part(probe.model, cuts, cuts)
        actual = dict(zip(cuts, part.run(probe.runtime, part.feeds(values))[0], strict=True))
    except Exception:
        return None
    name = _first_differing(probe, probe.standard, actual, values)
    return probe.matched[name].producer() if name else None


def _first_differing(
    probe: LayerProbe, standard: Standard, actual: Mapping[str, Array], values: Mapping[str, Array]
) -> str | None:
    inner = dataclasses.replace(standard, floor_factor=_FLOOR_FACTOR, cancels=False)
    if unsettled := [name for name in actual if compare(name, actual[name], values[name], inner).problem]:
        traces = [probe.trace(unsettled, nudge(probe.observation.inputs, 2 * seed)) for seed in range(_NOISE_RUNS)]
        for name in unsettled:
            if compare(name, actual[name], values[name], inner, Noise([each[name] for each in traces])).problem:
                return name
    return None
