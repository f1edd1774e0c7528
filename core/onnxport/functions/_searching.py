"""Finding places in sorted tensors."""

from __future__ import annotations

from onnx_ir import DataType

from onnxport._translate.building.builder import Builder, Step
from onnxport._translate.building.value import Value


def search_sorted(op: Builder, edges: Value, points: Value, right: bool = False) -> Value:
    """How many `edges` lie below each point (or on it, if `right`), as int64. A NaN is above them all.

    `edges` rises along its last axis. It is a vector, or has the leading axes of `points`.
    """
    length = edges.dims[-1]
    if length == 0 or 0 in points.dims:
        return op.full(points.dims, 0, DataType.INT64)

    def halve(bounds: list[Value]) -> list[Value]:
        low, high = bounds
        middle = (low + high) / 2
        inside = op.Min(middle, length - 1)
        edge = op.Gather(edges, inside) if edges.rank == 1 else op.GatherElements(edges, inside, axis=-1)
        goes_left = (edge > points if right else edge >= points) | op.Equal(low, high)
        return [op.Where(goes_left, low, middle + 1), op.Where(goes_left, middle, high)]

    def step(_index: Value, state: list[Value]) -> Step:
        return Step([*halve(state[:2]), state[2] / 2], keep_going=state[2] > 1)

    bounds = [op.full(points.dims, bound, DataType.INT64) for bound in (0, length)]
    if not isinstance(length, int):
        return op.loop(step, [*bounds, op.tensor(length)], condition=op.tensor(length) > 0)[0]
    for _ in range(length.bit_length()):
        bounds = halve(bounds)
    return bounds[0]
