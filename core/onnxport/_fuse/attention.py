"""Puts the target's fastest form in the place of each attention layer."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import onnx_ir as ir

from onnxport._fuse.base.dialect import Dialect
from onnxport._fuse.base.reading import dims
from onnxport._fuse.base.splicing import Splice
from onnxport._fuse.finding.attention import Attention, find_attention
from onnxport._fuse.finding.habits import Habit, habit_of
from onnxport._fuse.sizes import measure_on_inputs
from onnxport._fuse.writing import grouped, multi_head
from onnxport._fuse.writing.operands import split_heads
from onnxport._model.contracts import PassContext
from onnxport._model.graphs import CACHE_IN_PLACE, bodies
from onnxport._optimise.common_subexpressions import merge_common_subexpressions
from onnxport._optimise.constants import fold_constants
from onnxport._optimise.dead_code import remove_dead_code
from onnxport._optimise.identities import remove_identities
from onnxport._optimise.layout import simplify_layout
from onnxport._translate.building.value import Value

Writer = Callable[[Splice], list[Value]]


def fuse_attention(model: ir.Model, context: PassContext) -> None:
    dialect = Dialect.of(model, context.target)
    if not dialect.has_own_ops and not dialect.has_standard("Attention"):
        return
    in_place: list[Attention] = []
    changed = False
    for graph in list(model.graphs()):
        habits: dict[object, Habit] = {}
        layers = []
        for layer in find_attention(graph):
            key = (layer.terms, layer.is_causal, layer.query.length, layer.total)
            if key not in habits:
                habits[key] = habit_of(layer, dialect.opset) if dialect.has_own_ops else Habit()
            if writer := _writer(layer, habits[key], dialect):
                layers.append((layer, writer))
                in_place += [layer] * (dialect.has_grouped_attention and grouped.fits(layer, habits[key]))
        if layers:
            _rewrite(model, graph, layers)
            changed = True
    if changed:
        _tidy(model)
        if _keeps_caches_in_place(model, in_place):
            model.metadata_props[CACHE_IN_PLACE] = "1"


def _writer(layer: Attention, habit: Habit, dialect: Dialect) -> Writer | None:
    if dialect.has_grouped_attention and grouped.fits(layer, habit):
        return lambda splice: grouped.write(splice, layer, habit)
    has_standard_ops = dialect.has_standard("Attention") and dialect.has_standard("RotaryEmbedding")
    if has_standard_ops and multi_head.fits_standard_op(layer):
        return lambda splice: multi_head.write_standard_op(splice, layer)
    if dialect.has_own_ops and multi_head.fits_own_op(layer):
        return lambda splice: multi_head.write_own_op(splice, layer, habit)
    return None


def _rewrite(model: ir.Model, graph: ir.Graph, layers: Sequence[tuple[Attention, Writer]]) -> None:
    splice = Splice(model)
    measure_on_inputs(splice, graph, [layer for layer, _ in layers])
    for layer, write in layers:
        last = layer.result.producer()
        assert last is not None
        if _feeds_itself(layer):
            continue
        splice.begin(layer.node)
        rows, *present = write(splice)
        # The graph's next nodes usually undo this, and both are then removed.
        result = splice.op.reshape(split_heads(splice.op, rows, layer.query.count), dims(layer.result))
        splice.insert_before(last)
        splice.replace(layer.result, result)
        for old, new in zip(layer.cache.present if layer.cache else (), present, strict=True):
            splice.replace(old, new)
    remove_dead_code(model)
    graph.sort()  # A node that reads a cache may have come before the end of its layer.


def _feeds_itself(layer: Attention) -> bool:
    """Whether something that the fused op takes is computed from the cache that it gives."""
    if layer.cache is None:
        return False
    heads = (layer.query, layer.key, layer.value)
    views = [view for each in heads if each.rotation for view in (each.rotation.cos, each.rotation.sin)]
    taken = {*(view.source for view in (*views, *(each.view for each in heads))), *(term.value for term in layer.terms)}
    pending, seen = list(layer.cache.present), set()
    while pending:
        value = pending.pop()
        if value in taken:
            return True
        users = [node for node in value.consumers() if node is not layer.node and node not in seen]
        seen.update(users)
        pending += [output for node in users for output in node.outputs]
    return False


def _tidy(model: ir.Model) -> None:
    for step in (remove_identities, simplify_layout, merge_common_subexpressions, remove_dead_code, fold_constants):
        step(model)
    for step in (remove_identities, simplify_layout, remove_dead_code):
        step(model)


def _keeps_caches_in_place(model: ir.Model, layers: Sequence[Attention]) -> bool:
    """Whether each cache may be a longer buffer that is both input and output: only its own layer touches it."""
    caches = {value for layer in layers if layer.cache for value in layer.cache.past}
    lengths = {dims(value)[2] for value in caches}
    # Other inputs that are as long as the past, such as the cache of a layer that was not fused, must grow.
    alike = {value for value in model.graph.inputs if value.shape is not None and lengths.intersection(dims(value))}
    if not caches or caches != alike or any(isinstance(length, int) for length in lengths):
        return False
    owners = {inner: node for node in model.graph for body in bodies(node) for inner in body.all_nodes()}
    for value in caches:
        owner, *others = {owners.get(user) for user in value.consumers()}
        if owner is None or others or any(each.uses() or not each.is_graph_output() for each in owner.outputs[1:]):
            return False
    return True
