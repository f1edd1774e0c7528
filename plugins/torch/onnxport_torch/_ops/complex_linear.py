"""Ops on complex tensors that the real translators can do part by part, since they are linear in each operand."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from onnx_ir import DataType

from onnxport import Builder, Value
from onnxport.plugin import Translator, translators_in
from onnxport_torch._ops import (
    contractions,
    conversions,
    convolution,
    creation,
    indexing,
    logic,
    padding,
    products,
    reductions,
    scans,
    scatter,
    slices,
    strided,
    views,
)
from onnxport_torch._ops.axes import along
from onnxport_torch._ops.complex_parts import Complex, gives_complex, on_parts
from onnxport_torch._ops.promotion import result_dtype

_REAL = translators_in(
    *(contractions, conversions, convolution, creation, indexing, logic, padding),
    *(products, reductions, scans, scatter, slices, strided, views),
)
# By the positions of the arguments that hold numbers; the others are sizes, axes and indices.
_LINEAR = {
    (0,): """alias alias_copy clone contiguous detach detach_copy lift_fresh lift_fresh_copy positive resolve_conj
        resolve_neg view.default view_copy.default _unsafe_view reshape _reshape_alias view_as reshape_as flatten ravel
        unflatten squeeze squeeze_copy unsqueeze unsqueeze_copy permute permute_copy transpose transpose_copy swapaxes
        swapdims mT t t_copy numpy_T movedim moveaxis expand expand_copy expand_as broadcast_to repeat tile flip roll
        slice slice_copy select select_copy narrow narrow_copy split split_with_sizes split_with_sizes_copy chunk
        tensor_split unbind unbind_copy cat concat concatenate stack index _unsafe_index index_select gather take
        take_along_dim masked_select repeat_interleave.self_int repeat_interleave.self_Tensor tril triu unfold diagonal
        diagonal_copy diag diag_embed trace sum mean cumsum scalar_tensor reflection_pad1d reflection_pad2d
        replication_pad1d replication_pad2d""",
    (): "zeros zeros_like new_zeros zero empty empty_like new_empty empty_strided new_empty_strided",
    (1,): "full full_like fill copy",
    (2,): "new_full",
    (0, 1): "slice_scatter select_scatter diagonal_scatter linspace",
    (0, 2): "index_put masked_fill masked_scatter constant_pad_nd",
    (0, 3): "pad index_copy index_fill scatter_add",
    (1, 2): "where.self where.ScalarSelf where.ScalarOther where.Scalar",
}
_REAL_VALUED = "ones ones_like new_ones eye"
_PRODUCTS = "matmul mm bmm mv dot tensordot"
_LAYERS = "linear conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution"


def _part(op: Builder, name: str, argument: Any, is_data: bool) -> Any:
    if isinstance(argument, list):
        return [_part(op, name, item, is_data) for item in argument]
    if isinstance(argument, Complex | complex):
        return getattr(argument, name)
    if name == "real" or not is_data or argument is None:
        return argument
    return op.full(argument.dims, 0, argument.dtype) if isinstance(argument, Value) else 0


def _part_by_part(
    data: Sequence[int], function: Callable[..., Any], op: Builder, *args: Any, **kwargs: Any
) -> list[Value] | list[Complex]:
    def run(name: str) -> list[Value]:
        results = function(op, *(_part(op, name, each, index in data) for index, each in enumerate(args)), **kwargs)
        return [results] if isinstance(results, Value) else list(results)

    return list(map(Complex, run("real"), run("imag"))) if gives_complex(op) else run("real")


def _real_valued(function: Callable[..., Any], op: Builder, *args: Any) -> Value | Complex:
    real: Value = function(op, *_part(op, "real", list(args), False))
    return Complex(real, op.full(real.dims, 0, real.dtype)) if gives_complex(op) else real


def _multiplied_out(function: Callable[..., Value], factors: Sequence[Value | Complex]) -> Complex:
    """`function(*factors)`, for a function that is linear in each factor. At least one is complex."""
    choices = [[(0, each)] if isinstance(each, Value) else [(0, each.real), (1, each.imag)] for each in factors]
    totals: dict[int, Value] = {}
    for choice in itertools.product(*choices):
        term = function(*(part for _, part in choice))
        negative, imaginary = divmod(sum(power for power, _ in choice) % 4, 2)
        if imaginary in totals:
            term = totals[imaginary] - term if negative else totals[imaginary] + term
        totals[imaginary] = term
    return Complex(totals[0], totals[1])


def _product(function: Callable[..., Value], op: Builder, first: Any, second: Any, *rest: Any) -> Complex:
    return _multiplied_out(lambda *parts: function(op, *parts, *rest), [first, second])


def _layer(
    function: Callable[..., Value], op: Builder, x: Any, weight: Any, bias: Complex | None, *rest: Any
) -> Complex:
    result = _product(function, op, x, weight, None, *rest)
    if bias is None:
        return result
    spatial_axes = max(len(weight.dims) - 2, 0)
    return result + bias.map(lambda part: along(op, part, 0, spatial_axes + 1))


def _einsum(function: Callable[..., Value], op: Builder, equation: str, tensors: Sequence[Any]) -> Complex:
    return _multiplied_out(lambda *parts: function(op, equation, parts), tensors)


def _convert(function: Callable[..., Value], op: Builder, x: Any, *_target: object) -> Any:
    if isinstance(x, Complex) and result_dtype(op) == DataType.BOOL:
        return function(op, x.real) | function(op, x.imag)
    return _part_by_part([0], function, op, x)


def _adapted(table: Mapping[Callable[..., Any], str]) -> Iterator[Translator]:
    """For each real translator of the ops named, one that calls `adapter(real_function, op, ...)`."""
    for adapter, names in table.items():
        wanted = set(names.split())
        for real in _REAL:
            own = (name.removeprefix("aten::") for name in real.ops)
            if ops := tuple(f"aten_complex::{name}" for name in own if {name, name.partition(".")[0]} & wanted):
                yield Translator(ops, on_parts(functools.partial(adapter, real.function)), real.ignores)


ADAPTED = list(
    _adapted(
        {
            **{functools.partial(_part_by_part, data): names for data, names in _LINEAR.items()},
            _real_valued: _REAL_VALUED,
            _product: _PRODUCTS,
            _layer: _LAYERS,
            _einsum: "einsum",
            _convert: "to _to_copy type_as",
        }
    )
)
