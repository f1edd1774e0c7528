"""Attention in standard ops of any opset, in the forms that run fastest and that runtimes recognise."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from onnxport._fuse.base.reading import dims
from onnxport._fuse.base.splicing import Splice
from onnxport._fuse.finding.attention import Attention
from onnxport._fuse.finding.heads import Layout
from onnxport._fuse.writing.bias import bias_of, is_padding, unpadded, without_empty_rows
from onnxport._fuse.writing.operands import Operands, join_heads
from onnxport._fuse.writing.plain import attend
from onnxport._optimise.editing import only_user, operand, source_of
from onnxport._translate.building.value import Value

_LOWEST = float(np.finfo(np.float32).min)


def gains(attention: Attention) -> bool:
    """Whether this form spares a copy of the keys or a slow choice, or is the one that gets fused."""
    is_grouped = attention.key.count != attention.query.count
    return is_grouped or attention.zeroes_empty_rows or _is_like_bert(attention)


def _is_like_bert(attention: Attention) -> bool:
    """Three projections, and no mask but one of padding."""
    views = [each.view for each in (attention.query, attention.key, attention.value)]
    if attention.softcap or attention.sinks or attention.is_causal or attention.key.count != attention.query.count:
        return False
    if not all(view.layout is Layout.ROWS and view.is_whole and source_of(view.source, "Add") for view in views):
        return False
    return not attention.terms or is_padding(attention)


def write(splice: Splice, attention: Attention) -> list[Value]:
    op, operands = splice.op, Operands(splice, attention)
    query, key, value = (operands.heads(each) for each in operands.all)
    if _is_like_bert(attention) and (projection := _projection_after(attention)) is not None:
        return [_as_bert(splice, attention, query, key, value, projection)]
    bias, kept = (given := bias_of(splice, attention)), None
    if given is not None and attention.zeroes_empty_rows:
        bias, kept = splice.once(("without empty rows", given), lambda: without_empty_rows(op, given))
    sinks = None if attention.sinks is None else splice.use(attention.sinks)
    result = attend(op, attention, query, key, value, bias, sinks)
    return [join_heads(op, result if kept is None else op.declare(result * kept, result.dims))]


def _projection_after(attention: Attention) -> ir.Node | None:
    """The node that adds the bias of the layer's last projection."""
    value, node = attention.result, None
    for op_type in ("Transpose", "Reshape", "MatMul", "Add"):
        node = only_user(value)
        if node is None or node.op_type != op_type or node.inputs[0] is not value or value.shape is None:
            return None
        if op_type == "Transpose" and tuple(node.attributes.get_ints("perm", ())) != (0, 2, 1, 3):
            return None
        value = node.outputs[0]
        if op_type in ("MatMul", "Add") and operand(node, 1).const_value is None:
            return None
    return node if value.shape is not None and dims(value)[:-1] == (attention.batch, attention.query.length) else None


def _as_bert(
    splice: Splice, attention: Attention, query: Value, key: Value, value: Value, projection: ir.Node
) -> Value:
    """ONNX Runtime's transformer optimiser knows only this sequence of ops, with no others in between."""
    op = splice.op
    scores = op.MatMul(query, op.move_axis(key, 3, 2)) / (1 / attention.scale)
    if attention.terms:
        (term,) = attention.terms

        def make() -> tuple[Value, Value]:
            seen = unpadded(splice, attention)
            ones = op.cast(op.Unsqueeze(op.Unsqueeze(seen, [1]), [2]), DataType.FLOAT)
            # The optimiser's shape inference fails on a ReduceMax.
            sees_any = op.Min(op.ReduceSum(ones, [3], keepdims=0), 1.0)
            return (1.0 - ones) * max(term.fill or 0, _LOWEST), sees_any - 1.0

        bias, undo = splice.once(("padding", term), make)
        scores = scores + bias
        if attention.zeroes_empty_rows:
            # A sample that is all padding must give zeros. The only place left for that is the projection's bias,
            # which takes the product back.
            product, offset = (splice.use(operand(projection, side)) for side in (0, 1))
            projection.replace_input_with(1, product * undo + offset)
    return join_heads(op, op.MatMul(op.Softmax(scores, axis=-1), value))
