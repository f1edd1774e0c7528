"""Reading and making diagonals."""

from __future__ import annotations

from onnxport import Builder, InputError, Value, translates
from onnxport.plugin import maximum, minimum
from onnxport_mxnet._ops._tensors import flat
from onnxport_mxnet._ops.creation import on_diagonal
from onnxport_mxnet._symbols.attributes import Length


@translates("_np_diagonal", "_npi_diagonal")
def diagonal(op: Builder, x: Value, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    pair = [x.axis(axis1), x.axis(axis2)]
    if pair[0] == pair[1]:
        raise InputError("axis1 and axis2 must be different axes")
    matrices = op.transpose(x, [*(axis for axis in range(x.rank) if axis not in pair), *pair])
    *batch, rows, columns = matrices.dims
    length = maximum(minimum(rows + min(offset, 0), columns - max(offset, 0)), 0)
    positions = op.arange(length) * (columns + 1) + (offset if offset >= 0 else -offset * columns)
    return op.Gather(op.reshape(matrices, [*batch, rows * columns]), positions, axis=len(batch))


@translates("_linalg_makediag")
def make_diagonal(op: Builder, x: Value, *, offset: Length = 0) -> Value:
    by_column = op.Pad(x, [max(offset, 0), max(-offset, 0)], None, [x.rank - 1]) if offset else x
    side = by_column.dims[-1]
    return op.Where(on_diagonal(op, side, side, offset), op.Unsqueeze(by_column, [x.rank - 1]), 0)


@translates("_np_diagflat", "_npi_diagflat")
def diagflat(op: Builder, x: Value, *, k: Length = 0) -> Value:
    return make_diagonal(op, flat(op, x), offset=k)


@translates("diag", "_np_diag", "_npi_diag")
def diag(op: Builder, x: Value, *, k: Length = 0, axis1: int = 0, axis2: int = 1) -> Value:
    return diagflat(op, x, k=k) if x.rank == 1 else diagonal(op, x, offset=k, axis1=axis1, axis2=axis2)
