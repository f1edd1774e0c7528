"""Explains what follows from a decision that rounding flipped.

Where scores nearly tie, a ranking or a threshold may go either way, and all that follows differs. That is an excuse
only if a decision really went the other way, and only for what that changes. So the file runs again with its decisions
pinned to those that it makes from the original's scores, and everything else must then agree.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from onnxport._model.arrays import Array
from onnxport._model.capture import arguments_of, is_source_node
from onnxport._model.errors import RejectedInputError
from onnxport._model.graphs import layer_of, names_of
from onnxport._verify.judging.case import Case, Open
from onnxport._verify.judging.comparison import compare
from onnxport._verify.judging.layers import Measurement, in_dtype_of
from onnxport._verify.judging.tolerance import APPROXIMATION_SLACK, Noise
from onnxport._verify.sides.layers import Layers
from onnxport._verify.sides.surgery import Part, values_by_name
from onnxport._verify.sides.traits import decides

_TIE = "a near-tie went the other way; the scores agree, and so does all that follows from the same decisions"
_NOISE_RUNS = 4
# Weights are not nudged for intermediate values, so their noise is measured only in part.
_FLOOR_FACTOR = 4
# The share of a quantised layer's values that may be one level off.
_BETWEEN_LEVELS = 0.005


def flipped_decisions(case: Case, differing: Open) -> Open:
    if not case.candidate.may_decide or case.layers is None or case.outer_layers is None:
        return {}
    explained = _explained(case, case.layers, differing)
    if explained or case.has_no_tie or not case.layers.sides:
        return explained
    # The flipped decision may be which path to take, and then the others must be there.
    return _explained(case, case.outer_layers, differing)


def _explained(case: Case, layers: Layers, differing: Open) -> Open:
    try:
        pinned = _with_pinned_decisions(case, layers, differing)
    except Exception:  # A file that cannot be taken apart has no such excuse.
        return {}
    outputs = names_of(layers.model.graph.outputs)
    explained = {}
    for index, before in differing.items() if pinned else ():
        after = case.compare(index, before.name, pinned[outputs[index]])
        if not after.misfit and not before.misfit:
            # What was allowed before still is: it is the same model.
            explained[index] = before.explaining(_TIE, ~after.wrong | (after.error <= before.tolerance.allowed))
        elif not after.differs:
            explained[index] = before.explaining(_TIE)
    return explained


def _with_pinned_decisions(case: Case, layers: Layers, differing: Open) -> dict[str, Array]:
    """The file's outputs with the original's decisions. Empty if none differs, or if the scores before them do."""
    assert case.candidate.file is not None
    model, runtime = layers.model, case.candidate.file.runtime
    deciders = [node for node in model.graph if decides(node)]
    decided = [value.name for node in deciders for value in node.outputs if value.name]
    open_ended = open_ended_layers(layers)
    cuts = [*layers.upstream(deciders)[1], *open_ended]
    values = layers.trace(cuts)
    cuts = [name for name in dict.fromkeys(cuts) if name in values and name in layers.matched]
    if not cuts:
        return {}
    open_ended = {name: nodes for name, nodes in open_ended.items() if name in cuts}
    outputs = names_of(model.graph.outputs)
    own = Part(model, [*decided, *open_ended, *outputs, *layers.sides]).run(runtime, values)
    if not _takes_the_same_sides(layers, own):
        return {}
    if not any(case.compare(index, each.name, own[outputs[index]]).differs for index, each in differing.items()):
        return {}  # Merely looking at the values cured it, so the runtime's fusion of layers may be at fault.

    redone = Part(model, [*decided, *open_ended], cuts).run(runtime, values)
    pins = {name: redone[name] for name in decided}
    for name, nodes in open_ended.items():
        if _is_left_open(layers, name, nodes, redone[name], values):
            pins[name] = values[name]
    ranked_scores = {node.outputs[0].name for node in deciders if node.op_type in ("TopK", "MaxPool")}
    if all(np.array_equal(pins[name], own[name]) for name in pins.keys() - ranked_scores):
        # Only where the original's scores reach each decision directly is it sure that none of them flipped.
        layers_between = {layer_of(node) for node in layers.upstream(deciders)[0]}
        case.has_no_tie = layers is case.layers and layers_between <= {layer_of(node) for node in deciders}
        return {}
    result = Part(model, [*cuts, *outputs, *layers.sides], pins).run(runtime, {**values, **pins}) | pins
    if not _takes_the_same_sides(layers, result):
        return {}
    unsettled = differing_scores(case, layers, {name: result[name] for name in cuts}, values)
    return {} if unsettled and not _only_inherited(case, unsettled) else result


def _takes_the_same_sides(layers: Layers, values: Mapping[str, Array]) -> bool:
    """Whether the file would have done in this run what its copy with a single path did."""
    return all(values[name].item() == side for name, side in layers.sides.items())


def _only_inherited(case: Case, names: Sequence[str]) -> bool:
    """Whether these scores differ only by the rounding of many layers, each of which is right."""
    measured = {each.name for each in case.measurements}
    return case.is_precise and measured.issuperset(names) and steady_but_for_open_results(case)


def steady_but_for_open_results(case: Case) -> bool:
    """Whether each layer is right by itself, or differs only where its definition allows."""
    layers = case.layers
    assert layers is not None
    unsteady = [each for each in case.measurements if not each.is_steady]
    open_ended = open_ended_layers(layers) if unsteady else {}

    def is_allowed(measurement: Measurement) -> bool:
        name = measurement.name
        if name not in open_ended:
            return False
        part, values = layers.isolate([name])
        return _is_left_open(layers, name, open_ended[name], part.run(case.runtime, values)[name], values)

    return bool(case.measurements) and all(map(is_allowed, unsteady))


def differing_scores(
    case: Case, layers: Layers, actual: Mapping[str, Array], expected: Mapping[str, Array]
) -> list[str]:
    """Those of the file's inner values that differ from the original's by more than its noise."""
    standard = replace(case.standard, rtol=None, atol=None, decides=True, extreme=False, cancels=False)
    standard = replace(standard, floor_factor=_FLOOR_FACTOR, slack=APPROXIMATION_SLACK)
    actual = {name: in_dtype_of(expected[name], array, standard) for name, array in actual.items()}
    unsettled = [name for name in actual if compare(name, actual[name], expected[name], standard).differs]
    try:
        traces = [layers.trace(unsettled, case.reruns.nudged(2 * seed)) for seed in range(_NOISE_RUNS) if unsettled]
    except RejectedInputError:
        return unsettled
    noises = {name: Noise([each[name] for each in traces if name in each]) for name in unsettled}
    return [name for name in unsettled if compare(name, actual[name], expected[name], standard, noises[name]).differs]


def open_ended_layers(layers: Layers) -> dict[str, list[ir.Node]]:
    """The nodes of each layer whose definition may leave its result open."""
    ours = values_by_name(layers.model.graph)
    nodes_of = {name: layers.upstream([node])[0] for name in layers.matched if (node := ours[name].producer())}
    return {
        name: nodes
        for name, nodes in nodes_of.items()
        if any(node.op_type in ("TopK", "QuantizeLinear") for node in nodes) or _picks_among_halves(nodes)
    }


def _picks_among_halves(nodes: Sequence[ir.Node]) -> bool:
    picks = any(node.op_type in ("ArgMax", "ArgMin") for node in nodes)
    return picks and any(value and value.dtype == ir.DataType.FLOAT16 for node in nodes for value in node.inputs)


def _is_left_open(
    layers: Layers, name: str, nodes: Sequence[ir.Node], ours: Array, values: Mapping[str, Array]
) -> bool:
    """Whether a layer's result differs only where its definition allows: the order of equal scores in a ranking that
    is not asked to be stable, or a few sums that fell between two quantisation levels."""
    theirs, layer, op_types = values[name], layers.layer(name), {node.op_type for node in nodes}
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return False
    if "TopK" in op_types and not (is_source_node(layer) and arguments_of(layer)[1].get("stable")):
        inputs = layers.upstream(nodes)[1]
        return any(_picks_equal_scores(ours, theirs, values[each]) for each in inputs if each in values)
    if _picks_among_halves(nodes):
        inputs = layers.upstream(nodes)[1]
        return any(_tie_once_narrowed(ours, theirs, values[each]) for each in inputs if each in values)
    if "QuantizeLinear" in op_types and ours.dtype.kind in "iu":
        levels = np.abs(ours.astype(np.int64) - theirs)
        return bool(levels.max(initial=0) <= 1 and levels.sum() <= 1 + levels.size * _BETWEEN_LEVELS)
    return False


def _tie_once_narrowed(ours: Array, theirs: Array, scores: Array) -> bool:
    """Whether two picks along some axis differ only among unequal scores that are equal in float16."""
    for axis, size in enumerate(scores.shape):
        shape = (*scores.shape[:axis], 1, *scores.shape[axis + 1 :])
        fits = ours.shape in (shape, shape[:axis] + shape[axis + 1 :])
        if fits and all(np.isin(indices, np.arange(size)).all() for indices in (ours, theirs)):
            picks = [np.take_along_axis(scores, each.astype(np.int64).reshape(shape), axis) for each in (ours, theirs)]
            with np.errstate(over="ignore"):
                tied = (picks[0] != picks[1]) & (picks[0].astype(np.float16) == picks[1].astype(np.float16))
            if tied[(ours != theirs).reshape(shape)].all():
                return True
    return False


def _picks_equal_scores(ours: Array, theirs: Array, scores: Array) -> bool:
    """Whether two arrays of indices into some axis of `scores` differ only among equal scores."""
    if scores.ndim == ours.ndim + 1:  # A median or a k-th value drops the axis.
        axes = range(scores.ndim)
        return any(
            _picks_equal_scores(np.expand_dims(ours, axis), np.expand_dims(theirs, axis), scores) for axis in axes
        )
    for axis, size in enumerate(scores.shape if scores.ndim == ours.ndim else ()):
        fits = np.array_equal(np.delete(scores.shape, axis), np.delete(ours.shape, axis))
        if fits and all(np.isin(indices, np.arange(size)).all() for indices in (ours, theirs)):
            picks = [np.take_along_axis(scores, indices.astype(np.int64), axis) for indices in (ours, theirs)]
            if np.array_equal(picks[0], picks[1]) and np.diff(np.sort(ours, axis), axis=axis).all():
                return True
    return False
