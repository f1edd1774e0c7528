"""Copies and changes of dtype."""

from __future__ import annotations

from onnx_ir import DataType

from onnxport import Builder, UnsupportedError, Value, translates
from onnxport_torch._ops.axes import expand_to
from onnxport_torch._ops.promotion import Scalar, result_dtype, to_result


@translates("aten::alias", "aten::alias_copy", "aten::clone", "aten::contiguous", "aten::detach", "aten::detach_copy")
@translates("aten::lift_fresh", "aten::lift_fresh_copy", "aten::lift", "aten::positive", "aten::_lazy_clone")
@translates("aten::resolve_conj", "aten::resolve_neg", "aten::conj", "aten::_conj", "aten::real")
@translates("aten::conj_physical", "aten::_conj_physical")
def unchanged(op: Builder, x: Value) -> Value:
    return x


@translates("aten::to", "aten::_to_copy", "aten::type_as", "prims::convert_element_type", ignores=["dtype", "copy"])
def convert(op: Builder, x: Scalar, *_target: object) -> Value:
    if isinstance(x, Value) and x.dtype.is_floating_point() and result_dtype(op) == DataType.UINT8:
        x = op.cast(x, DataType.INT64)  # Negative numbers wrap around in torch; ONNX leaves them undefined.
    return to_result(op, x)


@translates("aten::copy.default")
def copy(op: Builder, x: Value, source: Scalar, non_blocking: bool = False) -> Value:
    return expand_to(op, convert(op, source), x.dims)


@translates("aten::view.dtype", "aten::view_copy.dtype")
def reinterpret(op: Builder, x: Value, dtype: DataType) -> Value:
    if x.dtype == dtype:
        return x
    if x.dtype.bitwidth != dtype.bitwidth:
        raise UnsupportedError(f"ONNX cannot read the bytes of {x.dtype} as {dtype}, which has another width")
    if dtype.is_floating_point() or x.dtype.is_floating_point():
        return op.BitCast(x, to=dtype)
    return op.cast(x, dtype)
