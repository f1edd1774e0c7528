"""RoiAlign: its older form, and its expansion into gathers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from onnx_ir import DataType

from onnxport._translate.building.rewrites import expands, lowers
from onnxport._translate.building.value import Value

if TYPE_CHECKING:
    from onnxport._translate.building.builder import Builder


@lowers("RoiAlign", below=16)
def _older_roi_align(
    op: Builder, *inputs: Value, coordinate_transformation_mode: str = "half_pixel", **attributes: Any
) -> Value:
    if coordinate_transformation_mode == "half_pixel":
        # Shifting the boxes would not do: the old form also widens boxes to a whole pixel.
        if (result := _roi_align(op, *inputs, coordinate_transformation_mode="half_pixel", **attributes)) is not None:
            return result
        op._need_opset(16, "RoiAlign with half_pixel")
    return op._emit_as_written("RoiAlign", inputs, attributes)[0]


def _average_bins(op: Builder, image: Value, axis: int, start: Value, length: Value, bins: int, ratio: int) -> Value:
    """`image` with `axis` cut into bins, each the mean of evenly spaced, interpolated samples."""
    width, size = length / bins, op.tensor(image.dims[axis], image.dtype)
    count = op.tensor(ratio, image.dtype) if ratio > 0 else op.Ceil(width)
    samples = op.Max(count, 1)
    within = op.cast(op.Range(0, op.cast(samples, DataType.INT64), 1), image.dtype) + 0.5
    positions = op.Unsqueeze(start + op.arange(bins, image.dtype) * width, [1]) + within * width / samples
    counted = op.cast((positions >= -1) & (positions <= size) & (count > 0), image.dtype) / samples
    positions = op.Min(op.Max(positions, 0), size - 1)
    low = op.Floor(positions)
    pixels = op.Concat(low, op.Min(low + 1, size - 1), axis=1)
    weights = op.Concat(counted * (1 - (positions - low)), counted * (positions - low), axis=1)
    gathered = op.Gather(image, op.cast(pixels, DataType.INT64), axis=axis)
    return op.ReduceSum(gathered * (op.Unsqueeze(weights, [2]) if axis == 1 else weights), [axis + 1], keepdims=0)


@expands("RoiAlign")
def _roi_align(
    op: Builder,
    x: Value,
    boxes: Value,
    images: Value,
    *,
    coordinate_transformation_mode: str | None = None,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value | None:
    from onnxport._translate.building.builder import Step

    if mode != "avg":
        return None
    # Before opset 16 there is no such attribute, and no half pixel.
    centred = coordinate_transformation_mode == "half_pixel" if coordinate_transformation_mode else op.opset >= 16
    corners = boxes * spatial_scale - 0.5 * centred
    starts = op.slice(corners, 1, 0, 2)
    lengths = op.slice(corners, 1, 2, 4) - starts
    lengths = lengths if centred else op.Max(lengths, 1)

    def pool(index: Value, state: list[Value]) -> Step:
        image = op.Gather(x, op.Gather(images, index))
        for axis, bins in ((1, output_height), (2, output_width)):
            start, length = (op.Gather(op.Gather(each, index), 2 - axis) for each in (starts, lengths))
            image = _average_bins(op, image, axis, start, length, bins, sampling_ratio)
        return Step([], [op.declare(image, [x.dims[1], output_height, output_width])])

    return op.loop(pool, [], count=boxes.dims[0])[0]
