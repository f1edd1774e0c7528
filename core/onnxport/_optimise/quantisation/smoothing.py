"""Moves the size of an input's outlying channels into the weights, so that one range fits all the channels."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from onnxport._model.arrays import Array
from onnxport._optimise.quantisation.statistics import Moments

_STRENGTHS = (0.35, 0.5, 0.65, 0.8, 1.0)
# Dividing the input takes time, so it must leave at most this share of the noise.
_WORTH_IT = 0.7
# About what is left of the weights' rounding noise once later columns have made up for it.
_LEFT_BY_FEEDBACK = 0.3
_ROWS_TRIED = 512


def smoothing_factors(moments: Moments, matrices: Sequence[Array], levels: int) -> Array | None:
    """What to divide each channel of the input by, for the layers that read it. None if that gains little."""
    peaks = np.maximum(np.max(moments.highs, 0), -np.min(moments.lows, 0))
    excess = np.maximum(peaks / np.median(peaks[peaks > 0]), 1)
    weights = np.abs(np.concatenate([each[:: max(1, len(each) // _ROWS_TRIED)] for each in matrices]))

    def noise(factors: Array) -> float:
        steps = (weights * factors).max(1) / levels
        of_weights = float((steps**2).sum() * (moments.powers() / factors**2).sum()) / 12
        return _LEFT_BY_FEEDBACK * of_weights + input_noise(moments, weights, factors)

    best: Array = min((excess**strength for strength in _STRENGTHS), key=noise)
    return best.astype(np.float32) if noise(best) < _WORTH_IT * noise(np.ones_like(best)) else None


def input_noise(moments: Moments, weights: Array, factors: Array | float) -> float:
    """The squared error that an output row gets when each batch of the input is rounded to 256 levels."""
    spans = (np.array(moments.highs) / factors).max(1, initial=0) - (np.array(moments.lows) / factors).min(1, initial=0)
    return float(np.mean((spans / 255.0) ** 2) / 12 * ((weights * factors) ** 2).sum())
