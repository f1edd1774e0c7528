"""Lets a decoder's last product read the embedding table where it lies, when there is one token.

ONNX Runtime keeps a tied table twice: as it is, for looking tokens up, and packed, for the product. Packed weights are
faster for many tokens, but for one token plain rows are, by a third. So the table is stored the way the product reads
it, with a leading axis that keeps it from being packed, and tokens are looked up in its columns.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from onnxport._fuse.base.dialect import Dialect
from onnxport._fuse.base.splicing import Splice
from onnxport._model.contracts import PassContext
from onnxport._model.graphs import CACHE_IN_PLACE
from onnxport._optimise.dead_code import remove_dead_code
from onnxport._optimise.editing import new_constant, only_user, operand, source_of


def stream_tied_head(model: ir.Model, context: PassContext) -> None:
    decodes = CACHE_IN_PLACE in model.metadata_props
    if not decodes or context.is_lossy or not Dialect.of(model, context.target).is_own_cpu:
        return
    for product in list(model.graph):
        if product.op_type == "MatMul" and not product.domain and (lookup := _tied_lookup(product)):
            _rewrite(model, lookup, product)
            remove_dead_code(model)


def _tied_lookup(product: ir.Node) -> ir.Node | None:
    """The Gather from the table that the product transposes, if nothing else reads that."""
    turn = source_of(product.inputs[1], "Transpose")
    if (
        turn is None
        or only_user(turn.outputs[0]) is not product
        or list(turn.attributes.get_ints("perm", ())) != [1, 0]
    ):
        return None
    table = operand(turn)
    others = [node for node in table.consumers() if node is not turn]
    if table.const_value is None or table.dtype != ir.DataType.FLOAT or len(others) != 1:
        return None
    (lookup,) = others
    if lookup.op_type != "Gather" or lookup.graph is not product.graph or lookup.attributes.get_int("axis", 0) != 0:
        return None
    return lookup if operand(lookup, 1).shape is not None and len(operand(product).shape or ()) == 3 else None


def _rewrite(model: ir.Model, lookup: ir.Node, product: ir.Node) -> None:
    splice, rows = Splice(model), operand(lookup).const_value
    assert rows is not None
    op, (count, width) = splice.op, rows.shape.numpy()

    def turned() -> ir.TensorProtocol:
        return ir.Tensor(np.ascontiguousarray(rows.numpy().T)[None])

    stored = ir.LazyTensor(turned, rows.dtype, ir.Shape([1, width, count]))
    table = splice.use(new_constant(model, f"{operand(lookup).name}/columns", stored))

    splice.begin(lookup)
    found = op.move_axis(op.Squeeze(op.Gather(table, splice.use(operand(lookup, 1)), axis=2), [0]), 0, -1)
    splice.insert_before(lookup)
    splice.replace(lookup.outputs[0], found)

    splice.begin(product)
    x = splice.use(operand(product))
    is_one_token = op.Equal(op.Size(x), width)
    (result,) = op.if_else(is_one_token, lambda: [op.MatMul(x, table)], lambda: [op.MatMul(x, op.Squeeze(table, [0]))])
    splice.insert_before(product)
    splice.replace(product.outputs[0], result)
