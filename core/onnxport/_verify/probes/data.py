"""The user's own inputs."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxport._io.arrays import UNNAMED, read_arrays
from onnxport._model.arrays import Array, Inputs, is_float
from onnxport._model.errors import InputError
from onnxport._model.inputs import Dynamic
from onnxport._model.options import as_list
from onnxport._model.sizes import Size, dims_of, evaluate, symbols


def _as_array(given: Any) -> Array:
    with contextlib.suppress(ValueError):  # Rows of unequal length.
        if (array := np.asarray(given)).dtype.kind not in "OSU":
            return array
    raise InputError(f"the data holds a {type(given).__name__} that is not an array of numbers")


def read_data(data: Any) -> list[Inputs]:
    """Sets of inputs from a file, a mapping from names, a tuple of arrays, one array, or a list of any of these."""
    sets = []
    for each in as_list(data):
        if isinstance(each, str | os.PathLike):
            sets.append(read_arrays(Path(each)))
        elif isinstance(each, Mapping):
            sets.append({str(name): _as_array(array) for name, array in each.items()})
        else:
            arrays = each if isinstance(each, tuple) else (each,)
            sets.append({UNNAMED.format(index): _as_array(array) for index, array in enumerate(arrays)})
    return sets


def is_unnamed(data: Mapping[str, Array]) -> bool:
    return list(data) == [UNNAMED.format(index) for index in range(len(data))]


def fit_data(data: Mapping[str, Array], inputs: Sequence[ir.Value]) -> Inputs:
    """`data` under the model's names and in its dtypes."""
    names = [str(value.name) for value in inputs]
    if is_unnamed(data) and len(data) == len(names):
        data = dict(zip(names, data.values(), strict=True))
    if missing := [name for name in names if name not in data]:
        raise InputError(f"the data has no array for the input '{missing[0]}'; it has: {', '.join(data)}")
    fitted = {}
    for name, value in zip(names, inputs, strict=True):
        assert value.dtype is not None
        with np.errstate(invalid="ignore"):
            fitted[name] = data[name].astype(value.dtype.numpy())
        if not is_float(fitted[name].dtype) and not np.array_equal(fitted[name], data[name]):
            raise InputError(f"the data for '{name}' has values that its dtype, {fitted[name].dtype}, cannot hold")
    floats = {name: array for name, array in fitted.items() if is_float(array.dtype) and array.size > 1}
    if floats and all(np.isnan(array).all() for array in floats.values()):
        raise InputError(f"the data for '{next(iter(floats))}' is all NaN, which tests nothing; check how it was made")
    return fitted


def notes_on_nans(inputs: Mapping[str, Array]) -> list[str]:
    return [
        f"the input '{name}' holds NaN, which ops such as relu and max pass on in one runtime and drop in another"
        for name, array in inputs.items()
        if is_float(array.dtype) and np.isnan(array).any()
    ]


def sizes_of(data: Mapping[str, Array], inputs: Sequence[ir.Value], dynamic: Mapping[str, Dynamic]) -> dict[str, int]:
    """The size that `data` gives each dynamic dimension. Raises if its shapes are not the model's."""
    shapes = {str(value.name): dims_of(value.shape or ir.Shape([])) for value in inputs}
    axes = [pair for name, dims in shapes.items() for pair in zip(dims, data[name].shape, strict=False)]
    sizes: dict[str, int] = {}
    # Plain dimensions go first, since the others are formulas of them.
    for dim, size in sorted(axes, key=lambda pair: str(pair[0]) not in symbols(pair[0])):
        if isinstance(dim, Size) and len(unknown := symbols(dim) - sizes.keys()) == 1:
            (name,) = unknown
            guesses = [size] if str(dim) == name else range(2 * size + 64)
            sizes[name] = next((guess for guess in guesses if evaluate(dim, sizes | {name: guess}) == size), size)
    for name in set().union(*(symbols(dim) for dims in shapes.values() for dim in dims)) - sizes.keys():
        sizes[name] = dynamic.get(name, Dynamic(name)).example or 1
    for name, dims in shapes.items():
        if data[name].shape != tuple(evaluate(dim, sizes) for dim in dims):
            wanted = ", ".join(map(str, dims))
            raise InputError(f"the data for '{name}' has the shape {data[name].shape}, but the input is [{wanted}]")
    return sizes
