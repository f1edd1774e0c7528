"""Seeded inputs that are valid for the model."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence

import ml_dtypes
import numpy as np
import onnx_ir as ir

from onnxport._model.arrays import Array
from onnxport._model.facts import IndexRange
from onnxport._model.sizes import dims_of, evaluate, symbols
from onnxport._report.errors import NotVerifiedError

Inputs = dict[str, Array]
Shape = tuple[int, ...]

MOST_ELEMENTS = 2**30
DISTRIBUTIONS: dict[str, Callable[[np.random.Generator, Shape], Array]] = {
    "normal": lambda rng, shape: rng.standard_normal(shape, np.float32),
    "wide normal": lambda rng, shape: rng.standard_normal(shape, np.float32) * 3,
    "uniform 0..1": lambda rng, shape: rng.random(shape, np.float32),
    "pixels 0..255": lambda rng, shape: rng.random(shape, np.float32) * 255,
    "narrow normal": lambda rng, shape: rng.standard_normal(shape, np.float32) / 100,
    "very wide normal": lambda rng, shape: rng.standard_normal(shape, np.float32) * 10,
}


def is_float(dtype: np.dtype[np.generic]) -> bool:
    return dtype.kind == "f" or dtype.name.startswith(("bfloat", "float"))


class Drawer:
    def __init__(
        self, inputs: Sequence[ir.Value], ranges: Sequence[IndexRange], example: Mapping[str, Array], seed: int
    ) -> None:
        self._inputs, self._ranges, self._example = inputs, ranges, example
        self._rng = np.random.default_rng(seed)

    def draw(self, sizes: Mapping[str, int], distribution: str) -> Inputs:
        inputs = {}
        for value in self._inputs:
            assert value.name is not None and value.shape is not None and value.dtype is not None
            shape = tuple(evaluate(dim, sizes) for dim in dims_of(value.shape))
            if math.prod(shape) > MOST_ELEMENTS:
                raise NotVerifiedError(f"the input '{value.name}' of shape {shape} is too large to try")
            drawn = self._draw(value.name, shape, value.dtype, sizes, distribution)
            inputs[value.name] = np.asarray(drawn).astype(value.dtype.numpy())
        return inputs

    def _draw(self, name: str, shape: Shape, dtype: ir.DataType, sizes: Mapping[str, int], distribution: str) -> Array:
        known = [each for each in self._ranges if each.name == name and symbols(each.high + each.low) <= sizes.keys()]
        example = self._example.get(name)
        if known and (example is None or np.array_equal(example, np.round(example))):
            low = max(evaluate(each.low, sizes) for each in known)
            high = min(_largest_whole(dtype), *(evaluate(each.high, sizes) for each in known))
            return self._rng.integers(low, max(low, high), shape, endpoint=True)
        if example is not None and example.size:
            return self._like(example, shape, distribution)
        if dtype.is_floating_point():
            return DISTRIBUTIONS[distribution](self._rng, shape)
        if dtype == ir.DataType.BOOL:
            return self._rng.integers(0, 2, shape)
        if "mask" in name.lower():  # Attention turns any other number into an infinite score.
            mask = self._rng.integers(0, 2, shape)
            mask[(..., slice(1)) if shape else ...] = 1
            return mask
        # Small positive integers are safe as divisors, counts and exponents alike.
        return self._rng.integers(0, 256, shape) if dtype == ir.DataType.UINT8 else self._rng.integers(1, 8, shape)

    def _like(self, example: Array, shape: Shape, distribution: str) -> Array:
        """New values where the example looks like plain data, and its own values where they may carry a meaning."""
        stretched = example
        for axis, size in enumerate(shape):
            stretched = stretched.take(np.arange(size) * example.shape[axis] // max(size, 1), axis)
        values = example.astype(np.float64)
        constant = bool(np.all(values == values.flat[0]))
        if constant and values.flat[0] == 1 and example.ndim == 2 and not is_float(example.dtype):
            # An attention mask: pad the last row, or nothing would test that the mask is obeyed.
            stretched[-1:, (shape[1] + 1) // 2 :] = distribution == "normal"
        if not is_float(example.dtype) or example.size == 1 or not np.isfinite(values).all():
            return stretched
        drawn = DISTRIBUTIONS[distribution](self._rng, shape)
        if constant:
            return drawn
        if np.all(values == np.round(values)) and len(np.unique(values)) < 16:
            return stretched
        drawn = drawn * values.std() + values.mean() if distribution.endswith("normal") else drawn
        if values.min() >= 0:
            drawn = np.abs(drawn) if values.max() > 1 else np.abs(drawn) % 1
        return np.sort(drawn) if np.all(np.diff(values) >= 0) else drawn


def _largest_whole(dtype: ir.DataType) -> int:
    if dtype.is_floating_point():
        return int(2 ** (ml_dtypes.finfo(dtype.numpy()).nmant + 1))
    return 1 if dtype == ir.DataType.BOOL else int(np.iinfo(dtype.numpy()).max)


def nudge(inputs: Mapping[str, Array], seed: int, ulps: int = 1) -> Inputs:
    """`inputs` moved by about `ulps`, as rounding would. Seeds 2n and 2n + 1 move them in opposite directions.

    Round numbers stay, since they were not rounded: they are indices, masks, or sit on a threshold on purpose.
    """
    rng, nudged = np.random.default_rng(seed // 2), dict(inputs)
    for name, array in inputs.items():
        if is_float(array.dtype):
            limits, values = ml_dtypes.finfo(array.dtype), array.astype(np.float64)
            with np.errstate(all="ignore"):
                leading = np.frexp(values)[0] * 2 ** (limits.nmant // 2)
                is_round = (leading == np.rint(leading)) | (values == np.rint(values))
                step = (rng.integers(0, 2, array.shape) * 2 - 1) * ((-1) ** seed * ulps * float(limits.eps))
                nudged[name] = np.where(is_round, values, values * (1 + step)).astype(array.dtype)
    return nudged
