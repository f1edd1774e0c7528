"""Translators for the primitives of dense, convolutional and attention layers."""

import string
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxport import Builder, UnsupportedError, Value, translates
from onnxport.plugin import Dim, Size

# They tell XLA how to compute or place a result, and do not change it.
HINTS = ("accuracy", "out_dtype", "out_sharding", "sharding", "precision", "preferred_element_type", "weak_type")
ONE_TO_ONE = {
    "add": "Add", "sub": "Sub", "mul": "Mul", "div": "Div", "max": "Max", "min": "Min", "neg": "Neg",
    "exp": "Exp", "log": "Log", "sqrt": "Sqrt", "tanh": "Tanh", "logistic": "Sigmoid", "erf": "Erf", "abs": "Abs",
    "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual", "eq": "Equal",
    "stop_gradient": "Identity", "copy": "Identity",
}  # fmt: skip


def _plain(op_type: str) -> Callable[..., Value]:
    return lambda op, *inputs: op.emit(op_type, *inputs)[0]


def _reduction(op_type: str) -> Callable[..., Value]:
    return lambda op, x, *, axes: op.emit(op_type, x, list(axes), keepdims=0, noop_with_empty_axes=1)[0]


TABLE = [
    *(translates(name, ignores=HINTS)(_plain(op_type)) for name, op_type in ONE_TO_ONE.items()),
    *(
        translates(f"reduce_{kind}", ignores=HINTS)(_reduction(f"Reduce{kind.title()}"))
        for kind in ("sum", "max", "min")
    ),
    translates("rsqrt", ignores=HINTS)(lambda op, x: 1 / op.Sqrt(x)),
    translates("square")(lambda op, x: x * x),
    translates("integer_pow")(lambda op, x, *, y: op.Pow(x, y)),
    translates("select_n")(lambda op, which, if_false, if_true: op.Where(which, if_true, if_false)),
    translates("transpose")(lambda op, x, *, permutation: op.transpose(x, permutation)),
    translates("squeeze")(lambda op, x, *, dimensions: op.Squeeze(x, list(dimensions))),
    translates("concatenate")(lambda op, *parts, dimension: op.Concat(*parts, axis=dimension)),
]


def _size(dim: Any) -> Dim:
    """A named dimension, or -1 for a formula of them."""
    return int(dim) if isinstance(dim, int | np.integer) else Size.named(str(dim)) if str(dim).isidentifier() else -1


@translates("jit")
def call(op: Builder, *inputs: Value, jaxpr: ir.Graph, **_compiler_options: Any) -> list[Value]:
    return op.inline(jaxpr, list(map(op.tensor, inputs)))


@translates("custom_jvp_call")
def call_with_derivative(op: Builder, *inputs: Value, call_jaxpr: ir.Graph, **_derivative: Any) -> list[Value]:
    return call(op, *inputs, jaxpr=call_jaxpr)


@translates("convert_element_type", ignores=HINTS)
def convert(op: Builder, x: Value, *, new_dtype: Any) -> Value:
    return op.tensor(x, ir.DataType.from_numpy(np.dtype(new_dtype)))


@translates("dim_as_value")
def dimension(op: Builder, *, dim: Any) -> Value:
    if _size(dim) == -1:
        raise UnsupportedError(f"the size {dim} is a formula")
    return op.tensor(_size(dim), op.source.outputs[0].dtype)


@translates("reshape", ignores=HINTS)
def reshape(op: Builder, x: Value, *, new_sizes: Sequence[Any], dimensions: Sequence[int] | None) -> Value:
    return op.reshape(op.transpose(x, dimensions or range(x.rank)), list(map(_size, new_sizes)))


@translates("broadcast_in_dim", ignores=HINTS)
def broadcast(op: Builder, x: Value, *, shape: Sequence[Any], broadcast_dimensions: Sequence[int]) -> Value:
    x, added = op.tensor(x), [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]
    x = op.Unsqueeze(x, added) if added else x
    return op.Expand(x, [1 if own != 1 else _size(dim) for own, dim in zip(x.dims, shape, strict=True)])


@translates("dot_general", ignores=HINTS)
def dot(op: Builder, a: Value, b: Value, *, dimension_numbers: Any) -> Value:
    (summed_a, summed_b), (batch_a, batch_b) = dimension_numbers
    if b.rank == 2 and not batch_a and (summed_a, summed_b) == ((a.rank - 1,), (0,)):
        return op.MatMul(a, b)
    left, right = string.ascii_lowercase[: a.rank], list(string.ascii_lowercase[a.rank :][: b.rank])
    for axis_a, axis_b in zip((*summed_a, *batch_a), (*summed_b, *batch_b), strict=True):
        right[axis_b] = left[axis_a]
    result = [left[axis] for axis in batch_a] + [
        label for label in (*left, *right) if (label in left) != (label in right)
    ]
    return op.Einsum(a, b, equation=f"{left},{''.join(right)}->{''.join(result)}")


@translates("conv_general_dilated", ignores=HINTS)
def convolution(
    op: Builder,
    x: Value,
    weight: Value,
    *,
    window_strides: Sequence[int],
    padding: Sequence[Sequence[int]],
    lhs_dilation: Sequence[int],
    rhs_dilation: Sequence[int],
    dimension_numbers: Any,
    feature_group_count: int,
    batch_group_count: int,
) -> Value:
    if max(lhs_dilation) > 1 or batch_group_count > 1:
        raise UnsupportedError("transposed convolutions and batch groups are not translated")
    x_order, weight_order, result_order = dimension_numbers
    x, weight, pads = op.transpose(x, x_order), op.transpose(weight, weight_order), np.ravel(padding, "F").tolist()
    result = op.Conv(x, weight, strides=window_strides, pads=pads, dilations=rhs_dilation, group=feature_group_count)
    return op.transpose(result, np.argsort(result_order).tolist())


@translates("reduce_window_max")
def max_pool(
    op: Builder,
    x: Value,
    *,
    window_dimensions: Sequence[int],
    window_strides: Sequence[int],
    padding: Sequence[Sequence[int]],
    base_dilation: Sequence[int],
    window_dilation: Sequence[int],
) -> Value:
    still = [
        axis
        for axis in range(x.rank)
        if (window_dimensions[axis], window_strides[axis], *padding[axis]) == (1, 1, 0, 0)
    ]
    if len(still) < 2 or max(*base_dilation, *window_dilation) > 1:
        raise UnsupportedError("only undilated windows that leave a batch and a channel axis alone are translated")
    axes = [axis for axis in range(x.rank) if axis not in still[:2]]
    result = op.MaxPool(
        op.transpose(x, still[:2] + axes),
        kernel_shape=[window_dimensions[axis] for axis in axes],
        strides=[window_strides[axis] for axis in axes],
        pads=[padding[axis][side] for side in (0, 1) for axis in axes],
    )
    return op.transpose(result, np.argsort(still[:2] + axes).tolist())
