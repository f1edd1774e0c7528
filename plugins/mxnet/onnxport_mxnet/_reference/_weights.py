"""Weights on their way to the worker, in pieces, so that the caller never holds a copy of them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from onnxport.plugin import Array

_PIECE = 2**17  # Elements; few enough to stay in the processor's cache while they are nudged.


@dataclass(frozen=True, eq=False)
class Weights:
    stored: Mapping[str, Any]
    """Arrays, or tensors that become arrays when they are needed."""
    nudge_seed: int | None = None
    """If set, each float is moved to a neighbouring one."""

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self.stored.values())

    def is_same(self, other: Weights) -> bool:
        return self.stored is other.stored and self.nudge_seed == other.nudge_seed

    def __iter__(self) -> Iterator[tuple[str, Array, Iterator[Array]]]:
        """Yield each weight's name, its array as stored, and the pieces to send."""
        random = None if self.nudge_seed is None else np.random.default_rng(self.nudge_seed)
        for name, stored in self.stored.items():
            array = np.asarray(stored)
            yield name, array, (piece if random is None else nudge(piece, random) for piece in pieces_of(array))


NO_WEIGHTS = Weights({})


def pieces_of(array: Array) -> Iterator[Array]:
    """Yield the elements in C order and in this machine's byte order."""
    flat, dtype = array.reshape(-1), array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
    return (np.ascontiguousarray(flat[start : start + _PIECE], dtype) for start in range(0, flat.size, _PIECE))


def nudge(array: Array, random: np.random.Generator) -> Array:
    """Move each float to a neighbouring one. Zeros and tables of whole numbers stay: they were never rounded."""
    if array.dtype.kind in "biu" or all(np.array_equal(part, np.rint(part)) for part in (array.flat[:64], array)):
        return array
    bits = array.view(np.dtype(f"i{array.itemsize}").newbyteorder(array.dtype.byteorder))
    coins = np.unpackbits(np.frombuffer(random.bytes(array.size // 8 + 1), np.uint8), count=array.size)
    steps = coins.view(np.int8).reshape(array.shape) * np.int8(2) - np.int8(1)
    largest = ml_dtypes.finfo(array.dtype.newbyteorder("=")).max
    with np.errstate(invalid="ignore"):
        steps *= (array != 0) & (array < largest) & (array > -largest)
    return np.asarray(bits + steps, bits.dtype).view(array.dtype)
