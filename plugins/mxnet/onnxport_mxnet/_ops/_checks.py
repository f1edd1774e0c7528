"""What translators demand of a layer's inputs and attributes."""

from __future__ import annotations

from collections.abc import Sequence

from onnxport import Builder, InputError, Value
from onnxport.plugin import Dim
from onnxport_mxnet._symbols.limits import MAX_TABLE


def require_rank(x: Value, rank: int, name: str = "the input") -> None:
    if x.rank != rank:
        raise InputError(f"{name} must have {rank} ax{'i' if rank == 1 else 'e'}s, but has the shape {x.shape}")


def require_shape(op: Builder, x: Value, name: str, dims: Sequence[Dim | None]) -> None:
    """Requires that the input `name` has this shape, where None is any size."""
    require_rank(x, len(dims), name)
    for axis, (actual, wanted) in enumerate(zip(x.dims, dims, strict=True)):
        if wanted is not None:
            op.require_equal(actual, wanted, f"the size of axis {axis} of {name} and the size that the layer needs")


def require_positive(**attributes: float) -> None:
    for name, value in attributes.items():
        if not value > 0:
            raise InputError(f"{name} must be positive, but is {value}")


def require_table(size: int) -> None:
    """Call it before working out an array whose size comes from the file."""
    if size > MAX_TABLE:
        raise InputError(f"it needs a table of {size:,} numbers, and the limit is {MAX_TABLE:,}")
