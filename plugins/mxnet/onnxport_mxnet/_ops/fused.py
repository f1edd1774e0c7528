"""The layers with weights that MXNet's oneDNN backend fuses, in float or quantized."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from onnxport import Builder, InputError, UnsupportedError, Value, translates
from onnxport.plugin import Array, arguments_of, source_node
from onnxport_mxnet._ops._levels import (
    INT32_LEVELS,
    LEVELS,
    ONE,
    Numbers,
    Quantized,
    Range,
    calibrated,
    compute,
    from_levels,
    from_weight_levels,
    known,
    levels_per_unit,
    note_rounding,
    outputs,
    product_range,
    quantized_outputs,
    range_of,
    reach,
    to_levels,
)
from onnxport_mxnet._ops._tensors import is_mxnet_2
from onnxport_mxnet._symbols.attributes import attribute_of

_SUMS = ("elemwise_add", "_npi_add")
_NEVER_NEGATIVE = {
    *("relu", "sigmoid", "softrelu", "clip", "square", "sqrt", "exp", "abs"),
    *("_npi_square", "_npi_sqrt", "_npi_exp", "_npi_absolute"),
}
# These give the same whether they are applied to levels or to real numbers.
_SCALE_FREE = {"relu", "leaky", "abs", "_npi_absolute", *_SUMS}
# The subgraph says the same as these flags.
_CONTENTS = ["with_bn", "with_act", "with_relu", "with_postsum_act", "with_postsum_relu", "with_eltwise", "with_sum"]


def _kind(node: ir.Node) -> str:
    """The op of a node, or the function if the op has several."""
    if node.op_type == "LeakyReLU":
        kind = str(arguments_of(node)[1].get("act_type", "leaky"))
        return "relu" if kind == "leaky" and attribute_of(node, "slope", 0.25) == 0 else kind
    return str(arguments_of(node)[1].get("act_type", node.op_type))


def is_from_2_0(op: Builder) -> bool:
    return "onednn" in op.source.op_type or is_mxnet_2(op)


def _apply(op: Builder, node: ir.Node, *inputs: Value, **changed: str) -> Value:
    """Translates one node of a subgraph on other inputs."""
    slots, output = [ir.Value() for _ in inputs], ir.Value()
    copy = source_node(
        node.domain, node.op_type, slots, arguments_of(node)[1] | changed, name=str(node.name), outputs=[output]
    )
    copy.meta.update({**node.meta, **copy.meta})
    result: Value = op.inline(ir.Graph(slots, [output], nodes=[copy]), inputs)[0]
    return result


def _take(inputs: Iterator[Value], count: int) -> list[Value]:
    taken = [value for _, value in zip(range(count), inputs, strict=False)]
    if len(taken) < count:
        raise InputError("it has fewer inputs than its subgraph needs")
    return taken


def _stored(value: Value) -> Array:
    if value.array is None:
        raise UnsupportedError(f"it quantizes '{value.name}', which must therefore be a stored weight")
    return value.array.astype(np.float32)


def _per_row(numbers: Array, like: Array) -> Array:
    return numbers.reshape(-1, *[1] * (like.ndim - 1))


@dataclass
class _Weights:
    levels: Numbers
    scale: Numbers
    bounds: Range
    bias: Numbers | None
    """In units of the products of the data's levels and these."""


def _quantize_weights(
    op: Builder, x: Quantized, weight: Array, bias: Array | None, per_row: bool, groups: int = 1
) -> _Weights:
    """Does what MXNet does to float weights when it first runs the layer."""
    rows = weight.reshape(len(weight) if per_row else 1, -1)
    bounds = rows.min(axis=1), rows.max(axis=1)
    scale = levels_per_unit(op, LEVELS[DataType.INT8], reach(op, bounds))
    assert not isinstance(scale, Value)
    if per_row and bias is not None and not isinstance(data_scale := x.scale, Value):
        with np.errstate(divide="ignore", over="ignore"):  # Leaves room in int32 for the bias.
            scale = np.minimum(scale, np.float32(INT32_LEVELS / 2) / np.abs(bias) / data_scale)
    applied = scale
    if per_row and 1 < groups < len(weight):
        op.note("MXNet quantizes a grouped convolution's filters with other filters' scales, and so does the export.")
        applied = scale[np.arange(len(weight)) * groups // len(weight)]
    levels = np.clip(np.rint(weight * _per_row(applied, weight)), -128, 127)
    return _Weights(levels, scale, bounds, None if bias is None else compute(op, "Round", bias * (scale * x.scale)))


def _quantized_layer(
    op: Builder,
    layers: Sequence[ir.Node],
    x: Quantized,
    weights: _Weights,
    addend: Quantized | Value | None,
    bounds: Range | None,
    float_output: bool,
) -> list[Value]:
    """A convolution or matrix product, which is the first of `layers`, and what follows it."""
    note_rounding(op)
    in_levels = bounds is None and not float_output
    data_step, weight_step = (ONE, ONE) if in_levels else (1 / x.scale, 1 / weights.scale)
    terms = [from_levels(op, x.levels, data_step), from_weight_levels(op, weights.levels, weight_step)]
    if weights.bias is not None:
        terms.append(from_levels(op, op.tensor(weights.bias, DataType.INT32), data_step * weight_step))
    result = _apply(op, layers[0], *terms, no_bias=str(weights.bias is None))
    for layer in layers[1:]:
        if in_levels and _kind(layer) not in _SCALE_FREE:
            raise UnsupportedError(
                f"MXNet applies {_kind(layer)} wrongly to quantized values that are not calibrated; calibrate the model"
            )
        if layer.op_type not in _SUMS:
            result = _apply(op, layer, result)
        elif isinstance(addend, Quantized):
            unit = x.scale * weights.scale if in_levels else ONE
            result += from_levels(op, addend.levels, unit / addend.scale)
        elif addend is not None:
            result += addend
    if float_output:
        return [result]
    if bounds is None:
        sums_range = product_range(op, weights.bounds, x.bounds, x.levels.dtype)
        return outputs(op, to_levels(op, result, DataType.INT32), sums_range)
    # After a matrix product, MXNet takes a leaky ReLU for a plain one when it picks the dtype.
    is_dense = layers[0].op_type == "FullyConnected"
    unsigned = _NEVER_NEGATIVE | ({"leaky"} if is_dense else set())
    dtype = DataType.UINT8 if _kind(layers[-1]) in unsigned else DataType.INT8
    if not isinstance(addend, Quantized) or addend.levels.dtype == dtype:
        return quantized_outputs(op, result, dtype, bounds)
    op.note("MXNet holds a fused sum in its addend's dtype, which cuts off part of its range, and so does the export.")
    scale = levels_per_unit(op, LEVELS[addend.levels.dtype if is_dense else dtype], reach(op, bounds))
    held = to_levels(op, result, addend.levels.dtype, 1 / scale)
    return outputs(op, op.cast(held, dtype), bounds)


def _layers(subgraphs: list[ir.Graph], first: str) -> list[ir.Node]:
    layers = list(subgraphs[0])
    if not layers or layers[0].op_type != first:
        raise InputError(f"its subgraph must start with {first}")
    return layers


@translates("_sg_mkldnn_conv", "_sg_onednn_conv", ignores=[*_CONTENTS, "num_args"])
def fused_convolution(
    op: Builder,
    *inputs: Value,
    subgraphs: list[ir.Graph],
    quantized: bool = False,
    dedup_sum: bool = False,
    enable_float_output: bool = False,
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
) -> list[Value]:
    if not quantized:
        return op.inline(subgraphs[0], inputs)
    layers, given = _layers(subgraphs, "Convolution"), iter(inputs)
    data, *parameters = _take(given, len(layers[0].inputs))
    weight, bias = _stored(parameters[0]), _stored(parameters[1]) if parameters[1:] else None
    if layers[1:] and layers[1].op_type == "BatchNorm":
        norm = layers.pop(1)
        gamma, beta, mean, variance = map(_stored, _take(given, 4))
        deviation = np.sqrt(variance.astype(np.float64) + attribute_of(norm, "eps", float(np.float32(1e-3))))
        gain = ((1 if attribute_of(norm, "fix_gamma", True) else gamma) / deviation).astype(np.float32)
        weight, bias = weight * _per_row(gain, weight), beta + gain * ((0 if bias is None else bias) - mean)
    addends = _take(given, not dedup_sum and any(layer.op_type in _SUMS for layer in layers))
    x = Quantized.of(op, data, *_take(given, 2))
    addend = Quantized.of(op, addends[0], *_take(given, 2)) if addends else x if dedup_sum else None

    bounds = calibrated(min_calib_range, max_calib_range)
    if not is_from_2_0(op) and any(_kind(layer) == "gelu" for layer in layers):
        raise UnsupportedError("MXNet 1.x applies gelu wrongly to a quantized convolution; leave this layer in float")
    per_row, groups = bounds is not None or enable_float_output, attribute_of(layers[0], "num_group", 1)
    weights = _quantize_weights(op, x, weight, bias, per_row, groups)
    return _quantized_layer(op, layers, x, weights, addend, bounds, enable_float_output)


@translates("_sg_mkldnn_fully_connected", "_sg_onednn_fully_connected", ignores=[*_CONTENTS, "num_args"])
def fused_fully_connected(
    op: Builder,
    *inputs: Value,
    subgraphs: list[ir.Graph],
    quantized: bool = False,
    channel_wise_quantize: bool | None = None,
    enable_float_output: bool = False,
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
) -> list[Value]:
    if not quantized:
        return op.inline(subgraphs[0], inputs)
    layers, given = _layers(subgraphs, "FullyConnected"), iter(inputs)
    data, weight, *bias = _take(given, len(layers[0].inputs))
    addends = _take(given, any(layer.op_type in _SUMS for layer in layers))
    x = Quantized.of(op, data, *_take(given, 2))
    if channel_wise_quantize:
        weights = _quantize_weights(op, x, _stored(weight), _stored(bias[0]) if bias else None, per_row=True)
    else:
        stored = Quantized.of(op, weight, *_take(given, 2))
        weights = _Weights(known(weight), stored.scale, stored.bounds, None)
        if bias:
            _add_stored_bias(op, weights, x, bias[0], range_of(op, *_take(given, 2)))
    addend: Quantized | Value | None = None
    if addends:
        addend = addends[0] if enable_float_output else Quantized.of(op, addends[0], *_take(given, 2))
    bounds = calibrated(min_calib_range, max_calib_range)
    return _quantized_layer(op, layers, x, weights, addend, bounds, enable_float_output)


def _add_stored_bias(op: Builder, weights: _Weights, x: Quantized, bias: Value, bounds: Range) -> None:
    """Brings an int8 bias to the scale of the products, and coarsens the weights if int32 could not hold it there."""
    if bias.dtype == DataType.INT32:
        weights.bias = known(bias)
        return
    factor = x.scale * weights.scale / levels_per_unit(op, LEVELS[DataType.INT8], reach(op, bounds))
    largest = ONE * INT32_LEVELS / 2 / LEVELS[DataType.INT8]
    if not isinstance(factor, Value) and not isinstance(weights.levels, Value) and factor > largest:
        weights.levels, weights.scale = np.rint(weights.levels * (largest / factor)), weights.scale * (largest / factor)
        factor = largest
    levels = op.cast(bias, DataType.FLOAT) if bias.array is None else _stored(bias)
    weights.bias = compute(op, "Round", levels * compute(op, "Min", factor, largest))
