"""The reverse-mode pass: from the gradients of a graph's outputs to those of its inputs."""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, cast

import onnx_ir as ir

from onnxport._commands.gradient.rules import COMPOSITES, RULES
from onnxport._commands.gradient.rules.table import sum_to
from onnxport._model.errors import UnsupportedError, UnsupportedOp, all_unsupported
from onnxport._model.graphs import layer_of
from onnxport._optimise.editing import attributes_of, op_set
from onnxport._translate.building.builder import Builder
from onnxport._translate.building.value import Value
from onnxport._verify.sides.traits import RANDOM_OPS, with_bodies

SURROGATE = "onnxport.surrogate"
"""The key in an Identity node's `meta` of the value that gets its gradient in place of its input, of None if nothing
does, or of the `UnsupportedError` that says why that cannot be told."""

# A small change of their inputs does not change their results.
_FLAT = op_set("Ceil EyeLike Floor Hardmax Round Sign")


def is_differentiable(value: ir.Value) -> bool:
    return value.dtype is not None and value.dtype.is_floating_point()


def _sources(node: ir.Node) -> list[ir.Value]:
    """The values to which the gradient of the node's results flows."""
    if SURROGATE in node.meta and not isinstance(surrogate := node.meta[SURROGATE], UnsupportedError):
        return [] if surrogate is None else [surrogate]
    return [] if node.op_type in _FLAT else [value for each in with_bodies(node) for value in each.inputs if value]


def _path(nodes: Sequence[ir.Node], active: set[ir.Value], ends: Iterable[ir.Value]) -> list[ir.Node]:
    """The nodes between `active` and `ends`, last first. What depends on `active` is added to it."""
    for node in nodes:
        if not active.isdisjoint(_sources(node)):
            active.update(filter(is_differentiable, node.outputs))
    reached, path = active.intersection(ends), []
    for node in reversed(nodes):
        if not reached.isdisjoint(node.outputs):
            reached.update(active.intersection(_sources(node)))
            path.append(node)
    return path


def backward(op: Builder, seeds: Mapping[Value, Value], wrt: Collection[Value]) -> dict[Value, Value]:
    """Adds the nodes for the gradients of `wrt`, given those of the values in `seeds`, and returns them.

    What the seeds do not depend on is left out. One `UnsupportedError` names every op on the way that has no rule.
    """
    nodes, active = list(op._scope.nodes), set[ir.Value](wrt)
    refusals: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for node in nodes:
        if any(each.op_type in RANDOM_OPS for each in with_bodies(node)):
            refusals[node.op_type, "the gradient would belong to another random draw"][layer_of(node)] = None
    gradients = dict(seeds)
    for node in _path(nodes, active, seeds):
        op._layer, op._provenance = f"{layer_of(node)}/gradient", dict(node.metadata_props)
        try:
            _step(op, node, gradients, active)
            if op._opset_shortfalls:
                raise UnsupportedError(op._opset_shortfalls[0])
        except UnsupportedError as refusal:
            refusals[node.op_type, str(refusal)][layer_of(node)] = None
            op._opset_shortfalls.clear()
    if ops := [UnsupportedOp(*key, tuple(reversed(layers))) for key, layers in sorted(refusals.items())]:
        raise all_unsupported(ops, "differentiated")
    return {value: gradients[value] for value in wrt if value in gradients}


def _step(op: Builder, node: ir.Node, gradients: dict[Value, Value], active: set[ir.Value]) -> None:
    """Passes the gradients of the node's results on to its inputs."""
    if isinstance(refusal := node.meta.get(SURROGATE), UnsupportedError):
        raise refusal
    if node.domain or (node.op_type not in RULES and node.op_type not in COMPOSITES):
        raise UnsupportedError("it has no gradient rule")
    if not all(value is None or isinstance(value, Value) for value in (*node.inputs, *node.outputs)):
        raise UnsupportedError("it is part of a translation that was borrowed from another exporter")
    inputs = cast("list[Value | None]", _sources(node) if SURROGATE in node.meta else list(node.inputs))
    outputs, attributes = cast("list[Value]", list(node.outputs)), attributes_of(node)
    if not any(value in gradients for value in outputs):
        return  # A later node was refused.
    if node.op_type in COMPOSITES:
        _through_definition(op, node, inputs, gradients, active)
        return
    grad: Any = gradients.get(outputs[0])
    if node.op_type == "Split":
        grad = [gradients.get(value) or op.full(value.dims, 0, value.dtype) for value in outputs]
    function, arguments = RULES[node.op_type], (op, grad, outputs[0], *inputs)
    try:
        inspect.signature(function).bind(*arguments, **attributes)
    except TypeError as error:
        raise UnsupportedError(f"its gradient rule does not cover this form ({error})") from None
    results = function(*arguments, **attributes)
    for value, result in zip(inputs, [results] if isinstance(results, Value) else results, strict=False):
        if value is not None and result is not None and value in active:
            _accumulate(op, gradients, value, sum_to(op, result, value.dims))


def _through_definition(
    op: Builder, node: ir.Node, inputs: Sequence[Value | None], gradients: dict[Value, Value], active: set[ir.Value]
) -> None:
    start = len(op._scope.nodes)
    results = COMPOSITES[node.op_type](op, node.op_type, inputs, attributes_of(node), len(node.outputs))
    if results is None:
        raise UnsupportedError("its gradient rule does not cover these attributes")
    nodes = op._scope.nodes[start:]
    for output, result in zip(cast("Sequence[Value]", node.outputs), results, strict=True):
        if output in gradients:
            _accumulate(op, gradients, result, gradients[output])
    for inner in _path(nodes, active, results):
        _step(op, inner, gradients, active)


def _accumulate(op: Builder, gradients: dict[Value, Value], value: Value, term: Value) -> None:
    """Each gradient is declared with its value's own sizes, so that rules see which sizes are equal."""
    if term.dims != value.dims:
        term = op.declare(op.Identity(term), value.dims)
    gradients[value] = gradients[value] + term if value in gradients else term
