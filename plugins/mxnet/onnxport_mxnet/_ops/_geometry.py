"""What the ops on boxes, regions and sampling grids share."""

from __future__ import annotations

import numpy as np
from onnx_ir import DataType

from onnxport import Builder, Value
from onnxport.plugin import Dim


def halves(op: Builder, boxes: Value) -> tuple[Value, Value]:
    """The two pairs of numbers that make up each box."""
    return op.slice(boxes, -1, 0, 2), op.slice(boxes, -1, 2, 4)


def corners_around(op: Builder, center: Value, size: Value) -> Value:
    half = size * 0.5
    return op.Concat(center - half, center + half, axis=-1)


def center_and_size(op: Builder, corners: Value) -> tuple[Value, Value]:
    low, high = halves(op, corners)
    return (low + high) * 0.5, high - low


def cell_positions(op: Builder, height: Dim, width: Dim, dtype: DataType) -> Value:
    """The (x, y) of each cell of a map, in the shape [height, width, 2]."""
    across = op.reshape(op.arange(width, dtype), [1, width, 1]) * np.array([1, 0])
    down = op.reshape(op.arange(height, dtype), [height, 1, 1]) * np.array([0, 1])
    return across + down


def take_rows(op: Builder, rows: Value, order: Value) -> Value:
    """From each batch item of `rows` [batch, count, width], those that `order` [batch, taken] lists."""
    taken = op.GatherND(rows, op.Unsqueeze(order, [2]), batch_dims=1)
    return op.declare(taken, [*order.dims, rows.dims[2]])


def true_first(op: Builder, flags: Value) -> tuple[Value, Value]:
    """The stable order that moves the true ones among `flags` [batch, count] to the front, and the flags in it."""
    ordered, order = op.emit("TopK", op.cast(flags, DataType.FLOAT), [flags.dims[1]], axis=1)
    return order, ordered > 0


def blank_rows(op: Builder, rows: Value, kept: Value) -> Value:
    """`rows` with -1 throughout those that are not `kept`."""
    return op.Where(op.Unsqueeze(kept, [2]), rows, -1)


def best_first(op: Builder, scores: Value, valid: Value, count: Dim) -> tuple[Value, Value]:
    """The positions of the `count` best of `scores` [batch, all], the valid ones first, and which of them are valid."""
    best, order = op.emit("TopK", op.Where(valid, scores, -np.inf), [count], axis=1)
    return order, best > -np.inf


def survivors(
    op: Builder,
    corners: Value,
    overlap: float,
    *,
    valid: Value | None = None,
    classes: Value | None = None,
    limit: Dim | None = None,
) -> Value:
    """Which of the boxes [batch, count, 4], listed best first, no better survivor covers by more than `overlap`."""
    batch, count, _ = corners.dims
    low, high = halves(op, op.cast(corners, DataType.FLOAT))
    # A box that is inside out overlaps nothing in MXNet, whereas ONNX would turn it around.
    corners = op.Concat(low, op.Max(low, high), axis=-1)
    # Ranks stand in for scores, since ONNX leaves open how ties are broken.
    ranks = op.reshape(op.tensor(count, DataType.FLOAT) - op.arange(count, DataType.FLOAT), [1, 1, count])
    members = op.full([batch, 1, count], True, DataType.BOOL) if valid is None else op.Unsqueeze(valid, [1])
    if classes is not None:
        classes = op.Unsqueeze(op.cast(classes, DataType.INT64), [1])
        present = op.Unique(op.reshape(op.Where(members, classes, 0), [batch * count]))
        members = members & op.Equal(classes, op.Unsqueeze(op.declare(present, [None]), [1]))
    most = [count if limit is None else limit]
    chosen = op.NonMaxSuppression(corners, op.Where(members, ranks, 0), most, [min(overlap, 1.0)], [0.5])
    places = op.Gather(op.declare(chosen, [None, 3]), [0, 2], axis=1)
    marks = op.ScatterND(
        op.full([batch, count], 0, DataType.FLOAT), places, op.full(places.dims[:1], 1, DataType.FLOAT)
    )
    return marks > 0
