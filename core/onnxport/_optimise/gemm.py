"""Turns the product of two matrices, plus a bias, into one Gemm."""

from __future__ import annotations

import onnx_ir as ir
from onnx_ir import DataType

from onnxport._optimise.editing import (
    apply_rules,
    known_dims,
    only_user,
    operand,
    optional,
    record_merge,
    source_of,
    substitute,
)

_FLOATS = (DataType.FLOAT16, DataType.FLOAT, DataType.DOUBLE)


def fuse_gemm(model: ir.Model) -> None:
    apply_rules(model, {"Add": [_fuse]})


def _fuse(model: ir.Model, add: ir.Node) -> None:
    for index in (0, 1):
        product, bias = source_of(add.inputs[index], "MatMul", "Gemm"), operand(add, 1 - index)
        if product is None or product.graph is not add.graph or optional(product, 2) or bias.dtype not in _FLOATS:
            continue
        factors, wanted, given = product.inputs[:2], known_dims(product.outputs[0]), known_dims(bias)
        if any(value is None or value.shape is None or len(value.shape) != 2 for value in factors):
            continue
        if wanted is None or given is None or len(given) > 2 or only_user(product.outputs[0]) is not add:
            continue
        if all(size in (1, full) for size, full in zip(reversed(given), reversed(wanted), strict=False)):
            kept = {name: attribute for name, attribute in product.attributes.items() if name != "beta"}
            gemm = substitute(add, "Gemm", [*factors, bias], kept)
            gemm.name = product.name
            gemm.metadata_props.update(product.metadata_props)
            record_merge(gemm, add)
            return
