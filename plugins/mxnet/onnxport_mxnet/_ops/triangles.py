"""numpy's ops on the triangles and diagonals of matrices."""

from __future__ import annotations

import numpy as np
from onnx_ir import DataType

from onnxport import Builder, Value, functions, translates
from onnxport.plugin import refuses
from onnxport_mxnet._ops._checks import require_table
from onnxport_mxnet._ops._tensors import along, expand
from onnxport_mxnet._ops.diagonal import diagonal
from onnxport_mxnet._symbols.attributes import Length


def _triangle(op: Builder, x: Value, k: int, upper: bool) -> Value:
    """A vector stands for the square whose rows are all that vector."""
    return op.Trilu(expand(op, x, x.dims * 2) if x.rank == 1 else x, k, upper=int(upper))


@translates("_npi_tril")
def lower_triangle(op: Builder, x: Value, *, k: int = 0) -> Value:
    return _triangle(op, x, k, upper=False)


@translates("_npi_triu")
def upper_triangle(op: Builder, x: Value, *, k: int = 0) -> Value:
    return _triangle(op, x, k, upper=True)


@translates("_npi_tri", ignores=["ctx"])
def triangle_of_ones(
    op: Builder, *, N: Length, M: Length | None = None, k: int = 0, dtype: DataType = DataType.FLOAT
) -> Value:
    return op.cast(op.arange(N if M is None else M) <= along(op, op.arange(N) + k, 0, 2), dtype)


@translates("_npi_tril_indices")
def lower_triangle_indices(op: Builder, *, n: int, k: int = 0, m: int) -> list[Value]:
    require_table(max(n, 1) * max(m, 1))
    return [op.tensor(part, DataType.INT64) for part in np.tril_indices(n, k, m)]


@translates("_npi_diag_indices_from")
def diagonal_indices(op: Builder, x: Value) -> Value:
    for size in x.dims[1:]:
        op.require_equal(x.dims[0], size, "the sizes of all axes")
    return expand(op, op.arange(x.dims[0]), [x.rank, x.dims[0]])


@translates("_np_trace", "_npi_trace")
def trace(op: Builder, x: Value, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    return functions.reduce(op, "ReduceSum", diagonal(op, x, offset=offset, axis1=axis1, axis2=axis2), [-1])


IN_PLACE = refuses(
    "_npi_fill_diagonal",
    reason="it writes into an existing array, and in a graph MXNet leaves the other elements unset; use where",
)
