"""Rules about dtypes and shapes that MXNet's tensor ops share."""

from __future__ import annotations

from collections.abc import Sequence

from onnx_ir import DataType, Graph

from onnxport import Builder, InputError, Value
from onnxport.plugin import Dim

_OPEN_SIZES = "open_sizes"

_FIRST_2_0 = 20000
_SIGNED = {8: DataType.INT8, 16: DataType.INT16, 32: DataType.INT32, 64: DataType.INT64}


def is_mxnet_2(op: Builder) -> bool:
    """Whether MXNet 2 wrote the model. It changed some results without renaming their ops."""
    return bool(op.source.meta["mxnet_version"] >= _FIRST_2_0)


def has_numpy_shapes(op: Builder) -> bool:
    """Whether 0-d and empty tensors exist. Otherwise a single number has shape (1,), and a size of 0 is unknown."""
    return bool(op.source.meta["numpy_shapes"])


def unknown_size(op: Builder) -> int:
    return -1 if has_numpy_shapes(op) else 0


def mark_open_sizes(graph: Graph | None) -> None:
    """Notes that the graph holds a tensor whose size MXNet would infer from later layers, and which is 1 here."""
    if graph is not None:
        graph.meta[_OPEN_SIZES] = True


def has_open_sizes(op: Builder) -> bool:
    return op.source.graph is not None and bool(op.source.graph.meta.get(_OPEN_SIZES))


def is_float(x: Value) -> bool:
    return x.dtype.is_floating_point()


def widened(op: Builder, x: Value) -> Value:
    """`x` in at least float32: half precision cannot hold positions, or areas of more than 255 by 255."""
    return x if x.dtype == DataType.DOUBLE else op.cast(x, DataType.FLOAT)


def promoted(op: Builder, first: DataType, second: DataType) -> DataType:
    """The dtype of a numpy op on mixed operands. Unlike in numpy, any float wins over any integer."""
    if first == second or DataType.BOOL in (first, second):
        return second if first == DataType.BOOL else first
    wider = max(first, second, key=lambda dtype: (dtype.is_floating_point(), dtype.bitwidth, dtype == DataType.FLOAT16))
    if wider.is_floating_point() or first.is_signed() == second.is_signed():
        return wider
    signed, unsigned = (first, second) if first.is_signed() else (second, first)
    if signed.bitwidth > unsigned.bitwidth:
        return signed
    if unsigned == DataType.UINT64:
        raise InputError(f"MXNet cannot combine {first} and {second}")
    return _SIGNED[2 * unsigned.bitwidth] if is_mxnet_2(op) else DataType.INT32


def promote(op: Builder, *values: Value) -> list[Value]:
    dtype = values[0].dtype
    for value in values[1:]:
        dtype = promoted(op, dtype, value.dtype)
    return [op.cast(value, dtype) for value in values]


def of_one_dtype(op: Builder, *values: Value) -> list[Value]:
    """The operands of an op that mixes no dtypes. Weights follow the data, as when MXNet loads them."""
    dtypes = {value.dtype for value in values if value.const_value is None} or {values[0].dtype}
    if len(dtypes) > 1:
        raise InputError(f"its inputs must have one dtype, but have {' and '.join(sorted(map(str, dtypes)))}")
    (dtype,) = dtypes
    return [op.cast(value, dtype) for value in values]


def truth(op: Builder, x: Value) -> Value:
    """Where `x` is not zero."""
    return op.cast(x, DataType.BOOL)


def flat(op: Builder, x: Value) -> Value:
    return op.reshape(x, [-1])


def at_least_1d(op: Builder, x: Value) -> Value:
    """Legacy ops give shape (1,) for a single number."""
    return x if x.rank else op.reshape(x, [1])


def without_0d(op: Builder, x: Value) -> Value:
    """`x`, with shape (1,) if it is a single number and the model has no 0-d tensors."""
    return x if has_numpy_shapes(op) else at_least_1d(op, x)


def unsqueeze(op: Builder, x: Value, axes: Sequence[int]) -> Value:
    return op.Unsqueeze(x, list(axes)) if len(axes) else x


def with_rank(op: Builder, x: Value, rank: int) -> Value:
    """`x` with leading axes of size 1 up to `rank`."""
    return unsqueeze(op, x, range(rank - x.rank))


def along(op: Builder, vector: Value, axis: int, rank: int) -> Value:
    """A vector that broadcasts along `axis` of a tensor of this rank."""
    return unsqueeze(op, vector, range(1, rank - axis))


def expand(op: Builder, x: Value, dims: Sequence[Dim]) -> Value:
    """`x` broadcast to exactly `dims`."""
    own = (*[1] * (len(dims) - x.rank), *x.dims)
    if len(own) != len(dims):
        raise InputError(f"a tensor of shape {x.shape} cannot be broadcast to {len(dims)} axes")
    for old, new in zip(own, dims, strict=True):
        if old != 1 and isinstance(old, int):
            op.require_equal(old, new, "a size that is not 1 and the size that it is broadcast to")
    if x.dims == tuple(dims):
        return x
    if 0 in dims:  # ONNX Runtime drops an Expand from 1 to 0.
        return op.full(dims, 0, x.dtype)
    return op.declare(op.Expand(x, [1 if old == new else new for old, new in zip(own, dims, strict=True)]), dims)
