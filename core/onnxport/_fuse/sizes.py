"""Measures dynamic sizes on the model's inputs, so that no layer does arithmetic on shapes."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import onnx_ir as ir

from onnxport._fuse.base.splicing import Splice
from onnxport._fuse.finding.attention import Attention
from onnxport._model.sizes import Size, dims_of
from onnxport._optimise.editing import operand


def measure_on_inputs(splice: Splice, graph: ir.Graph, layers: Sequence[Attention]) -> None:
    """A cache that is written in place is longer than its contents, so it is measured only as a last resort."""
    op, first = splice.op, graph[0]
    caches = {value for layer in layers if layer.cache for value in layer.cache.past}
    inputs = [value for value in splice.model.graph.inputs if value.shape is not None and value.const_value is None]
    splice.begin(first)
    for value in inputs:
        if value not in caches:
            splice.use(value)
    for layer in layers:
        past = layer.total - layer.key.length
        if (
            isinstance(past, Size)
            and not op._scope.knows(past)
            and all(map(op._scope.knows, (layer.total, layer.key.length)))
        ):
            op._scope.computed[past,] = op.tensor([layer.total]) - op.tensor([layer.key.length])
    for value in inputs:
        splice.use(value)

    measured = {}
    for node in graph:
        if node.op_type == "Shape" and not node.domain and _is_movable(node, inputs, caches):
            shape = operand(node).shape
            assert shape is not None
            wanted = dims_of(shape)[node.attributes.get_int("start") : node.attributes.get_int("end")]
            if wanted and all(map(op._scope.knows, wanted)):
                parts = [op.tensor([dim]) for dim in wanted]
                measured[node.outputs[0]] = parts[0] if len(parts) == 1 else op.Concat(*parts, axis=0)
    splice.insert_before(first)
    for old, new in measured.items():
        old.replace_all_uses_with(new)


def can_measure(splice: Splice, layer: Attention) -> bool:
    """Whether the layer's sizes can be had before it runs."""
    for heads in (layer.query, layer.key, layer.value):
        splice.use(heads.view.source)
    return all(map(splice.op._scope.knows, (layer.batch, layer.query.length, layer.key.length, layer.total)))


def _is_movable(node: ir.Node, inputs: Collection[ir.Value], caches: Collection[ir.Value]) -> bool:
    value = operand(node)
    return (
        value.shape is not None and (value in caches or value not in inputs) and not node.outputs[0].is_graph_output()
    )
