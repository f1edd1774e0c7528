"""What the import's translators make MXNet's nodes with.

A value keeps its ONNX shape here. MXNet's symbols have no scalars, so one of rank 0 has the shape (1,) there.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from onnxport import Builder, UnsupportedError, Value
from onnxport.plugin import Array, Translator
from onnxport_mxnet._symbols.dtypes import DTYPES_BY_CODE

DOMAIN = "mxnet"
Shape = tuple[int, ...]
Translate = Callable[..., Any]

_CODES_OF_MXNET_1 = 8
DTYPES = [dtype for code, dtype in DTYPES_BY_CODE.items() if code < _CODES_OF_MXNET_1]
MOST_ELEMENTS = 2**31 - 1
# MXNet's broadcasting and reducing kernels stop at this many axes.
MOST_AXES = 5
_MOST_AXES_IN_ONEDNN = 6

# The dtypes that MXNet's CPU kernels mostly lack, with those that stand in for them.
_FOR_MOVING = {DataType.BOOL: DataType.INT32}
_FOR_COMPUTING = dict.fromkeys((DataType.BOOL, DataType.INT8, DataType.UINT8), DataType.INT32)
_FOR_COMPUTING[DataType.FLOAT16] = DataType.FLOAT
# Keys of a value's `meta`, for an earlier value that holds the same elements.
_AS_NUMBERS, _BEFORE_RESHAPE = "as_numbers", "before_reshape"


def held_shape(dims: Sequence[int]) -> Shape:
    return tuple(dims) or (1,)


def _lacking(dtype: DataType) -> str:
    return f"MXNet 1.9 has no {dtype.numpy().name}"


def why_not_held(value: ir.Value) -> str | None:
    assert value.shape is not None and value.dtype is not None
    if value.dtype not in DTYPES:
        return _lacking(value.dtype)
    if 0 in value.shape:
        return "MXNet's symbols have no empty tensors"
    if math.prod(value.shape.numpy()) > MOST_ELEMENTS:
        return f"MXNet's tensors have at most {MOST_ELEMENTS:,} elements"
    return None


def shape_of(x: Value) -> Shape:
    return tuple(map(int, x.dims))


def result_shape(op: Builder) -> Shape:
    """The shape that ONNX gives the first output of the op being translated."""
    shape = op.source.outputs[0].shape
    if shape is None:
        raise UnsupportedError("the shape of its result is only known at run time")
    return shape.numpy()


def constant(x: Value) -> Array:
    """The elements of an input that decides a shape, which the driver has made a constant."""
    assert x.array is not None
    return x.array


def integers(x: Value | None) -> list[int]:
    return [] if x is None else [int(item) for item in constant(x).ravel()]


def is_float(x: Value) -> bool:
    return x.dtype.is_floating_point()


def as_number(x: Value | None) -> float | None:
    """A float32 constant of one element, if MXNet's parser of attributes can read it back."""
    if x is None or x.dtype != DataType.FLOAT or math.prod(shape_of(x)) != 1 or x.array is None:
        return None
    number = float(x.array.item())
    return number if number == 0 or 1e-30 < abs(number) < 1e30 else None


def only_if(condition: object) -> None:
    """Leaves a form that MXNet's own layer lacks to the core, which builds it from simpler ops."""
    if not condition:
        raise UnsupportedError("neither MXNet's layer nor simpler ops can take this form or dtype of it")


def _text(attribute: object) -> str:
    if isinstance(attribute, DataType):
        return attribute.numpy().name
    if isinstance(attribute, float):
        return str(np.float32(attribute))
    return str(tuple(map(int, attribute))) if isinstance(attribute, list | tuple) else str(attribute)


def layers(
    op: Builder, op_type: str, inputs: Sequence[Value], results: Sequence[tuple[DataType, Shape]], /, **attributes: Any
) -> list[Value]:
    texts = {name: _text(value) for name, value in attributes.items() if value is not None}
    outputs = op.custom(DOMAIN, op_type, inputs, results, **texts)
    for value in (*inputs, *outputs):
        if reason := why_not_held(value):
            raise UnsupportedError(reason)
    return outputs


def layer(
    op: Builder, op_type: str, inputs: Sequence[Value], dims: Sequence[int] | None = None, /, **attributes: Any
) -> Value:
    """One of MXNet's ops. Its result is like the first input, unless it has `dims` or the attribute `dtype`."""
    dtype, dims = attributes.get("dtype") or inputs[0].dtype, shape_of(inputs[0]) if dims is None else tuple(dims)
    if op_type in ("Reshape", "Concat") and dtype == DataType.FLOAT and len(dims) > _MOST_AXES_IN_ONEDNN:
        # MXNet hands these to oneDNN, which then fails, unless they are in a dtype that it lacks.
        wide = [converted(op, x, DataType.DOUBLE) for x in inputs]
        return converted(op, layer(op, op_type, wide, dims, **attributes), dtype)
    return layers(op, op_type, inputs, [(dtype, dims)], **attributes)[0]


def reshaped(op: Builder, x: Value, dims: Sequence[int]) -> Value:
    if shape_of(x) == tuple(dims):
        return x
    if x.array is not None:
        return op.tensor(x.array.reshape(dims))
    if _BEFORE_RESHAPE in x.meta:
        return reshaped(op, x.meta[_BEFORE_RESHAPE], dims)
    result = layer(op, "Reshape", [x], dims, shape=held_shape(dims))
    result.meta[_BEFORE_RESHAPE] = x
    return result


def broadcast(op: Builder, x: Value, dims: Sequence[int]) -> Value:
    """`x` repeated to exactly `dims` when the model runs, so that no large constant is stored."""
    own = (1,) * (len(dims) - x.rank) + shape_of(x)
    if own == tuple(dims) or len(dims) <= MOST_AXES:
        x = reshaped(op, x, own)
        return x if own == tuple(dims) else layer(op, "broadcast_to", [x], dims, shape=tuple(dims))
    for axis in (axis for axis, size in enumerate(dims) if own[axis] != size):
        before, after = math.prod(dims[:axis]), math.prod(own[axis + 1 :])
        x = broadcast(op, reshaped(op, x, (before, 1, after)), (before, dims[axis], after))
    return reshaped(op, x, dims)


def filled(op: Builder, dims: Sequence[int], fill: float | Value, dtype: DataType) -> Value:
    return broadcast(op, reshaped(op, op.tensor(fill, dtype), ()), dims)


def along(op: Builder, vector: Value | Array, axis: int, rank: int) -> Value:
    """A vector that broadcasts along `axis` of a tensor of this rank."""
    return op.reshape(op.tensor(vector), [-1, *[1] * (rank - axis - 1)])


def converted(op: Builder, x: Value, dtype: DataType) -> Value:
    """`x` in `dtype`. Booleans are computed as 0 and 1, so a cast there and back is left out."""
    x = x.meta.get(_AS_NUMBERS, x) if x.dtype != dtype else x
    return x if x.dtype == dtype else layer(op, "Cast", [x], dtype=dtype)


def _in_dtypes(stand_ins: Mapping[DataType, DataType], function: Translate) -> Translate:
    @functools.wraps(function)
    def translate(op: Builder, *inputs: Value | None, **attributes: Any) -> list[Value]:
        wanted = [value.dtype for value in op.source.outputs]
        for dtype in (*(value.dtype for value in inputs if value is not None), *wanted):
            if dtype is not None and dtype not in DTYPES:
                raise UnsupportedError(_lacking(dtype))
        for output in op.source.outputs:
            if output.shape is not None and 0 not in output.shape and (reason := why_not_held(output)):
                raise UnsupportedError(reason)
        returned = function(op, *(x and op.cast(x, stand_ins.get(x.dtype, x.dtype)) for x in inputs), **attributes)
        results = []
        for result, dtype in zip([returned] if isinstance(returned, Value) else returned, wanted, strict=False):
            results.append(op.cast(result, dtype or result.dtype))
            if dtype == DataType.BOOL != result.dtype and results[-1].const_value is None:
                results[-1].meta[_AS_NUMBERS] = result
        return results

    return translate


TRANSLATORS: list[Translator] = []


def _marking(stand_ins: Mapping[DataType, DataType]) -> Callable[..., Callable[[Translate], Translate]]:
    def mark(*ops: str, ignores: Sequence[str] = ()) -> Callable[[Translate], Translate]:
        def register(function: Translate) -> Translate:
            translate = _in_dtypes(stand_ins, function)
            TRANSLATORS.append(Translator(tuple(f"onnx::{name}" for name in ops), translate, ignores))
            return function

        return register

    return mark


# Each marks the translator of some ONNX ops. The first two widen the inputs that such ops cannot take in MXNet, and
# give the results ONNX's dtypes; a boolean result must hold only 0 and 1.
computes, moves, takes_as_given = _marking(_FOR_COMPUTING), _marking(_FOR_MOVING), _marking({})
