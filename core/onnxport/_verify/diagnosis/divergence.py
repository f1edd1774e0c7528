"""Finds where two models part when they share no names, by matching their intermediate values."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from onnxport._model.arrays import Array
from onnxport._model.contracts import Reference
from onnxport._report.report import Diagnosis
from onnxport._verify.judging.comparison import relative_error

_VALUES_PER_RUN, _SAMPLED = 64, 256
_SAME = 1e-4


def _samples(inputs: Mapping[str, Array], graph: ir.Graph, reference: Reference) -> dict[str, tuple[int, Array]]:
    """Each value's size and a few of its elements, which is all that stays in memory."""
    names = [value.name for node in graph for value in node.outputs if value.name]
    samples = {}
    for start in range(0, len(names), _VALUES_PER_RUN):
        for name, array in reference.trace(inputs, names[start : start + _VALUES_PER_RUN]).items():
            if array.size > 1 and array.min() != array.max():
                samples[name] = array.size, array.ravel()[np.random.default_rng(0).integers(0, array.size, _SAMPLED)]
    return samples


def _first_astray(graph: ir.Graph, sampled: Mapping[str, object], matched: set[str]) -> ir.Node | None:
    """The first layer with no twin in the other model, and none after it: a model may just take more steps."""
    recovers: set[ir.Node] = set()
    for node in reversed(graph):
        if node in recovers or any(value.name in matched for value in node.outputs):
            recovers.update(producer for value in node.inputs if value and (producer := value.producer()))
            recovers.add(node)
    varying: set[ir.Value] = set(graph.inputs)
    for node in graph:
        if not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
            if node not in recovers and any(value.name in sampled for value in node.outputs):
                return node
    return None


def find_divergence(
    inputs: Mapping[str, Array], first_graph: ir.Graph, first: Reference, second_graph: ir.Graph, second: Reference
) -> Diagnosis | None:
    ours, theirs = _samples(inputs, first_graph, first), _samples(inputs, second_graph, second)
    by_size = defaultdict(list)
    for name, (size, sample) in theirs.items():
        by_size[size].append((name, sample))
    pairs = [
        (name, other)
        for name, (size, sample) in ours.items()
        for other, other_sample in by_size[size]
        if (error := relative_error(other_sample, sample)) is not None and error < _SAME
    ]
    one = _first_astray(first_graph, ours, {name for name, _ in pairs})
    other = _first_astray(second_graph, theirs, {name for _, name in pairs})
    if one is None or other is None:
        return None
    agreed = f"they agree up to A's '{pairs[-1][0]}' and B's '{pairs[-1][1]}'" if pairs else "they agree nowhere"
    detail = f"{agreed}; A goes on with '{one.name}' ({one.op_type}), and B has no value like its result"
    return Diagnosis("second model", detail, other.name, other.op_type, location=other.doc_string)
