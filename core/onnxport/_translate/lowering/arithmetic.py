"""Products, sums and rearrangements for the dtypes that a runtime lacks, or rounds through float64."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from onnx_ir import DataType

from onnxport._translate.building.rewrites import expands
from onnxport._translate.building.value import Value
from onnxport._translate.lowering.windows import pad_axis

if TYPE_CHECKING:
    from onnxport._translate.building.builder import Builder


@expands("Gemm")
def _gemm(
    op: Builder, a: Value, b: Value, bias: Value | None = None, *, alpha: float = 1.0, beta: float = 1.0, **flags: int
) -> Value:
    if flags.get("transA"):
        a = op.Transpose(a)
    # Applied to the product, a factor would be fused into it again as a float32 attribute.
    scaled = a if alpha == 1 else a * op.full(a.dims[1:], alpha, a.dtype)
    result = op.MatMul(scaled, op.Transpose(b) if flags.get("transB") else b)
    return result if bias is None or beta == 0 else result + (bias if beta == 1 else bias * beta)


@expands("Pow")
def integer_power(op: Builder, base: Value, exponent: Value) -> Value | None:
    """The square root of any int64 is exact in float64."""
    if base.dtype != DataType.INT64 or not exponent.dtype.is_integer():
        return None
    exponent = op.cast(exponent, DataType.INT64)
    half = exponent / 2
    rough_base = op.cast(base, DataType.DOUBLE)
    root = op.cast(op.Pow(rough_base, op.cast(half, DataType.DOUBLE)), DataType.INT64)
    odd = exponent - half * 2
    inverse = op.Where(op.Equal(op.Abs(base), 1), base, 0)
    return root * root * op.Where(odd > 0, base, op.Where(odd < 0, inverse, 1))


def _sum_along(op: Builder, x: Value, axis: int) -> Value:
    if x.dims[axis] == 0 or not isinstance(x.dims[axis], int):
        x = pad_axis(op, x, axis, 1, 0)
    return op.Gather(op.CumSum(x, axis), -1, axis=axis)


def _product_along(op: Builder, x: Value, axis: int) -> Value:
    from onnxport._translate.building.builder import Step

    def multiply(index: Value, state: list[Value]) -> Step:
        return Step([state[0] * op.Gather(x, index, axis=axis)])

    return op.loop(multiply, [op.full([*x.dims[:axis], *x.dims[axis + 1 :]], 1, x.dtype)], count=x.dims[axis])[0]


@expands("ReduceSum", "ReduceProd")
def _integer_reduction(
    op: Builder,
    x: Value,
    axes_input: Value | None = None,
    *,
    op_type: str,
    axes: Sequence[int] = (),
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Value | None:
    if x.dtype != DataType.INT64 or (axes_input is not None and axes_input.array is None):
        return None
    if axes_input is not None and axes_input.array is not None:
        axes = axes_input.array.tolist()
    chosen = sorted({x.axis(axis) for axis in axes} if axes or noop_with_empty_axes else range(x.rank))
    for axis in reversed(chosen):
        x = (_sum_along if op_type == "ReduceSum" else _product_along)(op, x, axis)
    return op.Unsqueeze(x, chosen) if keepdims and chosen else x


@expands("NonZero")
def _non_zero(op: Builder, x: Value) -> Value:
    return op.NonZero(op.cast(x, DataType.BOOL))


@expands("OneHot")
def _one_hot(op: Builder, indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    hot = op.OneHot(op.cast(indices, DataType.INT64), op.cast(depth, DataType.INT64), [0, 1], axis=axis)
    return op.Gather(values, hot)


@expands("DepthToSpace")
def _depth_to_space(op: Builder, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    batch, depth, height, width = x.dims
    channels = depth // blocksize**2
    if mode == "DCR":
        x = op.transpose(op.reshape(x, [batch, blocksize, blocksize, channels, height, width]), [0, 3, 4, 1, 5, 2])
    else:
        x = op.transpose(op.reshape(x, [batch, channels, blocksize, blocksize, height, width]), [0, 1, 4, 2, 5, 3])
    return op.reshape(x, [batch, channels, height * blocksize, width * blocksize])


@expands("SpaceToDepth")
def space_to_depth(op: Builder, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    batch, channels, rows, columns = *x.dims[:2], x.dims[2] // blocksize, x.dims[3] // blocksize
    x = op.reshape(x, [batch, channels, rows, blocksize, columns, blocksize])
    x = op.transpose(x, [0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4])
    return op.reshape(x, [batch, channels * blocksize**2, rows, columns])


@expands("ArgMax", "ArgMin")
def _position_of_extreme(op: Builder, x: Value, *, op_type: str, axis: int = 0, **attributes: int) -> Value | None:
    """float64 cannot tell large integers apart."""
    if x.dtype != DataType.INT64:
        return None
    extreme = op.emit("TopK", x, [1], axis=axis, largest=int(op_type == "ArgMax"))[0]
    return op.ArgMax(op.cast(op.Equal(x, extreme), DataType.INT32), axis=axis, **attributes)
