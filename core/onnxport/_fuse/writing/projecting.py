"""Self-attention over padded tokens as ONNX Runtime's Attention, which also applies the three projections.

One node in the place of nine matters for short inputs. The op hides its weights from quantisation.
"""

from __future__ import annotations

from onnx_ir import DataType

from onnxport._fuse.base.splicing import Splice
from onnxport._fuse.finding.attention import Attention
from onnxport._fuse.finding.heads import Layout
from onnxport._fuse.finding.scores import ABSORBING
from onnxport._fuse.writing.bias import is_padding, unpadded
from onnxport._fuse.writing.operands import Operands, projections
from onnxport._translate.building.value import Value


def fits(attention: Attention) -> bool:
    heads = (attention.query, attention.key, attention.value)
    if attention.cache or attention.softcap or attention.sinks or not is_padding(attention):
        return False
    if any(each.rotation or each.view.layout is not Layout.ROWS for each in heads):
        return False
    is_alike = len({(each.count, each.width, each.length) for each in heads}) == 1
    return is_alike and projections(attention, heads) is not None


def write(splice: Splice, attention: Attention) -> list[Value]:
    op, operands, query = splice.op, Operands(splice, attention), attention.query
    joined = operands.joined_projection(operands.all)
    assert joined is not None
    x, weight, bias, _ = joined

    def make() -> tuple[Value, Value]:
        seen = unpadded(splice, attention)
        return op.cast(seen, DataType.INT32), op.Unsqueeze(op.ReduceMax(op.cast(seen, DataType.FLOAT), [1]), [2])

    mask, sees_any = splice.once(("unpadded", attention.terms), make)
    settings = {"num_heads": query.count, "scale": float(attention.scale), "mask_filter_value": ABSORBING}
    shape = [attention.batch, query.length, query.count * query.width]
    (result,) = splice.own_op("Attention", [x, weight, bias, mask], [shape], **settings)
    return [result * sees_any if attention.zeroes_empty_rows else result]
