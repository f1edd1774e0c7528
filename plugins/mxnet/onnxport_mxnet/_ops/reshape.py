"""Ops that give a tensor another shape and keep the order of its elements."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum, auto
from typing import Literal

from onnx_ir import DataType

from onnxport import Builder, InputError, UnsupportedError, Value, translates
from onnxport.plugin import Dim, product, static
from onnxport_mxnet._ops._tensors import at_least_1d, has_numpy_shapes, unsqueeze, with_rank
from onnxport_mxnet._symbols.attributes import Axes, Shape


class _Code(Enum):
    KEEP = auto()
    KEEP_REST = auto()
    MERGE = auto()
    SPLIT = auto()
    DROP = auto()


_LEGACY_CODES = {0: _Code.KEEP, -2: _Code.KEEP_REST, -3: _Code.MERGE, -4: _Code.SPLIT}
_NUMPY_CODES = {-2: _Code.KEEP, -3: _Code.DROP, -4: _Code.KEEP_REST, -5: _Code.MERGE, -6: _Code.SPLIT}


def _split(op: Builder, size: Dim, parts: Sequence[int]) -> list[Dim]:
    if len(parts) != 2 or min(parts) < -1 or (-1 in parts and max(parts) < 1):
        raise InputError(f"a split takes two sizes, of which one may be -1, but got {tuple(parts)}")
    sizes = [size // max(parts) if part == -1 else part for part in parts]
    op.require_equal(size, product(sizes), "the size of a split axis and the product of its parts")
    return sizes


def _reshape_by_codes(op: Builder, x: Value, shape: Shape, meanings: dict[int, _Code], reverse: bool) -> Value:
    direction = -1 if reverse else 1
    left, codes = list(x.dims[::direction]), list(shape[::direction])
    target: list[Dim] = []

    def take() -> Dim:
        if not left:
            raise InputError(f"the shape {shape} refers to more axes than a tensor of shape {x.shape} has")
        return left.pop(0)

    while codes:
        code = codes.pop(0)
        match meanings.get(code):
            case _Code.KEEP:
                target.append(take())
            case _Code.KEEP_REST:
                target += left
                left.clear()
            case _Code.MERGE:
                target.append(take() * take())
            case _Code.SPLIT:
                target += _split(op, take(), codes[:2])
                del codes[:2]
            case _Code.DROP:
                op.require_equal(take(), 1, "the size of a dropped axis and 1")
            case None:
                if code < -1 or (code == -1 and -1 in target):
                    raise InputError(f"the shape {shape} is not valid at its entry {code}")
                target.append(code)
                del left[:1]
    return op.reshape(x, target[::direction])


@translates("Reshape")
def reshape(
    op: Builder,
    x: Value,
    *,
    shape: Shape = (),
    reverse: bool = False,
    target_shape: Shape = (),
    keep_highest: bool = False,
) -> Value:
    if shape:
        return _reshape_by_codes(op, x, shape, _LEGACY_CODES, reverse)
    if not target_shape and not has_numpy_shapes(op):
        raise UnsupportedError("it states no shape, and leaves MXNet to infer one from later layers; give it a shape")
    kept = x.dims[: int(keep_highest)]
    return op.reshape(x, [*kept, *(size or -1 for size in target_shape[len(kept) :])])


@translates("_np_reshape")
def numpy_reshape(op: Builder, x: Value, *, newshape: Shape, order: Literal["C"] = "C") -> Value:
    return _reshape_by_codes(op, x, newshape, {}, reverse=False)


@translates("_npx_reshape")
def extended_reshape(
    op: Builder, x: Value, *, newshape: Shape, reverse: bool = False, order: Literal["C"] = "C"
) -> Value:
    return _reshape_by_codes(op, x, newshape, _NUMPY_CODES, reverse)


@translates("_contrib_dynamic_reshape")
def dynamic_reshape(op: Builder, x: Value, shape: Value) -> Value:
    if shape.array is not None:
        return reshape(op, x, shape=tuple(map(int, shape.array)))
    op.note("A shape that is computed at run time may hold 0 and -1; the codes -2, -3 and -4 make the runtime fail.")
    rank = static(shape.dims[0], "the length of the shape")
    return op.declare(op.Reshape(x, op.cast(shape, DataType.INT64)), [None] * rank)


@translates("reshape_like")
def reshape_like(
    op: Builder,
    x: Value,
    like: Value,
    *,
    lhs_begin: int | None = None,
    lhs_end: int | None = None,
    rhs_begin: int | None = None,
    rhs_end: int | None = None,
) -> Value:
    dims = list(x.dims)
    dims[lhs_begin:lhs_end] = like.dims[rhs_begin:rhs_end]
    return op.reshape(x, dims)


@translates("Flatten")
def flatten(op: Builder, x: Value) -> Value:
    return x if x.rank == 2 else op.Flatten(x)


@translates("expand_dims")
def expand_dims(op: Builder, x: Value, *, axis: int) -> Value:
    return op.Unsqueeze(x, [x.axis(axis, extra=1)])


@translates("_np_squeeze", "_npi_squeeze")
def numpy_squeeze(op: Builder, x: Value, *, axis: Axes | None = None) -> Value:
    if axis is None:
        axis = tuple(index for index, size in enumerate(x.dims) if size == 1)
        for index, size in enumerate(x.dims):
            if not isinstance(size, int):
                op.require_at_least(size, 2, f"a squeeze without `axis` would drop axis {index} at size 1, so its size")
    if not axis or not x.rank:
        return x
    axes = sorted(map(x.axis, axis))
    for index in axes:
        op.require_equal(x.dims[index], 1, f"the size of the squeezed axis {index} and 1")
    return op.Squeeze(x, axes)


@translates("squeeze")
def squeeze(op: Builder, x: Value, *, axis: Axes | None = None) -> Value:
    return at_least_1d(op, numpy_squeeze(op, x, axis=axis))


@translates("_np_atleast_1d", "_npi_atleast_1d", ignores=["num_args"])
def atleast_1d(op: Builder, *values: Value) -> list[Value]:
    return [with_rank(op, x, 1) for x in values]


@translates("_np_atleast_2d", "_npi_atleast_2d", ignores=["num_args"])
def atleast_2d(op: Builder, *values: Value) -> list[Value]:
    return [with_rank(op, x, 2) for x in values]


@translates("_np_atleast_3d", "_npi_atleast_3d", ignores=["num_args"])
def atleast_3d(op: Builder, *values: Value) -> list[Value]:
    return [unsqueeze(op, x, range(x.rank, 3)) for x in atleast_2d(op, *values)]


@translates("shape_array")
def shape_array(op: Builder, x: Value) -> Value:
    return op.Shape(x)


@translates("size_array")
def size_array(op: Builder, x: Value) -> Value:
    return op.tensor([product(x.dims)], DataType.INT64)
