"""Removes the index arithmetic that libraries build their masks with, where it only restates a shape."""

from __future__ import annotations

import contextlib
import math

import numpy as np
import onnx_ir as ir

from onnxport._fuse.base.reading import NoMatch, dims, expect, made_by, scalar
from onnxport._fuse.finding.elements import Elements, Tracer, ravel
from onnxport._optimise.editing import apply_rules, new_constant, node_like, operand, source_of, substitute

_DRAWN_ELEMENTS = 32


def simplify_masks(model: ir.Model) -> None:
    rules = {"And": _and_with_true, "GatherND": _gather_in_order, "GreaterOrEqual": _count_is_not_negative}

    def attempt(model: ir.Model, node: ir.Node) -> None:
        with contextlib.suppress(NoMatch):
            rules[node.op_type](model, node)

    apply_rules(model, {op_type: [attempt] for op_type in rules})


def _count_is_not_negative(model: ir.Model, node: ir.Node) -> None:
    count = operand(node)
    expect(scalar(node.inputs[1]) == 0 and dims(count) == dims(node.outputs[0]))
    Tracer().counted(Elements(count, np.zeros(1, np.int64)))
    shape = node_like(node, "Shape", [count], dtype=ir.DataType.INT64, shape=ir.Shape([len(dims(count))]))
    node.prepend(shape)
    substitute(node, "Expand", [new_constant(model, f"{node.name}/true", np.array(True)), shape.outputs[0]])


def _and_with_true(model: ir.Model, node: ir.Node) -> None:
    for side in (0, 1):
        expand = source_of(node.inputs[side], "Expand")
        if expand and scalar(expand.inputs[0]) == 1 and not dims(operand(expand)):
            substitute(node, "Expand", [operand(node, 1 - side), operand(expand, 1)])
            return


def _gather_in_order(model: ir.Model, node: ir.Node) -> None:
    """Taking every element in its order only adds axes of size 1."""
    data, result, join = operand(node), node.outputs[0], made_by(node.inputs[1], "Concat")
    old, new = dims(data), dims(result)
    expect(not node.attributes.get_int("batch_dims", 0) and model.opset_imports[""] >= 13)
    expect([dims(part) for part in filter(None, join.inputs)] == [(*new, 1)] * len(old))
    added, left = [], list(old)
    for axis, dim in enumerate(new):
        if left[:1] == [dim]:
            left.pop(0)
        else:
            expect(dim == 1)
            added.append(axis)
    expect(added and not left)

    tracer = Tracer()
    size = math.prod(tracer.shape(result))
    index = np.append(np.random.default_rng(0).integers(size, size=_DRAWN_ELEMENTS), [0, size - 1])
    place = [tracer.counted(Elements(part, index)).flat for part in filter(None, join.inputs)]
    expect(np.array_equal(ravel(place, tracer.shape(data)), index))
    substitute(node, "Unsqueeze", [data, new_constant(model, f"{node.name}/axes", np.array(added, np.int64))])
