"""Products that are written with indices."""

from __future__ import annotations

from collections.abc import Sequence

from onnxport import Builder, Value, functions, translates
from onnxport_torch._ops.promotion import to_result


@translates("aten::einsum", ignores=["path"])
def einsum(op: Builder, equation: str, tensors: Sequence[Value]) -> Value:
    return functions.einsum(op, equation, [to_result(op, x) for x in tensors])


@translates("aten::tensordot")
def tensordot(op: Builder, first: Value, second: Value, first_axes: Sequence[int], second_axes: Sequence[int]) -> Value:
    shared = {second.axis(right): first.axis(left) for left, right in zip(first_axes, second_axes, strict=True)}
    labels = [shared.get(axis, first.rank + axis) for axis in range(second.rank)]
    wanted = [label for label in (*range(first.rank), *labels) if label not in shared.values()]
    return functions.contract(op, [(to_result(op, first), range(first.rank)), (to_result(op, second), labels)], wanted)


@translates("aten::bilinear")
def bilinear(op: Builder, first: Value, second: Value, weight: Value, bias: Value | None = None) -> Value:
    result = einsum(op, "...i,oij,...j->...o", [first, weight, second])
    return result if bias is None else result + to_result(op, bias)
