"""Reads a binary file from front to back, and says where it is cut short or damaged."""

from __future__ import annotations

import contextlib
import math
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxport import InputError
from onnxport.plugin import Array
from onnxport_mxnet._symbols.limits import MAX_RANK


@dataclass
class Stream:
    content: memoryview
    origin: str
    position: int = 0
    part: str = "the header"
    byte_order: str = "<"

    def damaged(self, problem: str) -> InputError:
        return InputError(f"{self.origin} is damaged in {self.part}: {problem}")

    def take(self, size: int) -> memoryview:
        left = len(self.content) - self.position
        if size > left:
            raise InputError(
                f"{self.origin} is truncated or damaged: {self.part} needs {size:,} bytes "
                f"and only {left:,} are left; copy or download it again"
            )
        self.position += size
        return self.content[self.position - size : self.position]

    def unpack(self, layout: str) -> tuple[int, ...]:
        ordered = self.byte_order + layout
        return struct.unpack(ordered, self.take(struct.calcsize(ordered)))

    def dimensions(self, rank: int, layout: str) -> tuple[int, ...]:
        if not 0 <= rank <= MAX_RANK:
            raise self.damaged(f"it claims {rank:,} dimensions")
        return self.unpack(f"{rank}{layout}")

    def values(self, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
        if min(shape, default=0) >= 0:
            data = self.take(math.prod(shape) * dtype.itemsize)
            with contextlib.suppress(ValueError):  # An empty array whose other sizes overflow.
                return np.frombuffer(data, dtype).reshape(shape)
        raise self.damaged(f"it claims the shape {shape}")
