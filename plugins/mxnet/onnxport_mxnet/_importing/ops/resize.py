"""Resize. With fixed shapes, each axis is a weighted sum of elements whose positions are known."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from onnxport import Builder, UnsupportedError, Value
from onnxport.plugin import Array
from onnxport_mxnet._importing.nodes import along, computes, constant, integers, is_float, result_shape, shape_of

Coordinates = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
    "tf_half_pixel_for_nn",
]
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda positions: np.ceil(positions - 0.5),
    "round_prefer_ceil": lambda positions: np.floor(positions + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclass(frozen=True)
class _Axis:
    size: int
    count: int
    scale: float
    start: float
    end: float

    def positions(self, coordinates: Coordinates, number: type[np.floating]) -> Any:
        """Where each element of the result lies in the input."""
        index, scale, half = np.arange(self.count, dtype=number), number(self.scale), number(0.5)
        last, gaps = number(self.size - 1), number(max(self.count - 1, 1))
        match coordinates:
            case "asymmetric":
                return index / scale
            case "align_corners":
                return index * last / gaps
            case "tf_half_pixel_for_nn":
                return (index + half) / scale
            case "tf_crop_and_resize":
                steps = index if self.count > 1 else index + half
                return number(self.start) * last + steps * number(self.end - self.start) * last / gaps
            case "pytorch_half_pixel" if self.count == 1:
                return index
        offset = (self.size - self.count / self.scale) / 2 if coordinates == "half_pixel_symmetric" else 0
        return number(offset) + (index + half) / scale - half


def _cubic(distance: Array, a: float) -> Array:
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def _taps(positions: Array, size: int, cubic: float | None, squeeze: float, inside_only: bool) -> tuple[Array, Array]:
    """The indices and weights, as [tap, element]. A `squeeze` below 1 widens the filter, against aliasing."""
    reach = math.ceil((1 if cubic is None else 2) / squeeze)
    indices = np.floor(positions) + np.arange(1 - reach, reach + 1)[:, None]
    distances = np.abs(indices - positions) * squeeze
    weights = np.maximum(1 - distances, 0) if cubic is None else _cubic(distances, cubic)
    if inside_only:
        weights = np.where((indices >= 0) & (indices < size), weights, 0)
    totals = weights.sum(axis=0)
    return indices, weights / np.where(totals == 0, 1, totals)


@computes("Resize")
def resize(
    op: Builder,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    coordinate_transformation_mode: Coordinates = "half_pixel",
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] = "round_prefer_floor",
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    axes: Sequence[int] = (),
    antialias: bool = False,
    cubic_coeff_a: float = -0.75,
    exclude_outside: bool = False,
    extrapolation_value: float = 0.0,
) -> Value:
    if mode != "nearest" and not is_float(x):
        raise UnsupportedError("ONNX leaves open how interpolated integers are rounded")
    dims, own, chosen = result_shape(op), shape_of(x), [x.axis(axis) for axis in axes or range(x.rank)]
    factors = constant(scales).tolist() if scales else np.divide(integers(sizes), [own[at] for at in chosen]).tolist()
    if scales is None and keep_aspect_ratio_policy != "stretch":
        factors = [(min if keep_aspect_ratio_policy == "not_larger" else max)(factors)] * len(factors)
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    bounds = constant(roi).reshape(2, -1).T.tolist() if crops and roi else [(0, 1)] * len(chosen)
    outside = []
    for axis, factor, (start, end) in zip(chosen, factors, bounds, strict=True):
        if (factor, start, end) == (1, 0, 1):
            continue
        # Runtimes find the nearest element in float32, which decides the ties.
        number = np.float32 if mode == "nearest" else np.float64
        positions = _Axis(own[axis], dims[axis], factor, start, end).positions(coordinate_transformation_mode, number)
        if crops:
            outside.append(along(op, (positions < 0) | (positions > own[axis] - 1), axis, x.rank))
        if mode == "nearest":
            x = _taken(op, x, axis, _ROUNDINGS[nearest_mode](positions))
            continue
        cubic, squeeze = cubic_coeff_a if mode == "cubic" else None, min(factor, 1) if antialias else 1
        taps = zip(*_taps(positions, own[axis], cubic, squeeze, exclude_outside), strict=True)
        terms = [
            _taken(op, x, axis, indices) * along(op, weights.astype(x.dtype.numpy()), axis, x.rank)
            for indices, weights in taps
        ]
        x = functools.reduce(operator.add, terms)
    for mask in outside:
        x = op.Where(mask, op.tensor(extrapolation_value, x.dtype), x)
    return x


def _taken(op: Builder, x: Value, axis: int, indices: Array) -> Value:
    return op.Gather(x, np.clip(indices, 0, int(x.dims[axis]) - 1).astype(np.int64), axis=axis)
