"""The arrays that models take and give."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Inputs: TypeAlias = dict[str, Array]
Sizes: TypeAlias = dict[str, int]
"""The size of each dynamic dimension, by name."""


def is_float(dtype: np.dtype[np.generic]) -> bool:
    return dtype.kind == "f" or dtype.name.startswith(("bfloat", "float"))


def is_whole(array: Array) -> bool:
    return not is_float(array.dtype) or bool(np.array_equal(array, np.rint(array)))
