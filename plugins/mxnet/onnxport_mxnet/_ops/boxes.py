"""Ops on lists of boxes: suppression, overlap, coding and matching."""

from __future__ import annotations

from typing import Literal

import numpy as np
from onnx_ir import DataType

from onnxport import Builder, InputError, UnsupportedError, Value, functions, translates
from onnxport.plugin import Step, minimum, product
from onnxport_mxnet._ops._checks import require_shape
from onnxport_mxnet._ops._geometry import (
    best_first,
    blank_rows,
    center_and_size,
    corners_around,
    halves,
    survivors,
    take_rows,
    true_first,
)
from onnxport_mxnet._ops._tensors import widened

Format = Literal["corner", "center"]


def _as_corners(op: Builder, boxes: Value, given: Format) -> Value:
    return boxes if given == "corner" else corners_around(op, *halves(op, boxes))


def _as_batch(op: Builder, x: Value) -> Value:
    """`x` with all axes but its last two merged into one."""
    if x.rank < 2:
        raise InputError(f"the input must have at least 2 axes, but has the shape {x.shape}")
    return op.reshape(x, [product(x.dims[:-2]), *x.dims[-2:]])


@translates("_contrib_box_nms", "_contrib_box_non_maximum_suppression", "_npx_box_nms")
def box_nms(
    op: Builder,
    x: Value,
    *,
    overlap_thresh: float = 0.5,
    valid_thresh: float = 0.0,
    topk: int = -1,
    coord_start: int = 2,
    score_index: int = 1,
    id_index: int = -1,
    background_id: int = -1,
    force_suppress: bool = False,
    in_format: Format = "corner",
    out_format: Format = "corner",
) -> Value:
    rows = _as_batch(op, x)
    _, total, width = rows.dims
    if min(coord_start, score_index) < 0:
        raise InputError("coord_start and score_index must not be negative")
    op.require_at_least(width, max(coord_start + 3, score_index, id_index) + 1, "the length of a box's record")
    if topk == 0 or 0 in rows.dims:
        return x
    if overlap_thresh < 0:
        raise UnsupportedError("ONNX's NonMaxSuppression takes no negative overlap_thresh")

    count = total if topk < 0 else minimum(total, topk)
    scores = op.Gather(rows, score_index, axis=2)
    valid = scores > np.float32(valid_thresh)
    if id_index >= 0:
        valid = valid & ~op.Equal(op.Gather(rows, id_index, axis=2), background_id)
    order, valid = best_first(op, scores, valid, count)
    rows = take_rows(op, rows, order)

    boxes = op.slice(rows, 2, coord_start, coord_start + 4)
    corners = _as_corners(op, widened(op, boxes), in_format)
    classes = None if force_suppress or id_index < 0 else op.Gather(rows, id_index, axis=2)
    order, kept = true_first(op, survivors(op, corners, overlap_thresh, valid=valid, classes=classes))
    if in_format != out_format:
        converted = corners if out_format == "corner" else op.Concat(*center_and_size(op, corners), axis=2)
        # MXNet takes any box whose first number is negative for an empty row, and leaves it alone.
        boxes = op.Where(op.slice(boxes, 2, 0, 1) < 0, boxes, op.cast(converted, x.dtype))
        rows = op.Concat(op.slice(rows, 2, 0, coord_start), boxes, op.slice(rows, 2, coord_start + 4), axis=2)
    rows = blank_rows(op, take_rows(op, rows, order), kept)
    if count != total:
        rows = op.Pad(rows, [0, 0, 0, 0, total - count, 0], -1)
    return op.reshape(op.declare(rows, [rows.dims[0], total, width]), x.dims)


@translates("_contrib_box_iou", "_npx_box_iou")
def box_iou(op: Builder, first: Value, second: Value, *, format: Format = "corner") -> Value:
    def bounds(boxes: Value, name: str, new_axis: int) -> tuple[Value, Value]:
        require_shape(op, boxes, name, [*[None] * max(boxes.rank - 1, 1), 4])
        corners = _as_corners(op, op.reshape(widened(op, boxes), [product(boxes.dims[:-1]), 4]), format)
        return halves(op, op.Unsqueeze(corners, [new_axis]))

    def area(low: Value, high: Value) -> Value:
        sides = op.Relu(high - low)
        return op.Gather(sides, 0, axis=2) * op.Gather(sides, 1, axis=2)

    (low, high), (other_low, other_high) = bounds(first, "lhs", 1), bounds(second, "rhs", 0)
    shared = area(op.Max(low, other_low), op.Min(high, other_high))
    overlap = op.Where(shared > 0, shared / (area(low, high) + area(other_low, other_high) - shared), 0)
    return op.reshape(op.cast(overlap, first.dtype), [*first.dims[:-1], *second.dims[:-1]])


@translates("_contrib_box_decode", "_npx_box_decode")
def box_decode(
    op: Builder,
    x: Value,
    anchors: Value,
    *,
    std0: float = 1.0,
    std1: float = 1.0,
    std2: float = 1.0,
    std3: float = 1.0,
    clip: float = -1.0,
    format: Format = "center",
) -> Value:
    require_shape(op, x, "data", [None, None, 4])
    anchors = op.reshape(widened(op, anchors), [1, x.dims[1], 4])
    center, size = halves(op, anchors) if format == "center" else center_and_size(op, anchors)
    shift, growth = halves(op, widened(op, x) * np.array([std0, std1, std2, std3], np.float32))
    if clip > 0:
        growth = op.Min(growth, np.float32(clip))
    return op.cast(corners_around(op, shift * size + center, op.Exp(growth) * size), x.dtype)


@translates("_contrib_box_encode", "_npx_box_encode")
def box_encode(
    op: Builder, samples: Value, matches: Value, anchors: Value, refs: Value, means: Value, stds: Value
) -> list[Value]:
    require_shape(op, anchors, "anchors", [None, None, 4])
    require_shape(op, refs, "refs", [anchors.dims[0], None, 4])
    require_shape(op, samples, "samples", anchors.dims[:2])
    op.expect_range(matches, 0, refs.dims[1] - 1)
    positive = samples > 0.5
    # Anchors without a match carry -1.
    matches = op.Where(positive, op.cast(op.reshape(matches, samples.dims), DataType.INT64), 0)
    wanted_center, wanted_size = center_and_size(op, take_rows(op, widened(op, refs), matches))
    center, size = center_and_size(op, widened(op, anchors))
    codes = op.Concat((wanted_center - center) / size, op.Log(wanted_size / size), axis=2)
    mask = op.Expand(op.Unsqueeze(positive, [2]), anchors.dims)
    targets = op.Where(mask, (codes - widened(op, means)) / widened(op, stds), 0)
    return [op.cast(targets, anchors.dtype), op.cast(mask, anchors.dtype)]


@translates("_contrib_bipartite_matching", "_npx_bipartite_matching")
def bipartite_matching(
    op: Builder, x: Value, *, threshold: float, is_ascend: bool = False, topk: int = -1
) -> list[Value]:
    scores = widened(op, _as_batch(op, x))
    batch, rows, columns = scores.dims
    if is_ascend:
        scores, threshold = -scores, -threshold
    row_numbers, column_numbers = op.arange(rows), op.arange(columns)

    def match_best(_: Value, state: list[Value]) -> Step:
        remaining, row_partners, column_partners = state
        best, place = op.emit("TopK", op.reshape(remaining, [batch, rows * columns]), [1], axis=1)
        found = best > -np.inf
        row, column = place / columns, op.Mod(place, columns)
        in_row, in_column = found & op.Equal(row_numbers, row), found & op.Equal(column_numbers, column)
        taken = op.Unsqueeze(in_row, [2]) | op.Unsqueeze(in_column, [1])
        partners = [op.Where(in_row, column, row_partners), op.Where(in_column, row, column_partners)]
        return Step([op.Where(taken, -np.inf, remaining), *partners], keep_going=functions.reduce_any(op, found))

    unmatched = [op.full([batch, size], -1, DataType.INT64) for size in (rows, columns)]
    state = [op.Where(scores > np.float32(threshold), scores, -np.inf), *unmatched]
    pairs = minimum(rows, columns)
    # MXNet stops only once it has made one match more than `topk`.
    _, *partners = op.loop(match_best, state, count=minimum(pairs, topk + 1) if topk > 0 else pairs)
    return [op.reshape(op.cast(side, x.dtype), [*x.dims[:-2], side.dims[1]]) for side in partners]
