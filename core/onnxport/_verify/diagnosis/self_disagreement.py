"""Finds where the original disagrees with itself: from run to run, or between two sets of its framework's kernels."""

from __future__ import annotations

from collections.abc import Mapping

import onnx_ir as ir

from onnxport._model.arrays import Array
from onnxport._model.contracts import Reference
from onnxport._verify.judging.comparison import differ_by_chance

_VALUES_PER_RUN = 48


def first_disagreement(
    graph: ir.Graph, inputs: Mapping[str, Array], one: Reference, other: Reference
) -> ir.Node | None:
    """The first layer of `graph` whose result differs by more than rounding. The references may be the same one."""
    layers = {value.name: node for node in graph for value in node.outputs if value.name}
    names = list(layers)
    for start in range(0, len(names), _VALUES_PER_RUN):
        wanted = names[start : start + _VALUES_PER_RUN]
        first, second = one.trace(inputs, wanted), other.trace(inputs, wanted)
        for name in wanted:
            if name in first and name in second and differ_by_chance(first[name], second[name]):
                return layers[name]
    return None
