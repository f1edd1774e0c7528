"""Resize: its older forms, and its expansion into gathers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx_ir import DataType

from onnxport._translate.building.rewrites import expands, lowers
from onnxport._translate.building.value import Value

if TYPE_CHECKING:
    from onnxport._translate.building.builder import Builder


def _given(value: Value | None) -> Value | None:
    return None if value is None or value.dims == (0,) else value


def for_all_axes(op: Builder, some: Value, axes: Sequence[int], rest: Sequence[Any]) -> Value:
    """`rest`, with the elements of `some` at `axes`."""
    known = some.contents or (None if some.array is None else some.array.tolist())
    if known is None:
        return op.ScatterElements(op.tensor(list(rest), some.dtype), list(axes), some)
    chosen = dict(zip(axes, known, strict=True))
    return op.tensor([chosen.get(axis, other) for axis, other in enumerate(rest)], some.dtype)


@lowers("Resize", below=19)
def _older_resize(
    op: Builder,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    **attributes: Any,
) -> Value | None:
    if attributes.get("coordinate_transformation_mode") == "half_pixel_symmetric":
        if _given(sizes) is None:
            op._need_opset(19, "Resize with half_pixel_symmetric")
        attributes["coordinate_transformation_mode"] = "half_pixel"  # They agree when sizes are given.
    if op.opset < 18 and "axes" in attributes and attributes.get("keep_aspect_ratio_policy", "stretch") == "stretch":
        axes = [x.axis(axis) for axis in attributes.pop("axes")]
        if roi := _given(roi):
            roi = for_all_axes(op, roi, axes + [axis + x.rank for axis in axes], [0] * x.rank + [1] * x.rank)
        if scales := _given(scales):
            scales = for_all_axes(op, scales, axes, [1] * x.rank)
        if sizes := _given(sizes):
            sizes = for_all_axes(op, sizes, axes, x.dims)
    if op.opset < 13:
        roi, scales = (op.tensor([], DataType.FLOAT) if value is None else value for value in (roi, scales))
    return op._emit_as_written("Resize", [x, roi, scales, sizes], attributes)[0]


def cubic_weights(op: Builder, distance: Value, coefficient: float) -> Value:
    """Keys' kernel, for distances up to 2."""
    near = (distance * (coefficient + 2) - (coefficient + 3)) * distance * distance + 1
    return op.Where(distance < 1, near, (((distance - 5) * distance + 8) * distance - 4) * coefficient)


def _source_positions(op: Builder, mode: str, places: Value, old: Value, new: Value, scale: Value) -> Value:
    if mode == "asymmetric":
        return places / scale
    if mode == "align_corners":
        return places * (old - 1) / op.Max(new - 1, 1)
    centred = (places + 0.5) / scale - 0.5
    if mode == "half_pixel_symmetric":
        return centred + (old - new / scale) * 0.5
    return op.Where(new > 1, centred, 0) if mode == "pytorch_half_pixel" else centred


@expands("Resize")
def _resize(
    op: Builder,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    axes: Sequence[int] = (),
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    antialias: int = 0,
    keep_aspect_ratio_policy: str = "stretch",
    extrapolation_value: float = 0.0,
) -> Value | None:
    coordinates, sizes = coordinate_transformation_mode, _given(sizes)
    if antialias or keep_aspect_ratio_policy != "stretch" or coordinates == "tf_crop_and_resize":
        return None
    if mode != "nearest" and not x.dtype.is_floating_point():
        return None
    target = scales if sizes is None else sizes
    assert target is not None
    known = target.contents or (None if target.array is None else target.array.tolist())
    for index, axis in enumerate([x.axis(axis) for axis in axes] or range(x.rank)):
        size = x.dims[axis]
        if known is not None and known[index] == (1 if sizes is None else size):
            continue
        fixed = target.array
        wanted = op.slice(target, 0, index, index + 1) if fixed is None else op.tensor(fixed[index : index + 1])
        # Resizing the indices gives the runtime's own rounding of sizes and positions.
        nearest = op.Resize(
            op.arange(size, DataType.INT32),
            None,
            *([wanted] if sizes is None else [None, wanted]),
            coordinate_transformation_mode=coordinates,
            nearest_mode=nearest_mode,
        )
        if mode == "nearest":
            x = op.Gather(x, nearest, axis=axis)
            continue
        count = nearest.dims[0]
        old, new = op.tensor(size, x.dtype), op.tensor(count, x.dtype)
        scale = op.cast(wanted, x.dtype) if sizes is None else new / old
        positions = op.Unsqueeze(_source_positions(op, coordinates, op.arange(count, x.dtype), old, new, scale), [1])
        taps = op.Floor(positions) + (np.arange(2) if mode == "linear" else np.arange(-1, 3))
        distance, inside = op.Abs(taps - positions), op.Min(op.Max(taps, 0), old - 1)
        weights = 1 - distance if mode == "linear" else cubic_weights(op, distance, cubic_coeff_a)
        if exclude_outside:
            weights = op.Where(op.Equal(taps, inside), weights, 0)
            weights = weights / op.ReduceSum(weights, [1])
        dims = [*x.dims[:axis], count, *x.dims[axis + 1 :]]
        weights = op.reshape(weights, [*weights.dims, *[1] * (x.rank - axis - 1)])
        gathered = op.Gather(x, op.cast(inside, DataType.INT64), axis=axis)
        x = op.declare(op.ReduceSum(gathered * weights, [axis + 1], keepdims=0), dims)
    return x
