"""Padding."""

from __future__ import annotations

from collections.abc import Sequence

from onnxport import Builder, Value, translates
from onnxport.plugin import Dim, maximum, minimum
from onnxport_torch._ops.promotion import Scalar
from onnxport_torch._ops.tables import rows

_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@translates("aten::pad")
def pad(op: Builder, x: Value, amounts: Sequence[Dim], mode: str = "constant", value: Scalar | None = None) -> Value:
    if all(amount == 0 for amount in amounts):
        return x
    if mode == "constant" or all(minimum(amount, 0) == 0 for amount in amounts):
        return _pad(op, x, amounts, mode, value)
    added, removed = [maximum(amount, 0) for amount in amounts], [minimum(amount, 0) for amount in amounts]
    # torch wraps around what is left after cropping, but reflects and replicates the whole input.
    if mode == "circular":
        return _pad(op, pad(op, x, removed), added, mode)
    return pad(op, _pad(op, x, added, mode), removed)


def _pad(op: Builder, x: Value, amounts: Sequence[Dim], mode: str, value: Scalar | None = None) -> Value:
    # torch lists a pair for each axis, from the last axis backwards.
    untouched = [0] * (x.rank - len(amounts) // 2)
    pads = [*untouched, *amounts[-2::-2], *untouched, *amounts[::-2]]
    if 0 in x.dims and mode == "circular":
        mode = "constant"  # ONNX Runtime cannot wrap an empty batch.
    return op.Pad(x, pads, None if value is None else op.tensor(value, x.dtype), mode=_MODES[mode])


@translates("aten::constant_pad_nd")
def constant_pad(op: Builder, x: Value, amounts: Sequence[Dim], value: Scalar = 0) -> Value:
    return pad(op, x, amounts, "constant", value)


BORDERS = rows(
    lambda mode, op, x, amounts: pad(op, x, amounts, mode),
    {
        "reflection_pad1d reflection_pad2d reflection_pad3d": "reflect",
        "replication_pad1d replication_pad2d replication_pad3d": "replicate",
    },
)
