"""Counts multiply-accumulates, which are nearly all the work of a neural network."""

from __future__ import annotations

import onnx_ir as ir

from onnxport._model.sizes import Dim, dims_of, product


def multiply_accumulates(node: ir.Node) -> Dim | None:
    """None where a shape that it depends on is unknown. The bodies of loops and branches are not counted."""
    if node.domain or node.op_type not in _COUNTED:
        return 0
    result = next(value for value in node.outputs if value.name)
    shapes = [value.shape for value in (result, *node.inputs[: _COUNTED[node.op_type]]) if value is not None]
    if any(shape is None for shape in shapes):
        return None
    output, *inputs = (dims_of(shape) for shape in shapes if shape is not None)
    match node.op_type:
        case "Conv" | "ConvInteger" | "DeformConv":
            return product(output) * product(inputs[1][1:])
        case "ConvTranspose":
            return product(inputs[0]) * product(inputs[1][1:])
        case "Gemm":
            return product(output) * inputs[1][1 if node.attributes.get_int("transB") else 0]
        case "MatMul" | "MatMulInteger":
            return product(output) * inputs[1][-min(len(inputs[1]), 2)]
        case "Attention":
            queries, keys = product(inputs[0]), inputs[1][-2]
            return (queries + product(output)) * keys
        case "Einsum":
            terms = str(node.attributes.get_string("equation")).replace(" ", "").split("->")[0].split(",")
            sizes: dict[object, Dim] = {}
            for term, dims in zip(terms, inputs, strict=False):
                before, _, after = term.partition("...")
                hidden = len(dims) - len(before) - len(after)
                sizes |= {
                    label: dim
                    for label, dim in zip([*before, *range(-hidden, 0), *after], dims, strict=True)
                    if dim != 1
                }
            return product(sizes.values()) if len(terms) > 1 else 0
        case _:
            return product(inputs[0][:2]) * (product(inputs[1]) + product(inputs[2]))


# How many leading inputs each op's count depends on.
_COUNTED = dict.fromkeys(["Conv", "ConvInteger", "DeformConv", "ConvTranspose", "Gemm", "MatMul", "MatMulInteger"], 2)
_COUNTED |= {"Attention": 2, "Einsum": 8, "LSTM": 3, "GRU": 3, "RNN": 3}
