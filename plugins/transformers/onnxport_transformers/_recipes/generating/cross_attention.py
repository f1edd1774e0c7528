"""Passes that make a merged decoder project the encoder's states once, and copy none of them at later steps.

The captured graph projects all the states, slices off those that the cache holds, and joins the rest to the cache.
Afterwards the slice comes first, and attention reads the two parts where they are. One of them is always empty, so
the graph needs no branch, and each weight has one use.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxport import passes
from onnxport.plugin import Pass, PassContext

_PAST = re.compile(r"past_key_values\.\d+\.(?P<part>encoder|decoder)\.(key|value)")
_WITH_CONSTANTS = ("Add", "Cast", "Div", "Mul")
_TOKENS, _FAR = 2, 2**62


def _pasts(model: ir.Model, *parts: str) -> list[ir.Value]:
    found = ((value, _PAST.fullmatch(str(value.name))) for value in model.graph.inputs)
    return [value for value, match in found if match and match["part"] in parts]


def project_once(model: ir.Model, context: PassContext) -> None:
    for past in _pasts(model, "encoder"):
        join = next((node for node in past.consumers() if node.op_type == "Concat" and len(node.inputs) == 2), None)
        cut = join and passes.source_of(join.inputs[1], "Slice")
        if join is None or cut is None or (fresh := _Tail(model, cut).of(passes.operand(cut), _TOKENS)) is None:
            context.notes.append("the decoder projects the encoder's states again at each step, which takes time")
            continue
        count = passes.operand(cut, 1)
        passes.take_over(cut.outputs[0], fresh)
        _read_in_place(model, join, count)


def _add(
    before: ir.Node,
    origin: ir.Node,
    op_type: str,
    inputs: Sequence[ir.Value | None],
    like: ir.Value,
    shape: ir.Shape | None,
    attributes: Mapping[str, Any] | None = None,
) -> ir.Value:
    node = passes.node_like(origin, op_type, inputs, attributes, dtype=like.dtype, shape=shape)
    before.prepend(node)
    return node.outputs[0]


def _resized(value: ir.Value, axis: int, size: Any) -> ir.Shape | None:
    return value.shape and ir.Shape([size if index == axis else dim for index, dim in enumerate(value.shape)])


def _integers(model: ir.Model, node: ir.Node, *items: int) -> ir.Value:
    return passes.new_constant(model, f"{node.name}/constant", np.array(items, np.int64))


def _is_weight(value: ir.Value | None) -> bool:
    source = passes.source_of(value, "Cast", "Transpose")
    return _is_weight(source.inputs[0]) if source else value is not None and value.const_value is not None


def _data_index(node: ir.Node) -> int | None:
    """For a node that treats each token alike: which input has the tokens."""
    if node.op_type in ("Transpose", "Reshape"):
        return 0
    others = [index for index, value in enumerate(node.inputs) if not _is_weight(value)]
    ranks = [len(value.shape) if value.shape is not None else 3 for value in node.inputs if value and _is_weight(value)]
    if node.op_type == "MatMul":
        return 0 if others == [0] and ranks == [2] else None
    return others[0] if node.op_type in _WITH_CONSTANTS and len(others) == 1 and max(ranks, default=0) < 2 else None


def _moved(node: ir.Node, axis: int, inputs: list[ir.Value | None], model: ir.Model) -> int | None:
    """The axis of the node's input that becomes `axis`. A Reshape's `inputs` are made to fit any size there."""
    result = passes.known_dims(node.outputs[0])
    if node.op_type == "Transpose":
        order = node.attributes.get_ints("perm")
        return None if order is None else order[axis]
    if result is None or axis == len(result) - 1:
        return None
    if node.op_type == "Reshape":
        rest = [dim for dim in result[axis + 1 :] if isinstance(dim, int)]
        if [*(passes.known_dims(passes.operand(node)) or [])[: axis + 1], *rest] != result:
            return None
        inputs[1] = _integers(model, node, *[0] * (axis + 1), *rest)
    return axis


class _Tail:
    """Computes what a Slice keeps, from as early a value as it can."""

    def __init__(self, model: ir.Model, cut: ir.Node) -> None:
        self._model, self._cut = model, cut
        self._size = (cut.outputs[0].shape or [None] * 3)[_TOKENS]

    def of(self, value: ir.Value, axis: int) -> ir.Value | None:
        """None unless the slice gets in front of a projection."""
        node, cut = value.producer(), self._cut
        if node is None or node.domain or (index := _data_index(node)) is None:
            return None
        inputs = list(node.inputs)
        if (earlier := _moved(node, axis, inputs, self._model)) is None:
            return None
        source = passes.operand(node, index)
        part = self.of(source, earlier)
        if part is None and node.op_type == "MatMul":
            bounds = [*cut.inputs[1:3], _integers(self._model, cut, earlier)]
            part = _add(cut, cut, "Slice", [source, *bounds], source, _resized(source, earlier, self._size))
        if part is None:
            return None
        inputs[index] = part
        attributes = {name: each for name, each in passes.attributes_of(node).items() if name != "allowzero"}
        return _add(cut, node, node.op_type, inputs, value, _resized(value, axis, self._size), attributes)


def _read_in_place(model: ir.Model, join: ir.Node, count: ir.Value) -> None:
    """Multiplies by each part of the join. `count` is the length of the first."""
    path, value, axis = [], join.outputs[0], _TOKENS
    while (user := passes.only_user(value)) is not None and user.op_type in ("Transpose", *_WITH_CONSTANTS):
        order = user.attributes.get_ints("perm", range(4) if user.op_type != "Transpose" else None)
        if _data_index(user) != 0 or order is None or (axis == 3 and user.op_type not in ("Transpose", "Cast")):
            return
        value, axis = user.outputs[0], list(order).index(axis)
        path.append((user, axis))
    if user is None or user.op_type != "MatMul" or user.inputs[1] is not value or axis < 2:
        return
    factor, result, products = passes.operand(user), user.outputs[0], []
    if factor.shape is None or len(factor.shape) != 4:
        return
    ends = [(_integers(model, user, 0), count), (count, _integers(model, user, _FAR))]
    for part, bounds in zip(filter(None, join.inputs), ends, strict=True):
        size = (part.shape or [None] * 3)[_TOKENS]
        for step, at in path:
            like = step.outputs[0]
            part = _add(
                user,
                step,
                step.op_type,
                [part, *step.inputs[1:]],
                like,
                _resized(like, at, size),
                passes.attributes_of(step),
            )
        if axis == 3:
            products.append(_add(user, user, "MatMul", [factor, part], result, _resized(result, 3, size)))
        else:
            share = _add(
                user, user, "Slice", [factor, *bounds, _integers(model, user, 3)], factor, _resized(factor, 3, size)
            )
            products.append(_add(user, user, "MatMul", [share, part], result, result.shape and result.shape.copy()))
    passes.substitute(user, *(("Concat", products, {"axis": 3}) if axis == 3 else ("Add", products)))


def take_any_empty_cache(model: ir.Model) -> None:
    """optimum starts from a cache whose heads it takes to be a share of the hidden size. In Flan-T5 they are not."""
    for past in _pasts(model, "encoder", "decoder"):
        assert past.shape is not None
        if isinstance(size := past.shape[-1], int) and (first := next(iter(model.graph), None)):
            uses = list(past.uses())
            fitted = _add(first, first, "Reshape", [past, _integers(model, first, 0, 0, 0, size)], past, past.shape)
            past.shape = _resized(past, 3, "head_size")
            for node, index in uses:
                node.replace_input_with(index, fitted)


# Between the folding of constants and the fusion of attention.
PROJECT_ONCE = Pass("project the encoder's states once", project_once, order=405)
TAKE_ANY_EMPTY_CACHE = Pass("take any empty cache", take_any_empty_cache, order=880, required=True)
