"""Finds indices that MXNet uses without checking them. Out of range, they make its result undefined."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxport.plugin import Array
from onnxport_mxnet._reference._graph import Editor, Graph, Node, attribute, is_set
from onnxport_mxnet._symbols.op_facts import canonical_name

_RESULT = None


@dataclass(frozen=True)
class _Bound:
    """The input at the position `indices` must lie within an axis of the input at `sized`, or of the result."""

    indices: int
    sized: int | None = 0
    axis: int | None = 0
    """The default of the attribute `axis`. None if each row of the indices is for one axis, in turn."""
    is_length: bool = False
    """Whether it may equal the size."""
    lowest: int | None = 0
    """None if it may count from the end."""
    only_if: str | None = None
    part: Any = Ellipsis
    least_rank: int = 1
    may_exceed: bool = False
    writes: bool = False


_REGIONS = _Bound(1, part=np.s_[:, 0])
_HAS_LENGTHS = "use_sequence_length"
_BOUNDS = {
    "gather_nd": [_Bound(1, axis=None, lowest=None)],
    "scatter_nd": [_Bound(1, _RESULT, axis=None, writes=True)],
    "_scatter_set_nd": [_Bound(2, axis=None, writes=True)],
    "_npx_index_add": [_Bound(1, axis=None, lowest=None, least_rank=2, writes=True)],
    "_npx_index_update": [_Bound(1, axis=None, lowest=None, least_rank=2, writes=True)],
    "_contrib_index_copy": [_Bound(1, writes=True)],
    "SequenceLast": [_Bound(1, is_length=True, lowest=1, only_if=_HAS_LENGTHS)],
    "SequenceReverse": [_Bound(1, is_length=True, only_if=_HAS_LENGTHS, writes=True)],
    "SequenceMask": [_Bound(1, may_exceed=True, only_if=_HAS_LENGTHS, writes=True)],
    "softmax": [_Bound(1, axis=-1, is_length=True, only_if="use_length", writes=True)],
    "softmax_cross_entropy": [_Bound(1, axis=1)],
    "_contrib_ROIAlign": [_REGIONS],
    "_contrib_RROIAlign": [_REGIONS],
    "_contrib_PSROIPooling": [_REGIONS],
    "_contrib_DeformablePSROIPooling": [_REGIONS],
    "_contrib_box_encode": [_Bound(1, 3, axis=1, lowest=-1)],
    "_contrib_hawkesll": [_Bound(5, axis=1, writes=True), _Bound(6, 4, axis=1, is_length=True)],
    "CTCLoss": [
        _Bound(1, axis=2, lowest=-1),
        _Bound(2, is_length=True, lowest=1, only_if="use_data_lengths", writes=True),
        _Bound(-1, 1, axis=1, is_length=True, only_if="use_label_lengths"),
    ],
}


@dataclass(frozen=True)
class Fault:
    message: str
    writes: bool


class IndexWatch:
    """`graph` has two more outputs for each unchecked input: its values, and the shape that they must fit."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self._first_added = graph, len(graph.heads)
        watched = [
            (index, bound)
            for index in graph.layers()
            for bound in _BOUNDS.get(canonical_name(graph.nodes[index]["op"]), ())
            if not bound.only_if or is_set(graph.nodes[index], bound.only_if)
        ]
        self._watched: list[tuple[Node, _Bound]] = [(graph.nodes[index], bound) for index, bound in watched]
        if watched:
            editor, heads = Editor(graph), list(graph.heads)
            for index, bound in watched:
                inputs = graph.nodes[index]["inputs"]
                shape = editor.add("shape_array", [index, 0, 0] if bound.sized is None else inputs[bound.sized])
                heads += [(each[0], each[1]) for each in (inputs[bound.indices], shape)]
            self.graph = editor.finish().with_heads(heads)

    def fault(self, outputs: Sequence[Array]) -> Fault | None:
        added, faults = outputs[self._first_added :], []
        for (node, bound), indices, shape in zip(self._watched, added[::2], added[1::2], strict=True):
            if (strays := _strays(node, bound, indices, shape)).size:
                problem = f"{strays[0]:g} is out of range for the shape {tuple(shape.tolist())}"
                faults.append(Fault(f"Error in operator {node['name']}: {problem}", bound.writes))
        return Fault(faults[0].message, any(fault.writes for fault in faults)) if faults else None


def _strays(node: Node, bound: _Bound, indices: Array, shape: Array) -> Array:
    given = np.array(indices[bound.part], np.float64, ndmin=bound.least_rank)
    if bound.axis is None:
        size = shape[: len(given)].reshape(-1, *[1] * (given.ndim - 1))
    else:
        size = shape[int(attribute(node, "axis", bound.axis))]
    lowest = -size if bound.lowest is None else bound.lowest
    end = 2**31 if bound.may_exceed else size + bound.is_length
    return np.asarray(given[~((lowest <= np.trunc(given)) & (given < end))])
