"""Ways to draw an input of floats."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from onnxport._model.arrays import Array
from onnxport._verify.probes.styles import Draw, Style


def _normal(draw: Draw) -> Array:
    return np.asarray(draw.rng.standard_normal(draw.shape, np.float32))


def _finite(draw: Draw) -> Array:
    values = np.zeros(0) if draw.example is None else draw.example.astype(np.float64).reshape(-1)
    finite: Array = values[np.isfinite(values)]
    return finite


def scale_of(draw: Draw) -> float:
    return float(np.sqrt(np.mean(np.square(values))) or 1) if (values := _finite(draw)).size else 1.0


def like_the_example(draw: Draw, spread: float = 1) -> Array:
    """With the example's mean and spread. What it keeps to (a sign, 0..1, an order, its gaps) may carry a meaning."""
    values, drawn = _finite(draw), _normal(draw) * spread
    if draw.example is None or draw.usual is None or not values.size:
        return drawn
    if draw.example.size == 1:
        return np.asarray((values[0] or 1) * draw.rng.uniform(0.5, 1, draw.shape))
    if values.min() < values.max():
        drawn = drawn * values.std() + values.mean()
        if values.min() >= 0:
            drawn = np.abs(drawn) if values.max() > 1 else np.abs(drawn) % 1
        if draw.example.shape[-1] > 2 and np.all(draw.example[..., 1:] >= draw.example[..., :-1]):
            drawn = np.sort(drawn)
    return np.where(np.isfinite(draw.usual), drawn, draw.usual)


def near_the_example(step: float) -> Style:
    """For a model that takes only some inputs, such as matrices that are positive definite."""
    return lambda draw: _normal(draw) * step * scale_of(draw) + (0 if draw.usual is None else draw.usual)


def as_the_others(draw: Draw) -> Array:
    """The same round numbers for each input of a probe, so that comparisons between inputs tie."""
    return np.asarray(np.random.default_rng(draw.turn).integers(1, 8, draw.shape) / 4)


def around(level: float) -> Style:
    return lambda draw: level * (1 + 0.02 * _normal(draw))


def _symmetric(values: Array) -> Array:
    """Also positive definite."""
    product = values @ values.swapaxes(-1, -2)
    return np.asarray((product + product.swapaxes(-1, -2)) / 2 / values.shape[-1] + np.eye(values.shape[-1]))


def forms_of(example: Array | None) -> list[Callable[[Array], Array]]:
    """What gives other values a form that the example has, and that the model may insist on."""
    if example is None or not example.ndim or example.shape[-1] < 2:
        return []
    values, forms = example.astype(np.float64), list[Callable[[Array], Array]]()
    if values.ndim > 1 and np.array_equal(values, values.swapaxes(-1, -2)):
        forms.append(_symmetric)
    if values.min() >= 0 and np.allclose(values.sum(-1), 1, atol=1e-3):
        forms.append(lambda drawn: np.abs(drawn) / np.abs(drawn).sum(-1, keepdims=True))
    if np.allclose(np.linalg.norm(values, axis=-1), 1, atol=1e-3):
        forms.append(lambda drawn: drawn / np.linalg.norm(drawn, axis=-1, keepdims=True))
    return forms


def of_the_same_form(draw: Draw) -> Array:
    is_square = len(draw.shape) > 1 and draw.shape[-1] == draw.shape[-2]
    forms = [form for form in forms_of(draw.example) if form is not _symmetric or is_square]
    return forms[0](_normal(draw)) if forms else like_the_example(draw)


def _scaled(factor: float) -> Style:
    return lambda draw: like_the_example(draw) * factor


def _signed(factor: float) -> Style:
    return lambda draw: _normal(draw) * factor * scale_of(draw)


def _zeros(draw: Draw) -> Array:
    """Scattered ones, and a whole slice across each axis but the last, as padding is."""
    values = np.where(draw.where(0.2), 0, like_the_example(draw))
    for axis, size in enumerate(draw.shape[:-1]):
        if size > 1:
            values[(slice(None),) * axis + (draw.rng.integers(size),)] = 0
    return values


def _whole(steps: int, per_unit: int) -> Style:
    def style(draw: Draw) -> Array:
        is_signed = not (values := _finite(draw)).size or values.min() < 0
        return np.asarray(draw.rng.integers(-steps * is_signed, steps, draw.shape, endpoint=True) / per_unit)

    return style


def _rows(draw: Draw) -> tuple[int, ...]:
    return (*draw.shape[:-1], 1)[: len(draw.shape)]


def _rows_that_differ(draw: Draw) -> Array:
    return np.asarray(like_the_example(draw) * 10 ** draw.rng.uniform(-2, 1.5, _rows(draw)))


def _constant_rows(draw: Draw) -> Array:
    return np.broadcast_to(like_the_example(draw)[..., :1] if draw.shape else _normal(draw), draw.shape)


def _outliers(draw: Draw) -> Array:
    return np.where(draw.where(0.01), _signed(60)(draw), like_the_example(draw))


def on_thresholds(draw: Draw) -> Array:
    return np.where(draw.where(0.5), draw.rng.choice(draw.thresholds, draw.shape), like_the_example(draw))


def missing_values(draw: Draw) -> Array:
    return np.where(draw.where(0.15), draw.rng.choice([np.nan, np.nan, np.inf, -np.inf], draw.shape), _normal(draw))


def above_the_others(draw: Draw) -> Array:
    return np.asarray((draw.rng.random(draw.shape) + 2) * 3 * scale_of(draw))


def small_and_positive(draw: Draw) -> Array:
    return np.asarray((draw.rng.random(draw.shape) * 0.9 + 0.1) * scale_of(draw))


def wider(draw: Draw) -> Array:
    return like_the_example(draw, 3)


# The most telling first, since a large model affords only a few.
EXTREME: dict[str, Style] = {
    "large values": _scaled(10),
    "small values": lambda draw: _zeros(draw) * 3e-3,
    "zeros": _zeros,
    "both signs": _signed(1),
    "pixels 0..255": lambda draw: np.asarray(draw.rng.random(draw.shape, np.float32) * 255),
    "whole numbers": _whole(2, 1),
    "uniform 0..1": lambda draw: np.asarray(draw.rng.random(draw.shape, np.float32)),
    "very large values": _signed(100),
    "negative values": lambda draw: -np.abs(_signed(3)(draw)),
    "rows that differ": _rows_that_differ,
    "halves": _whole(12, 2),
    "constant rows": _constant_rows,
    "outliers": _outliers,
    "all zeros": lambda draw: np.zeros(draw.shape),
    "an offset": lambda draw: like_the_example(draw) + 20 * scale_of(draw),
    "smaller values": _signed(0.02),
}
BEYOND_HALF_PRECISION: dict[str, Style] = {
    "tiny values": _signed(1e-6),
    "huge values": _signed(1e4),
    "a large offset": lambda draw: like_the_example(draw) + 1000 * scale_of(draw),
}
