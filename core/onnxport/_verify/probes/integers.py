"""Ways to draw an input of whole numbers: indices into a table, and lengths, positions, steps and ids."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable

import ml_dtypes
import numpy as np

from onnxport._model.arrays import Array, is_float
from onnxport._verify.probes.styles import Draw, Style

# Fewer values may be sorted, or distinct, by chance.
_SORTED_FROM, _DISTINCT_FROM = 3, 4
_MOST_CONSTANTS = 12


def limits_of(dtype: np.dtype[np.generic]) -> tuple[int, int]:
    """The whole numbers that `dtype` holds without gaps."""
    if is_float(dtype):
        return -(2 ** (ml_dtypes.finfo(dtype).nmant + 1)), 2 ** (ml_dtypes.finfo(dtype).nmant + 1)
    return (
        (0, 1) if dtype.kind == "b" else (int(ml_dtypes.iinfo(dtype).min), min(int(ml_dtypes.iinfo(dtype).max), 2**62))
    )


def _between(draw: Draw, low: int, high: int) -> Array:
    """Both ends are among the values, where there is room."""
    least, most = limits_of(draw.dtype)
    low = min(max(low, least), most)
    high = max(min(high, most), low)
    values = np.asarray(draw.rng.integers(low, high, draw.shape, endpoint=True))
    if values.size > 3:
        values.flat[draw.rng.choice(values.size, 2, replace=False)] = low, high
    return values


def _usual_range(draw: Draw) -> tuple[int, int]:
    if draw.usual is None or not draw.usual.size:
        # Small positive integers are safe as divisors, counts and exponents alike.
        return (0, 255) if draw.dtype == np.uint8 else (1, 7)
    low, high = int(draw.usual.min()), int(draw.usual.max())
    if low < high:
        return low, high
    return (0, 1) if high == 0 else (1, max(high, 2)) if high > 0 else (high, -1)


def _is_sorted(example: Array | None) -> bool:
    if example is None or not example.ndim or example.shape[-1] < _SORTED_FROM or example.min() == example.max():
        return False
    return bool(np.all(example[..., 1:] >= example[..., :-1]))


def like_the_example(draw: Draw) -> Array:
    """In the range of its table or of the example, and as sorted or distinct as the example is."""
    low, high = draw.bounds or _usual_range(draw)
    values, example, count = _between(draw, low, high), draw.example, math.prod(draw.shape)
    if example is None or not count:
        return values
    is_distinct = example.size >= _DISTINCT_FROM and np.unique(example).size == example.size
    if is_distinct and count <= high - low + 1 < 64 * count:
        values = (draw.rng.choice(high - low + 1, count, replace=False) + low).reshape(draw.shape)
    if _is_sorted(example) and not draw.bounds:
        values = np.sort(values)
        values[..., 0] = low
    elif not draw.bounds and count > 1 and example.flat[0] == example.max():
        values.flat[0] = high  # The longest of several lengths is often the padded size.
    return values


def _shifted(draw: Draw) -> Array:
    low, high = _usual_range(draw)
    step = draw.rng.integers(1, high - low + 6, (*draw.shape[:-1], 1)[: len(draw.shape)])
    return np.asarray((like_the_example(draw) if draw.usual is None else draw.usual.astype(np.int64)) + step)


def _up_to(power: int, *, signed: bool = False) -> Style:
    """As many small values as large ones."""

    def style(draw: Draw) -> Array:
        values = np.floor(2 ** draw.rng.uniform(power / 2, power, draw.shape)).astype(np.int64)
        values = np.asarray(values + draw.rng.integers(0, 64, draw.shape))
        return np.where(draw.where(0.5), -values, values) if signed else values

    return style


def _around(numbers: list[int], draw: Draw) -> Array:
    return np.where(draw.where(0.4), draw.rng.choice(numbers, draw.shape), like_the_example(draw))


def _on_constants(draw: Draw) -> Array:
    """The model's own numbers, such as a padding id, and their neighbours."""
    low, high = draw.bounds or limits_of(draw.dtype)
    exact = [number for number in (0, *map(int, draw.thresholds)) if low <= number <= high]
    beside = [number + step for number in exact for step in (-1, 1) if low <= number + step <= high]
    return _around([*exact, *exact, *beside] or [low], draw)


def on_each_constant(thresholds: Iterable[float]) -> dict[str, Style]:
    """A small input has no room for all of them at once, and one that lies outside a table may be rejected."""
    numbers = sorted(
        {int(each) for each in thresholds if each == int(each) and each}, key=lambda each: (abs(each), each)
    )
    ends = numbers[: _MOST_CONSTANTS // 2] + numbers[-_MOST_CONSTANTS // 2 :]
    return {f"the integer {number}": functools.partial(_around, [number]) for number in ends}


def _beyond(end: int) -> Style:
    """A table's bounds are a translator's claim. If the original takes more, so must the file."""
    return lambda draw: _around([(draw.bounds or (0, 0))[end] + (1 if end else -1)], draw)


def _repeats(draw: Draw) -> Array:
    return np.asarray(draw.rng.choice(like_the_example(draw).reshape(-1)[:2], draw.shape))


SMALL: dict[str, Style] = {"small integers": lambda draw: _between(draw, 0, 3)}
OF_NUMBERS: dict[str, Style] = {
    "shifted integers": _shifted,
    "the model's own integers": _on_constants,
    "larger integers": _up_to(10),
    "negative integers": lambda draw: np.where(draw.where(0.6), -1, 1) * _between(draw, 1, 9),
    **SMALL,
    "integers up to 255": lambda draw: _between(draw, 0, 255),
    "integers in any order": lambda draw: _between(draw, 0, 2 * abs(_usual_range(draw)[1]) + 2),
}
LARGE: dict[str, Style] = {"very large integers": _up_to(24, signed=False), "huge integers": _up_to(44)}
OF_INDICES: dict[str, Style] = {
    "the model's own indices": _on_constants,
    "repeated indices": _repeats,
    "indices past the start": _beyond(0),
    "indices past the end": _beyond(1),
}
