"""Puts the target's fastest form in the place of each attention layer."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import onnx_ir as ir

from onnxport._fuse.base.dialect import Dialect
from onnxport._fuse.base.reading import dims
from onnxport._fuse.base.splicing import Splice
from onnxport._fuse.contractions import expand_contractions
from onnxport._fuse.finding.attention import Attention, find_attention
from onnxport._fuse.finding.habits import Habit, habit_of
from onnxport._fuse.sizes import can_measure, measure_on_inputs
from onnxport._fuse.writing import grouped, multi_head, portable, projecting
from onnxport._fuse.writing.operands import split_heads
from onnxport._model.contracts import PassContext
from onnxport._model.graphs import CACHE_IN_PLACE, bodies
from onnxport._optimise.common_subexpressions import merge_common_subexpressions
from onnxport._optimise.constants import fold_constants
from onnxport._optimise.dead_code import remove_dead_code
from onnxport._optimise.identities import remove_identities
from onnxport._optimise.layout import simplify_layout
from onnxport._translate.building.value import Value


class _Form(NamedTuple):
    layer: Attention
    write: Callable[[Splice, Attention], list[Value]]
    """Gives the result in rows, and then the new cache, if there is one."""
    is_in_place: bool = False


def fuse_attention(model: ir.Model, context: PassContext) -> None:
    dialect = Dialect.of(model, context.target)
    graphs = [graph for graph in model.graphs() if any(node.op_type in ("Attention", "Softmax") for node in graph)]
    in_place: list[Attention] = []
    changed = False
    for graph in graphs:
        if dialect.has_own_ops or dialect.has_standard_attention:
            if expand_contractions(model, graph):
                _tidy(model)
            forms = list(_fused_forms(graph, dialect, keeps_products=context.is_lossy))
            in_place += [each.layer for each in forms if each.is_in_place]
            changed |= _rewrite(model, graph, forms)
        if dialect.runs_on_onnxruntime:  # Other runtimes have patterns of their own.
            rest = [layer for layer in find_attention(graph, whole=False) if layer.node.op_type == "MatMul"]
            changed |= _rewrite(model, graph, [_Form(each, portable.write) for each in rest if portable.gains(each)])
    if changed:
        _tidy(model)
        if _keeps_caches_in_place(model, in_place):
            model.metadata_props[CACHE_IN_PLACE] = "1"


def _fused_forms(graph: ir.Graph, dialect: Dialect, *, keeps_products: bool) -> Iterator[_Form]:
    habits: dict[object, Habit] = {}
    for layer in find_attention(graph, whole=True):
        key = (layer.terms, layer.is_causal, layer.query.length, layer.total)
        if key not in habits:
            habits[key] = habit_of(layer, dialect.opset) if dialect.has_own_ops else Habit()
        if dialect.has_grouped_attention and grouped.fits(layer, habits[key]):
            yield _Form(layer, functools.partial(grouped.write, habit=habits[key]), is_in_place=True)
        elif dialect.has_standard_attention and multi_head.fits_standard_op(layer):
            yield _Form(layer, multi_head.write_standard_op)
        elif dialect.is_own_cpu and not keeps_products and projecting.fits(layer):
            yield _Form(layer, projecting.write)
        elif dialect.has_own_ops and multi_head.fits_own_op(layer):
            yield _Form(layer, functools.partial(multi_head.write_own_op, habit=habits[key]))


def _rewrite(model: ir.Model, graph: ir.Graph, forms: Sequence[_Form]) -> bool:
    if not forms:
        return False
    splice = Splice(model)
    measure_on_inputs(splice, graph, [form.layer for form in forms])
    for layer, write, _ in forms:
        last = layer.result.producer()
        assert last is not None
        if _feeds_itself(layer) or not can_measure(splice, layer):
            continue
        splice.begin(layer.node)
        rows, *present = write(splice, layer)
        # The graph's next nodes usually undo this, and both are then removed.
        result = splice.op.reshape(split_heads(splice.op, rows, layer.query.count), dims(layer.result))
        splice.insert_before(last)
        splice.replace(layer.result, result)
        for old, new in zip(layer.cache.present if layer.cache else (), present, strict=True):
            splice.replace(old, new)
    remove_dead_code(model)
    graph.sort()  # A node that reads a cache may have come before the end of its layer.
    return True


def _feeds_itself(layer: Attention) -> bool:
    """Whether something that the fused op takes is computed from the cache that it gives."""
    if layer.cache is None:
        return False
    heads = (layer.query, layer.key, layer.value)
    views = [view for each in heads if each.rotation for view in (each.rotation.cos, each.rotation.sin)]
    taken = {*(view.source for view in (*views, *(each.view for each in heads))), *(term.value for term in layer.terms)}
    pending = list(taken)
    while pending:
        node = pending.pop().producer()
        earlier = set(filter(None, node.inputs if node else ())) - taken
        taken |= earlier
        pending += earlier
    return not taken.isdisjoint(layer.cache.present)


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
