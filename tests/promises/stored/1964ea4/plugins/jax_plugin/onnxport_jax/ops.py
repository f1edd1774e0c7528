"""Translators for the primitives of dense, convolutional and attention layers."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxport import Builder, UnsupportedError, Value, functions, translates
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


TABLE = [
    *(translates(name, ignores=HINTS)(_plain(op_type)) for name, op_type in ONE_TO_ONE.items()),
    translates("reduce_sum", ignores=HINTS)(lambda op, x, *, axes: functions.reduce(op, "ReduceSum", x, axes)),
    translates("reduce_max", ignores=HINTS)(lambda op, x, *, axes: functions.reduce_max(op, x, axes)),
    translates("reduce_min", ignores=HINTS)(lambda op, x, *, axes: functions.reduce_min(op, x, axes)),
    translates("rsqrt", ignores=HINTS)(lambda op, x: 1 / op.Sqrt(x)),
    translates("square")(lambda op, x: x * x),
    translates("integer_pow")(lambda op, x, *, y: op.Pow(x, y)),
    translates("transpose")(lambda op, x, *, permutation: op.transpose(x, permutation)),
    translates("squeeze")(lambda op, x, *, dimensions: op.Squeeze(x, list(dimensions))),
    translates("concatenate")(lambda op, *parts, dimension: op.Concat(*parts, axis=dimension)),
]


def _size(dim: Any) -> Dim:
    """A formula counts as a dimension of its own, which the graph can measure on any tensor that has it."""
    return int(dim) if isinstance(dim, int | np.integer) else Size.named(str(dim))


@translates("select_n")
def select(op: Builder, which: Value, first: Value, *others: Value) -> Value:
    which, result = op.tensor(which), op.tensor(first)
    for number, case in enumerate(others, 1):
        result = op.Where(which if which.dtype == ir.DataType.BOOL else op.Equal(which, number), case, result)
    return result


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
    return op.tensor(_size(dim), op.source.outputs[0].dtype)


@translates("reshape", ignores=HINTS)
def reshape(op: Builder, x: Value, *, new_sizes: Sequence[Any], dimensions: Sequence[int] | None) -> Value:
    formulas = [dim for dim in new_sizes if not str(dim).isalnum() and not str(dim).isidentifier()]
    dims = [-1 if [dim] == formulas else _size(dim) for dim in new_sizes]
    return op.reshape(op.transpose(x, dimensions or range(x.rank)), dims)


@translates("broadcast_in_dim", ignores=HINTS)
def broadcast(op: Builder, x: Value, *, shape: Sequence[Any], broadcast_dimensions: Sequence[int]) -> Value:
    x, added = op.tensor(x), [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]
    x = op.Unsqueeze(x, added) if added else x
    return op.Expand(x, [1 if own != 1 else _size(dim) for own, dim in zip(x.dims, shape, strict=True)])


@translates("dot_general", ignores=HINTS)
def dot(op: Builder, a: Value, b: Value, *, dimension_numbers: Any) -> Value:
    (summed_a, summed_b), (batch_a, batch_b) = dimension_numbers
    a, b = (op.tensor(each, op.source.outputs[0].dtype) for each in (a, b))
    if b.rank == 2 and not batch_a and (summed_a, summed_b) == ((a.rank - 1,), (0,)):
        return op.MatMul(a, b)
    shared = dict(zip((*summed_b, *batch_b), (*summed_a, *batch_a), strict=True))
    left, right = range(a.rank), [shared.get(axis, a.rank + axis) for axis in range(b.rank)]
    own = [label for label in (*left, *right) if label not in shared.values()]
    return functions.contract(op, [(a, left), (b, right)], [*batch_a, *own])


def _pads(padding: Sequence[Sequence[Any]]) -> list[int]:
    pads = [_size(pair[side]) for side in (0, 1) for pair in padding]
    if not all(isinstance(amount, int) and amount >= 0 for amount in pads):
        raise UnsupportedError("padding that is negative, or depends on a dynamic size, is not translated")
    return pads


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
    x, weight, pads = op.transpose(x, x_order), op.transpose(weight, weight_order), _pads(padding)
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
        pads=_pads([padding[axis] for axis in axes]),
    )
    return op.transpose(result, np.argsort(still[:2] + axes).tolist())
