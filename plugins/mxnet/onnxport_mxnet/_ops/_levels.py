"""MXNet's quantized tensors: integer levels that travel with the least and the greatest real number they stand for.

The arithmetic is that of MXNet's CPU kernels, where zero is level 0 and the larger end of the range sets the scale.
Ranges are mostly fixed by calibration. They are then arrays here, and scales become constants of the ONNX file.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from onnx_ir import DataType

from onnxport import Builder, InputError, Value
from onnxport.plugin import Array

Numbers: TypeAlias = Value | Array
"""Float32 numbers along one axis, as an array if they are known before the model runs."""
Range: TypeAlias = tuple[Numbers, Numbers]

INT32_LEVELS = 2.0**31
LEVELS = {DataType.INT8: 127.5, DataType.UINT8: 255.5, DataType.INT32: INT32_LEVELS}
WHOLE_LEVELS = {DataType.INT8: 127, DataType.UINT8: 255}
ONE = np.ones(1, np.float32)
_LARGEST_INT32_IN_FLOAT = 2.0**31 - 128
_IN_NUMPY: dict[str, Callable[..., Array]] = {"Abs": np.abs, "Max": np.maximum, "Min": np.minimum, "Round": np.rint}


def known(x: Value) -> Numbers:
    return x if x.array is None else x.array


def compute(op: Builder, op_type: str, *operands: Numbers) -> Numbers:
    """Applies Abs, Max, Min or Round now if it can, and else in the graph."""
    if any(isinstance(operand, Value) for operand in operands):
        return op.emit(op_type, *operands)[0]
    return _IN_NUMPY[op_type](*operands)


def calibrated(low: float | None, high: float | None) -> Range | None:
    return None if low is None or high is None else (ONE * np.float32(low), ONE * np.float32(high))


def reach(op: Builder, bounds: Range) -> Numbers:
    """The largest magnitude in a range."""
    return compute(op, "Max", *(compute(op, "Abs", bound) for bound in bounds))


def levels_per_unit(op: Builder, levels: float, magnitude: Numbers) -> Numbers:
    """The scale that puts `magnitude` at `levels`. An empty range gets MXNet's stand-in for infinity."""
    if isinstance(magnitude, Value):
        return op.Where(magnitude > 0, levels / magnitude, INT32_LEVELS)
    return np.divide(np.float32(levels), magnitude, out=np.full_like(magnitude, INT32_LEVELS), where=magnitude > 0)


def _linear(op: Builder, op_type: str, x: Value, step: Numbers, dtype: DataType, zero: int = 0) -> Value:
    steps = op.tensor(step, DataType.FLOAT)
    if steps.dims != (1,):
        return op.emit(op_type, x, steps, op.tensor(np.full(steps.dims, zero), dtype), axis=0)[0]
    scalar = op.reshape(step, []) if isinstance(step, Value) else step.reshape(())
    return op.emit(op_type, x, op.tensor(scalar, DataType.FLOAT), op.tensor(zero, dtype))[0]


def to_levels(op: Builder, x: Value, dtype: DataType, step: Numbers = ONE) -> Value:
    """`x / step`, rounded to the nearest level that `dtype` has."""
    if dtype != DataType.INT32:
        return _linear(op, "QuantizeLinear", x, step, dtype)
    x = x if step is ONE else x / step
    return op.cast(op.Clip(op.Round(x), -INT32_LEVELS, _LARGEST_INT32_IN_FLOAT), dtype)


def from_levels(op: Builder, levels: Value, step: Numbers = ONE) -> Value:
    """`levels * step`, with one step or one for each row."""
    return _linear(op, "DequantizeLinear", levels, step, levels.dtype)


def from_weight_levels(op: Builder, levels: Numbers, step: Numbers) -> Value:
    """Like `from_levels` for int8 weights.

    They are stored unsigned: on x86 processors without VNNI, ONNX Runtime's sums overflow with signed ones.
    """
    if isinstance(levels, Value):
        unsigned = op.cast(op.cast(levels, DataType.INT32) + 128, DataType.UINT8)
    else:
        unsigned = op.tensor((levels.astype(np.int16) + 128).astype(np.uint8))
    return _linear(op, "DequantizeLinear", unsigned, step, DataType.UINT8, 128)


def outputs(op: Builder, levels: Value, bounds: Range) -> list[Value]:
    return [levels, *(op.tensor(bound, DataType.FLOAT) for bound in bounds)]


def product_range(op: Builder, first: Range, second: Range, second_dtype: DataType) -> Range:
    """What int32 spans when it holds products of int8 levels and others."""
    high = reach(op, first) / 127 * (reach(op, second) / WHOLE_LEVELS[second_dtype]) * np.float32(INT32_LEVELS)
    return -high, high


@dataclass(frozen=True)
class Quantized:
    op: Builder
    levels: Value
    bounds: Range

    @staticmethod
    def of(op: Builder, levels: Value, low: Value, high: Value) -> Quantized:
        if levels.dtype not in LEVELS:
            raise InputError(f"a quantized input must be int8, uint8 or int32, but '{levels.name}' is {levels.dtype}")
        return Quantized(op, levels, range_of(op, low, high))

    @property
    def scale(self) -> Numbers:
        return levels_per_unit(self.op, LEVELS[self.levels.dtype], reach(self.op, self.bounds))

    def real(self) -> Value:
        return from_levels(self.op, self.levels, reach(self.op, self.bounds) / LEVELS[self.levels.dtype])

    def rescaled(self, factor: Numbers, dtype: DataType) -> Value:
        """The levels times `factor`. Real numbers in between would break ties, which are common here, differently."""
        return to_levels(self.op, from_levels(self.op, self.levels, factor), dtype)


def range_of(op: Builder, low: Value, high: Value) -> Range:
    low_number, high_number = (known(op.cast(op.reshape(bound, [1]), DataType.FLOAT)) for bound in (low, high))
    return low_number, high_number


def with_ranges(op: Builder, inputs: Sequence[Value], count: int) -> list[Quantized]:
    """Pairs up inputs that list `count` tensors first, and then the two ends of each one's range."""
    if len(inputs) != 3 * count:
        raise InputError(f"it needs {3 * count} inputs, but has {len(inputs)}")
    return [Quantized.of(op, inputs[index], *inputs[count + 2 * index :][:2]) for index in range(count)]


def quantized_outputs(op: Builder, x: Value, dtype: DataType, bounds: Range) -> list[Value]:
    """The real numbers `x` as levels of a calibrated range, and that range."""
    step = 1 / levels_per_unit(op, LEVELS[dtype], reach(op, bounds))
    return outputs(op, to_levels(op, x, dtype, step), bounds)


def note_rounding(op: Builder) -> None:
    op.note(
        "MXNet's int8 layers round differently from one processor to another, and overflow on x86 without VNNI. "
        "The export adds up exactly, so MXNet's results on such a processor may be a few quantization steps away."
    )
