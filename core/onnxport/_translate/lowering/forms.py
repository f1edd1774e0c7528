"""Ops whose inputs were attributes, or whose attributes meant something else, in older opsets."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx_ir import DataType

from onnxport._model.errors import UnsupportedError
from onnxport._model.sizes import Dim, ceil_divide, maximum, may_be_zero, never_negative, product
from onnxport._translate.building.rewrites import ALWAYS, expands, lowers
from onnxport._translate.building.value import Value
from onnxport._translate.lowering.arithmetic import space_to_depth
from onnxport._translate.lowering.resize import for_all_axes
from onnxport._translate.lowering.windows import pad_axis

if TYPE_CHECKING:
    from onnxport._translate.building.builder import Builder

_AXES_AS_INPUT = 18


def _constant(value: Value | None) -> Any:
    return None if value is None or value.array is None else value.array.tolist()


@lowers("ReduceSum", below=13)
@lowers(
    *["ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMean", "ReduceProd", "ReduceSumSquare"],
    below=18,
)
def _reduce(
    op: Builder, x: Value, axes: Value | None = None, *, op_type: str, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Value | None:
    chosen = [] if axes is None else _constant(axes)
    if chosen is None:
        return None
    if not chosen and noop_with_empty_axes:
        x, chosen, keepdims = op.Unsqueeze(x, [0]), [0], 0
    return op._emit_as_written(op_type, [x], {"keepdims": keepdims} | ({"axes": chosen} if chosen else {}))[0]


@lowers("ReduceMax", "ReduceMin", below=20)
def _extreme(op: Builder, x: Value, axes: Value | None = None, *, op_type: str, **attributes: int) -> Value | None:
    if x.dtype == DataType.BOOL:
        # An empty axis gives the dtype's extreme, which only a comparison reads rightly.
        return op.emit(op_type, op.cast(x, DataType.INT32), axes, outputs=1, **attributes)[0] > 0
    return _reduce(op, x, axes, op_type=op_type, **attributes) if op.opset < _AXES_AS_INPUT else None


@lowers("Squeeze", "Unsqueeze", below=13)
def _squeeze(op: Builder, x: Value, axes: Value | None = None, *, op_type: str) -> Value | None:
    chosen = _constant(axes)
    if chosen is None:
        return None
    return op._emit_as_written(op_type, [x], {"axes": np.ravel(chosen).tolist()})[0] if chosen != [] else x


@lowers("Split", below=18)
def _split(
    op: Builder, x: Value, split: Value | None = None, *, outputs: int, axis: int = 0, num_outputs: int = 0
) -> list[Value] | None:
    sizes: tuple[Dim, ...] | None = None if split is None else split.contents
    if split is None:
        chunk = ceil_divide(x.dims[axis], outputs)
        sizes = (*[chunk] * (outputs - 1), x.dims[axis] - chunk * (outputs - 1))
    if sizes is None:
        return None
    if len(set(sizes)) == 1:
        parts = op._emit_as_written("Split", [x], {"axis": axis}, outputs)
    elif op.opset >= 13:
        parts = op._emit_as_written("Split", [x, op.tensor(sizes)], {"axis": axis}, outputs)
    elif all(isinstance(size, int) for size in sizes):
        parts = op._emit_as_written("Split", [x], {"axis": axis, "split": sizes}, outputs)
    else:
        parts = [op.slice(x, axis, sum(sizes[:index]), sum(sizes[: index + 1])) for index in range(outputs)]
    axis = x.axis(axis)
    pairs = zip(parts, sizes, strict=True)
    return [op.declare(part, [*x.dims[:axis], size, *x.dims[axis + 1 :]]) for part, size in pairs]


@lowers("Softmax", "LogSoftmax", "Hardmax", below=13)
def _softmax(op: Builder, x: Value, *, op_type: str, axis: int = -1) -> Value:
    """The old ops work on all the axes from `axis` on, as if they were one."""
    axis = x.axis(axis)
    if all(dim == 1 for dim in x.dims[axis + 1 :]):
        return op._emit_as_written(op_type, [x], {"axis": axis})[0]
    return op.move_axis(_softmax(op, op.move_axis(x, axis, -1), op_type=op_type), -1, axis)


@lowers("Shape", below=15)
def _shape(op: Builder, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    whole = op._emit_as_written("Shape", [x], {})[0]
    part = op.slice(whole, 0, start, end)
    part.contents = None if whole.contents is None else whole.contents[start:end]
    return part


@lowers("Reshape", below=14)
def _reshape(op: Builder, x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    """Without `allowzero`, a 0 copies the input's size at that axis."""
    target = shape.contents
    if allowzero and target is not None and 0 in target and all(map(never_negative, target)):
        return op.full(target, 0, x.dtype)
    changed = (dim for axis, dim in enumerate(target or ()) if x.dims[axis : axis + 1] != (dim,))
    if allowzero and (target is None or any(map(may_be_zero, changed))):
        # An empty tensor is first given zeros on every axis, so that copying them does no harm.
        rank, count = shape.dims[0], op.Size(x) if x.shape is None else op.tensor(product(x.dims))
        if not isinstance(rank, int):
            return op._emit_as_written("Reshape", [x, shape], {"allowzero": 1})[0]
        if rank:
            flat = op.Reshape(x, [-1, *[1] * (rank - 1)])
            rest = op.cast(count > 0, DataType.INT64)
            x = op.Tile(flat, op.Concat([1], op.Expand(rest, [rank - 1]), axis=0)) if rank > 1 else flat
            result = op._emit_as_written("Reshape", [x, op.Identity(shape)], {})[0]
            return op.declare(result, [None] * rank)
    return op._emit_as_written("Reshape", [x, shape], {})[0]


@lowers("Pad", below=19)
def _pad(
    op: Builder, x: Value, pads: Value, fill: Value | None = None, axes: Value | None = None, *, mode: str = "constant"
) -> Value | None:
    chosen = list(range(x.rank)) if axes is None else _constant(axes)
    if chosen is not None:
        chosen = [x.axis(axis) for axis in chosen]
    if mode == "wrap":
        if chosen is None or pads.contents is None:
            op._need_opset(19, "Pad with wrap")
            return None
        for index, axis in enumerate(chosen):
            size, (before, after) = x.dims[axis], pads.contents[index :: len(chosen)]
            if before != 0 or after != 0:
                x = op.Gather(x, op.Mod(op.arange(size + before + after) - before, size), axis=axis)
        return x
    if axes is None or chosen is None or op.opset >= _AXES_AS_INPUT:
        return None
    places = chosen + [axis + x.rank for axis in chosen]
    return op._emit_as_written("Pad", [x, for_all_axes(op, pads, places, [0] * 2 * x.rank), fill], {"mode": mode})[0]


@lowers("ArgMax", "ArgMin", below=12)
def _last_extreme(
    op: Builder, x: Value, *, op_type: str, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Value | None:
    if not select_last_index:
        return None
    return op.Sub(x.dims[axis] - 1, op.emit(op_type, op.slice(x, axis, step=-1), axis=axis, keepdims=keepdims)[0])


@lowers("Dropout", below=12)
def _dropout(
    op: Builder, x: Value, ratio: Value | None = None, training: Value | None = None, *, seed: int = 0
) -> list[Value] | None:
    return [x, op.full(x.dims, True, DataType.BOOL)] if training is None or _constant(training) is False else None


@lowers("DFT", below=20)
def _dft(
    op: Builder, x: Value, length: Value | None = None, axis: Value | None = None, **attributes: int
) -> Value | None:
    if attributes.get("inverse") and attributes.get("onesided"):
        op._need_opset(20, "the inverse of a one-sided DFT")
    chosen = -2 if axis is None else _constant(axis)
    if chosen is None or op.opset < 17:
        return None
    return op._emit_as_written("DFT", [x, length], {"axis": x.axis(chosen), **attributes})[0]


@lowers("SpaceToDepth", below=28)
def _space_to_depth(op: Builder, x: Value, *, blocksize: int, mode: str = "DCR") -> Value | None:
    return None if mode == "DCR" else space_to_depth(op, x, blocksize=blocksize, mode=mode)


@lowers("CastLike", below=ALWAYS)
def _cast_like(op: Builder, x: Value, like: Value, **attributes: Any) -> Value:
    """The dtype is known, so every opset gets a plain Cast."""
    return op.Cast(x, to=like.dtype, **attributes) if attributes else op.cast(x, like.dtype)


@expands("CenterCropPad", below=18)
def _center_crop_pad(op: Builder, x: Value, shape: Value, *, axes: Sequence[int] = ()) -> Value | None:
    if shape.contents is None:
        return None
    for axis, size in zip(map(x.axis, axes or range(x.rank)), shape.contents, strict=True):
        lacking, start = maximum(size - x.dims[axis], 0), maximum(x.dims[axis] - size, 0) // 2
        padded = pad_axis(op, x, axis, lacking // 2, lacking - lacking // 2)
        x = op.declare(op.Slice(padded, [start], [start + size], [axis]), [*x.dims[:axis], size, *x.dims[axis + 1 :]])
    return x


@lowers("Cast", below=13)
def _bfloat16_cast(op: Builder, x: Value, *, to: int, **_: Any) -> None:
    if DataType.BFLOAT16 in (x.dtype, to):
        raise UnsupportedError(f"ONNX has bfloat16 only from opset 13, and the target is {op.opset}")


@lowers("Bernoulli", below=ALWAYS)
def _bernoulli(op: Builder, chance: Value, *, dtype: int = 0, seed: float | None = None) -> Value:
    """ONNX Runtime has no kernel for the op."""
    return op.cast(op.RandomUniformLike(chance, seed=seed) < chance, DataType(dtype or chance.dtype))
