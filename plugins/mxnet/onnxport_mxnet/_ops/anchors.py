"""The anchor-based heads of SSD and Faster R-CNN."""

from __future__ import annotations

import numpy as np
from onnx_ir import DataType

from onnxport import Builder, InputError, UnsupportedError, Value, translates
from onnxport.plugin import Array, maximum, minimum, refuses
from onnxport_mxnet._ops._checks import require_positive, require_rank, require_shape, require_table
from onnxport_mxnet._ops._geometry import (
    best_first,
    blank_rows,
    cell_positions,
    center_and_size,
    corners_around,
    halves,
    survivors,
    take_rows,
    true_first,
)
from onnxport_mxnet._ops._tensors import widened

MULTIBOX_TARGET = refuses(
    "_contrib_MultiBoxTarget",
    "_npx_multibox_target",
    reason="it matches anchors with ground-truth boxes for training; cut the graph at the detections with --output",
)


@translates("_contrib_MultiBoxPrior", "_npx_multibox_prior")
def multibox_prior(
    op: Builder,
    x: Value,
    *,
    sizes: tuple[float, ...] = (1.0,),
    ratios: tuple[float, ...] = (1.0,),
    clip: bool = False,
    steps: tuple[float, float] = (-1.0, -1.0),
    offsets: tuple[float, float] = (0.5, 0.5),
) -> Value:
    if x.rank < 4 or not sizes or not ratios:
        raise InputError(f"it needs a size, a ratio and an input of 4 axes; the input has the shape {x.shape}")
    height, width = x.dims[2:4]
    rows, columns = op.tensor(height, DataType.FLOAT), op.tensor(width, DataType.FLOAT)
    step = np.array(steps[::-1]) if min(steps) > 0 else 1 / op.tensor([width, height], DataType.FLOAT)
    centers = (cell_positions(op, height, width, DataType.FLOAT) + np.array(offsets[::-1])) * step

    kinds = [(size, ratios[0]) for size in sizes] + [(sizes[0], ratio) for ratio in ratios[1:]]
    scales, aspects = np.array(kinds, np.float32).T[..., None]
    extents = op.Concat(scales * rows / columns * np.sqrt(aspects), scales / np.sqrt(aspects), axis=1)
    boxes = corners_around(op, op.Unsqueeze(centers, [2]), extents)
    boxes = op.reshape(boxes, [1, height * width * len(kinds), 4])
    return op.cast(op.Clip(boxes, 0, 1) if clip else boxes, x.dtype)


# MXNet's kernel takes class 0 for the background whatever `background_id` says.
@translates("_contrib_MultiBoxDetection", "_npx_multibox_detection", ignores=["background_id"])
def multibox_detection(
    op: Builder,
    probabilities: Value,
    locations: Value,
    anchors: Value,
    *,
    clip: bool = True,
    threshold: float = 0.01,
    nms_threshold: float = 0.5,
    force_suppress: bool = False,
    variances: tuple[float, float, float, float] = (0.1, 0.1, 0.2, 0.2),
    nms_topk: int = -1,
) -> Value:
    dtype = probabilities.dtype
    require_rank(probabilities, 3, "cls_prob")
    batch, class_count, total = probabilities.dims
    center, size = center_and_size(op, op.reshape(widened(op, anchors), [1, total, 4]))
    codes = op.reshape(widened(op, locations), [batch, total, 4]) * np.array(variances, np.float32)
    shift, growth = halves(op, codes)
    boxes = corners_around(op, shift * size + center, op.Exp(growth) * size)

    probabilities = widened(op, probabilities)
    is_object = op.Unsqueeze(op.arange(class_count) > 0, [1])
    probabilities = op.Where(is_object & (probabilities > -1), probabilities, -1)
    scores = op.ReduceMax(probabilities, [1], keepdims=0)
    classes = op.cast(op.ArgMax(probabilities, axis=1, keepdims=0), scores.dtype) - 1
    valid = (classes >= 0) & (scores >= np.float32(threshold))
    boxes = op.Clip(boxes, 0, 1) if clip else boxes
    rows = op.Concat(op.Unsqueeze(classes, [2]), op.Unsqueeze(scores, [2]), boxes, axis=2)

    def in_anchor_order() -> Value:
        order, kept = true_first(op, valid)
        return blank_rows(op, take_rows(op, rows, order), kept)

    if not 0 < nms_threshold <= 1:
        return op.cast(in_anchor_order(), dtype)
    count = minimum(total, nms_topk) if nms_topk > 0 else total
    order, ranked = best_first(op, scores, valid, count)
    best = blank_rows(op, take_rows(op, rows, order), ranked)
    # MXNet suppresses at an overlap equal to the threshold too, and ONNX only above it.
    overlap = float(np.nextafter(np.float32(nms_threshold), np.float32(0)))
    classes = op.Gather(best, 0, axis=2)
    kept = survivors(op, op.slice(best, 2, 2), overlap, valid=ranked, classes=None if force_suppress else classes)
    # A suppressed row loses only its class, and so do the rows past `nms_topk`, which were never sorted.
    classes, rest = op.Where(kept, classes, -1), op.slice(best, 2, 1)
    if count != total:
        classes = op.Pad(classes, [0, 0, 0, total - count], -1)
        rest = op.Concat(rest, op.slice(op.slice(in_anchor_order(), 1, count), 2, 1), axis=1)
        rest = op.declare(rest, [batch, total, 5])
    return op.cast(op.Concat(op.Unsqueeze(classes, [2]), rest, axis=2), dtype)


def _anchor_corners(stride: int, scales: tuple[float, ...], ratios: tuple[float, ...]) -> Array:
    """The anchors of the first cell, whose sides are rounded to whole pixels before they are scaled."""
    aspects, factors = np.array(ratios, np.float32)[:, None], np.array(scales, np.float32)
    widths = np.floor(np.sqrt(np.floor(np.float32(stride * stride) / aspects)) + 0.5) * factors
    heights = np.floor(widths / factors * aspects + 0.5) * factors
    reach = (np.stack([widths, heights], -1).reshape(-1, 2) - 1) / 2
    return np.concatenate([(stride - 1) / 2 - reach, (stride - 1) / 2 + reach], axis=1)


@translates("_contrib_Proposal", "_contrib_MultiProposal")
def proposal(
    op: Builder,
    probabilities: Value,
    deltas: Value,
    image_info: Value,
    *,
    rpn_pre_nms_top_n: int = 6000,
    rpn_post_nms_top_n: int = 300,
    threshold: float = 0.7,
    rpn_min_size: int = 16,
    scales: tuple[float, ...] = (4.0, 8.0, 16.0, 32.0),
    ratios: tuple[float, ...] = (0.5, 1.0, 2.0),
    feature_stride: int = 16,
    output_score: bool = False,
    iou_loss: bool = False,
) -> list[Value]:
    if threshold < 0:
        raise UnsupportedError("ONNX's NonMaxSuppression takes no negative threshold")
    require_positive(rpn_post_nms_top_n=rpn_post_nms_top_n, feature_stride=feature_stride)
    require_positive(scales=min(scales, default=0), ratios=min(ratios, default=0))
    kinds = len(scales) * len(ratios)
    require_table(kinds)
    only_batch = None if op.source.op_type.endswith("MultiProposal") else 1
    require_shape(op, probabilities, "cls_prob", [only_batch, 2 * kinds, None, None])
    batch, _, height, width = probabilities.dims
    require_shape(op, deltas, "bbox_pred", [batch, 4 * kinds, height, width])
    require_shape(op, image_info, "im_info", [batch, 3])
    op.expect_range(image_info, 1, maximum(minimum(height, width) * feature_stride, 1))
    if image_info.producer() is None and image_info.array is None:
        op.note(f"A drawn '{image_info.name}' leaves few proposals; verify with a real one, given with --data.")

    # From here on, the axes are batch, row, column, kind of anchor and coordinate.
    cells = op.Unsqueeze(cell_positions(op, height, width, DataType.FLOAT), [2])
    anchors = op.Concat(cells, cells, axis=3) * feature_stride + _anchor_corners(feature_stride, scales, ratios)
    deltas = op.reshape(op.transpose(deltas, [0, 2, 3, 1]), [batch, height, width, kinds, 4])
    scores = op.Unsqueeze(op.transpose(op.slice(probabilities, 1, kinds), [0, 2, 3, 1]), [4])
    image_info = op.reshape(image_info, [batch, 1, 1, 1, 3])
    image_size, smallest = op.Gather(image_info, [1, 0], axis=4), op.slice(image_info, 4, 2) * rpn_min_size
    if iou_loss:
        boxes = anchors + deltas
    else:
        (center, size), (shift, growth) = center_and_size(op, anchors), halves(op, deltas)
        size = size + 1  # Both ends count as pixels of the box.
        boxes = corners_around(op, shift * size + center, op.Exp(growth) * size - 1)
    low, high = (op.Relu(op.Min(corner, image_size - 1)) for corner in halves(op, boxes))

    def either(flags: Value) -> Value:
        return op.slice(flags, 4, 0, 1) | op.slice(flags, 4, 1, 2)

    too_small = either(high - low + 1 < smallest)
    margin = op.Where(too_small, smallest * 0.5, 0)
    scores = op.Where(too_small | either(cells >= op.Floor(image_size / feature_stride)), -1, scores)
    total = height * width * kinds
    rows = op.reshape(op.Concat(low - margin, high + margin, scores, axis=4), [batch, total, 5])

    count = minimum(total, rpn_pre_nms_top_n) if rpn_pre_nms_top_n > 0 else total
    rows = take_rows(op, rows, op.emit("TopK", op.reshape(scores, [batch, total]), [count], axis=1)[1])
    kept = survivors(op, op.slice(rows, 2, 0, 4) + np.array([0, 0, 1, 1]), threshold, limit=rpn_post_nms_top_n)
    # Too few survivors are repeated until the output is full.
    turns = op.Mod(op.arange(rpn_post_nms_top_n), op.ReduceSum(op.cast(kept, DataType.INT64), [1]))
    rows = take_rows(op, rows, op.GatherElements(true_first(op, kept)[0], turns, axis=1))
    images = op.Expand(op.reshape(op.arange(batch, DataType.FLOAT), [batch, 1, 1]), [batch, rpn_post_nms_top_n, 1])
    rows = op.reshape(op.Concat(images, rows, axis=2), [batch * rpn_post_nms_top_n, 6])
    return [op.slice(rows, 1, 0, 5), *([op.slice(rows, 1, 5)] if output_score else [])]
