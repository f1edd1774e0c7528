"""Padding."""

from __future__ import annotations

from collections.abc import Sequence

from onnxport import Builder, Value, translates
from onnxport.plugin import Dim
from onnxport_torch._ops.promotion import Scalar, to_result

_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@translates("aten::pad")
def pad(op: Builder, x: Value, amounts: Sequence[Dim], mode: str = "constant", value: Scalar | None = None) -> Value:
    if all(amount == 0 for amount in amounts):
        return x
    # torch lists a pair for each axis, from the last axis backwards.
    untouched = [0] * (x.rank - len(amounts) // 2)
    pads = [*untouched, *amounts[-2::-2], *untouched, *amounts[::-2]]
    return op.Pad(x, pads, None if value is None else to_result(op, value), mode=_MODES[mode])


@translates("aten::constant_pad_nd")
def constant_pad(op: Builder, x: Value, amounts: Sequence[Dim], value: Scalar = 0) -> Value:
    return pad(op, x, amounts, "constant", value)
