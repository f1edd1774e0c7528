"""Moves values by as little as rounding would."""

from __future__ import annotations

from collections.abc import Mapping

import ml_dtypes
import numpy as np

from onnxport._model.arrays import Array, Inputs, is_float


def epsilon(dtype: np.dtype[np.generic] | str) -> float:
    return float(ml_dtypes.finfo(np.dtype(dtype)).eps)


def nudge(inputs: Mapping[str, Array], seed: int, ulps: float = 1, *, round_too: bool = False) -> Inputs:
    """`inputs` moved by about `ulps`. Seeds 2n and 2n + 1 move them in opposite directions.

    Round numbers usually stay, since they were not rounded: they are indices, masks, or sit on a threshold on purpose.
    """
    rng, nudged = np.random.default_rng(seed // 2), dict(inputs)
    for name, array in inputs.items():
        if is_float(array.dtype):
            limits, values = ml_dtypes.finfo(array.dtype), array.astype(np.float64)
            with np.errstate(all="ignore"):
                leading = np.frexp(values)[0] * 2 ** (limits.nmant // 2)
                is_round = (leading == np.rint(leading)) | (values == np.rint(values))
                step = (rng.integers(0, 2, array.shape) * 2 - 1) * ((-1) ** seed * ulps * float(limits.eps))
                nudged[name] = np.where(is_round & (not round_too), values, values * (1 + step)).astype(array.dtype)
    return nudged
