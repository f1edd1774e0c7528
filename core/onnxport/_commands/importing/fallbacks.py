"""Builds an op from simpler ones where a framework has no translator for it, or for this form of it."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import onnx
import onnx_ir as ir

from onnxport._commands.importing.builder import ImportBuilder
from onnxport._commands.importing.calls import Call, defaults_of, run_function
from onnxport._model.errors import UnsupportedError
from onnxport._model.translator import Translator
from onnxport._translate.building.rewrites import EXPANSIONS, LOWERINGS, Lowering

# Those of the export's rewrites that end in other ops, and not in an older form of the same one.
_LOWERED = "BitwiseNot Einsum GatherND GRU LSTM Mod RNN Trilu"
_EXPANDED = """
    AffineGrid AveragePool Celu CenterCropPad Col2Im Conv ConvTranspose DeformConv DepthToSpace DequantizeLinear Elu
    Gelu Gemm GlobalAveragePool GlobalLpPool GlobalMaxPool GridSample GroupNormalization GRU HardSigmoid HardSwish
    InstanceNormalization LayerNormalization LeakyRelu LpPool LRN LSTM MaxUnpool Mean Mish Pow PRelu QuantizeLinear Relu
    RMSNormalization RNN Selu Softplus Softsign SpaceToDepth ThresholdedRelu
"""
_REWRITES = [
    *((name, LOWERINGS[name]) for name in _LOWERED.split()),
    *((name, EXPANSIONS[name]) for name in _EXPANDED.split()),
]


def _has_body(schema: onnx.defs.OpSchema | None) -> bool:
    found: Any = schema  # ONNX's stubs leave out these properties.
    return found is not None and bool(found.has_function or found.has_context_dependent_function)


def has_fallback(op_type: str) -> bool:
    is_function = onnx.defs.has(op_type) and _has_body(onnx.defs.get_schema(op_type))
    return is_function or any(name == op_type for name, _ in _REWRITES)


def fallbacks(written: Call, call: Call) -> Iterator[Translator]:
    """`call` is `written` in the newest form. A function keeps the body of its own opset, if it had one there."""
    for name, rewrite in _REWRITES:
        if name == call.op_type:
            yield Translator((name,), functools.partial(_rewrite, rewrite, call), route="simpler ops")
    if function_call := next((each for each in (written, call) if _has_body(each.schema)), None):
        yield Translator((call.op_type,), functools.partial(_expand, function_call), route="function body")


def _rewrite(rewrite: Lowering, call: Call, op: ImportBuilder, /, *_inputs: Any, **_attributes: Any) -> list[Any]:
    results = rewrite(op, call.op_type, call.inputs, dict(call.attributes), len(call.outputs))
    if results is None:
        raise UnsupportedError("this form of it is not supported")
    return results


def _expand(call: Call, op: ImportBuilder, /, *_inputs: Any, **_attributes: Any) -> list[Any]:
    schema: Any = call.schema
    versions = schema.context_dependent_function_opset_versions or schema.function_opset_versions
    version = max((each for each in versions if each <= call.opset), default=min(versions))
    if schema.has_context_dependent_function:
        node = onnx.helper.make_node(
            call.op_type,
            ["" if value is None else f"input{index}" for index, value in enumerate(call.inputs)],
            [f"output{index}" if wanted else "" for index, wanted in enumerate(call.outputs)],
            **call.attributes,
        )
        types = [onnx.TypeProto() if x is None else ir.serde.serialize_value(x).type for x in call.inputs]
        body = schema.get_context_dependent_function_with_opset_version(
            version, node.SerializeToString(), [each.SerializeToString() for each in types]
        )
    else:
        body = schema.get_function_with_opset_version(version)
    proto = onnx.FunctionProto.FromString(body)
    if not proto.node:
        raise UnsupportedError("ONNX defines no body for this form of it")
    # A body computes only the optional outputs that were asked for, but lists all.
    names = list(proto.output)
    computed = {name for inner in proto.node for name in inner.output}
    proto.output[:] = [name for name in names if name in computed]
    results = run_function(op, ir.serde.deserialize_function(proto), call, defaults_of(schema))
    by_name = dict(zip(proto.output, results, strict=True))
    return [by_name.get(name) for name in names]
