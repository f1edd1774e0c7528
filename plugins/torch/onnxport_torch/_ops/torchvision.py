"""torchvision's ops. They are found by name, so torchvision is never imported."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx_ir import DataType

from onnxport import Builder, UnsupportedError, Value, translates
from onnxport.plugin import Step, static
from onnxport_torch._ops.outputs import is_used
from onnxport_torch._ops.promotion import to_result


@translates("torchvision::nms")
def suppress(op: Builder, boxes: Value, scores: Value, threshold: float) -> Value:
    if threshold < 0:
        raise UnsupportedError("ONNX's NonMaxSuppression takes no negative iou_threshold")
    boxes, scores = op.cast(boxes, DataType.FLOAT), op.cast(scores, DataType.FLOAT)
    # ONNX would swap the corners of a box that is inside out. In torchvision it overlaps nothing, like a point.
    starts = op.slice(boxes, 1, 0, 2)
    boxes = op.Concat(starts, op.Max(starts, op.slice(boxes, 1, 2, 4)), axis=1)
    # torchvision compares in float64, where a limit that was rounded up would let through an overlap just above it.
    limit = np.float32(min(threshold, 1.0))
    limit = np.nextafter(limit, np.float32(0)) if float(limit) > threshold else limit
    most = [np.iinfo(np.int64).max]
    chosen = op.NonMaxSuppression(op.Unsqueeze(boxes, [0]), op.Unsqueeze(scores, [0, 1]), most, np.array([limit]))
    return op.Gather(chosen, 2, axis=1)


def _parts(op: Builder, regions: Value) -> tuple[Value, Value]:
    """The number of each region's image, and its corners."""
    return op.cast(op.Gather(regions, 0, axis=1), DataType.INT64), op.slice(regions, 1, 1, 5)


@translates("torchvision::roi_align")
def align(
    op: Builder, x: Value, regions: Value, scale: float, height: int, width: int, ratio: int, aligned: bool
) -> Value:
    images, boxes = _parts(op, regions)
    pooled = op.RoiAlign(
        x,
        boxes,
        images,
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
        output_height=height,
        output_width=width,
        sampling_ratio=max(ratio, 0),
        spatial_scale=scale,
    )
    return op.declare(pooled, [regions.dims[0], x.dims[1], height, width])


def _own_channels(op: Builder, pooled: Value) -> Value:
    """Each bin has a share of the channels to itself."""
    count, channels, height, width = pooled.dims
    bins = static(height * width, "the number of bins")
    square = op.reshape(pooled, [count, channels // bins, bins * bins])
    return op.reshape(op.Gather(square, np.arange(bins) * (bins + 1), axis=2), [count, channels // bins, height, width])


def _only_values(op: Builder, pooled: Value) -> list[Value | None]:
    if is_used(op, 1):
        raise UnsupportedError("only its values can be exported, not the places that they come from")
    return [to_result(op, pooled), None]


@translates("torchvision::ps_roi_align")
def align_by_position(op: Builder, x: Value, regions: Value, *settings: Any) -> list[Value | None]:
    scale, height, width, ratio = settings
    return _only_values(op, _own_channels(op, align(op, x, regions, scale, height, width, ratio, True)))


def _pool(
    op: Builder, x: Value, regions: Value, scale: float, bins: tuple[int, int], extra: int, reduce: Callable[..., Value]
) -> Value:
    """Reduces bins of whole pixels, an axis at a time. `extra` is 1 if a region includes its far edge.

    ONNX Runtime lacks MaxRoiPool in newer opsets, and has no op for the mean.
    """
    images, boxes = _parts(op, regions)
    scaled = boxes * scale
    corners = op.Sign(scaled) * op.Floor(op.Abs(scaled) + 0.5)

    def one(index: Value, _state: list[Value]) -> Step:
        image, box = op.Gather(x, op.Gather(images, index)), op.Gather(corners, index)
        for axis, count in enumerate(bins, 1):
            start, end = op.Gather(box, 2 - axis), op.Gather(box, 4 - axis)
            edges = op.arange(count + 1, x.dtype) * (op.Max(end - start + extra, 1) / count)
            limit = op.tensor(x.dims[axis + 1] - 1 + extra, x.dtype)
            low = op.cast(op.Min(op.Max(op.Floor(op.slice(edges, 0, 0, count)) + start, 0), limit), DataType.INT64)
            high = op.cast(op.Min(op.Max(op.Ceil(op.slice(edges, 0, 1)) + start, 0), limit), DataType.INT64)
            longest = op.Max(op.ReduceMax(high - low, keepdims=0), 1)
            places = op.Unsqueeze(low, [1]) + op.Range(0, longest, 1)
            inside = places < op.Unsqueeze(high, [1])
            pixels = op.Gather(image, op.Where(inside, places, 0), axis=axis)
            image = reduce(op, pixels, op.Unsqueeze(inside, [2]) if axis == 1 else inside, axis + 1)
        return Step([], [op.declare(image, [x.dims[1], *bins])])

    return op.reshape(op.loop(one, [], count=regions.dims[0])[0], [regions.dims[0], x.dims[1], *bins])


def _greatest(op: Builder, pixels: Value, inside: Value, axis: int) -> Value:
    """Zero for an empty bin."""
    greatest = op.ReduceMax(op.Where(inside, pixels, -np.inf), [axis], keepdims=0)
    return op.Where(op.Gather(inside, 0, axis=1), greatest, 0)


def _mean(op: Builder, pixels: Value, inside: Value, axis: int) -> Value:
    count = op.ReduceSum(op.cast(inside, pixels.dtype), [1], keepdims=0)
    return op.ReduceSum(op.Where(inside, pixels, 0), [axis], keepdims=0) / op.Max(count, 1)


@translates("torchvision::roi_pool")
def pool(op: Builder, x: Value, regions: Value, scale: float, height: int, width: int) -> list[Value | None]:
    return _only_values(op, _pool(op, x, regions, scale, (height, width), 1, _greatest))


@translates("torchvision::ps_roi_pool")
def pool_by_position(
    op: Builder, x: Value, regions: Value, scale: float, height: int, width: int
) -> list[Value | None]:
    return _only_values(op, _own_channels(op, _pool(op, x, regions, scale, (height, width), 0, _mean)))


@translates("torchvision::deform_conv2d")
def deformable(op: Builder, x: Value, weight: Value, offset: Value, mask: Value, bias: Value, *settings: Any) -> Value:
    strides, pads, dilations, (groups, offset_groups, use_mask) = (
        settings[:2],
        settings[2:4],
        settings[4:6],
        settings[6:],
    )
    return op.DeformConv(
        x,
        weight,
        offset,
        bias,
        mask if use_mask else None,
        strides=strides,
        pads=pads * 2,
        dilations=dilations,
        group=groups,
        offset_group=offset_groups,
    )
