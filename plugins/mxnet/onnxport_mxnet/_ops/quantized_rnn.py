"""The int8 LSTM of MXNet 1.9."""

from __future__ import annotations

from typing import Literal

from onnx_ir import DataType

from onnxport import Builder, Value, translates
from onnxport.plugin import Step, static
from onnxport_mxnet._ops._checks import require_positive, require_rank, require_shape
from onnxport_mxnet._ops._levels import from_levels, note_rounding, to_levels
from onnxport_mxnet._ops._rnn_parameters import unpack_layers
from onnxport_mxnet._symbols.attributes import Count


def _sampled_offsets(widths: list[int], directions: int, state_size: int) -> list[int]:
    """Where in the parameters MXNet looks, past the first layer, for large weights. It misses some, which saturate."""
    rows, offsets, start = 4 * state_size, [], 0
    last = len(widths) - 1 if directions == 2 else min(len(widths) - 1, widths[0] != state_size)
    for index in range(last):
        start += directions * rows * (widths[index] + state_size)
        offsets += [start, start + rows * (state_size if index else widths[0])]
    return offsets


@translates("_contrib_quantized_rnn", ignores=["p", "quantized", "lstm_state_clip_nan"])
def quantized_lstm(
    op: Builder,
    x: Value,
    parameters: Value,
    first_outputs: Value,
    first_cells: Value,
    scale: Value,
    shift: Value,
    *,
    state_size: int,
    num_layers: Count,
    mode: Literal["lstm"],
    bidirectional: bool = False,
    state_outputs: bool = False,
    projection_size: None = None,
    lstm_state_clip_min: None = None,
    lstm_state_clip_max: None = None,
    use_sequence_length: Literal[False] = False,
) -> list[Value]:
    """Every output is rounded to the levels of the input, which ONNX's LSTM cannot do between steps."""
    directions = 1 + bidirectional
    require_positive(state_size=state_size, num_layers=num_layers)
    require_rank(x, 3, "data")
    for state in (first_outputs, first_cells):
        require_shape(op, state, "a state", [num_layers * directions, x.dims[1], state_size])
    note_rounding(op)
    widths = [x.dims[2], *[directions * state_size] * (num_layers - 1)]
    layers = unpack_layers(op, parameters, [0, 1, 2, 3], widths, directions, state_size, None)

    # Each row of gates has one scale for all layers and directions.
    matrices = [layers[0].input_weight, layers[0].state_weight]
    for start in _sampled_offsets(
        [static(width, "the width of the input") for width in widths], directions, state_size
    ):
        matrices.append(op.reshape(op.slice(parameters, 0, start, start + 4 * state_size**2), [1, -1, state_size]))
    row_scales = 127 / op.Max(*(op.ReduceMax(op.Abs(matrix), [0, 2], keepdims=0) for matrix in matrices))

    def rounded_weight(matrix: Value, direction: int) -> Value:
        levels = op.Round(op.Transpose(op.Gather(matrix, direction)) * row_scales)
        return op.Clip(levels, -128, 127) / row_scales

    def real(levels: Value) -> Value:
        return (from_levels(op, levels) - shift) / scale

    def rounded(state: Value) -> Value:
        return real(to_levels(op, state * scale + shift, DataType.UINT8))

    def run(sequence: Value, index: int, direction: int) -> list[Value]:
        layer, backward = layers[index], {"step": -1 if direction else 1}
        state_weight = rounded_weight(layer.state_weight, direction)
        bias = layer.summed_bias(op, direction)
        inputs = op.MatMul(op.slice(sequence, 0, **backward), rounded_weight(layer.input_weight, direction)) + bias

        def step(previous: list[Value], items: list[Value]) -> Step:
            gates = items[0] + op.MatMul(previous[0], state_weight)
            enter, keep, candidate, leave = op.emit("Split", gates, [state_size] * 4, axis=1, outputs=4)
            cell = op.Sigmoid(keep) * previous[1] + op.Sigmoid(enter) * op.Tanh(candidate)
            output = rounded(op.Sigmoid(leave) * op.Tanh(cell))
            return Step([output, cell], [output])

        output, cell = (op.Gather(state, index * directions + direction) for state in (first_outputs, first_cells))
        *last, outputs = op.scan(step, [rounded(output), cell], [inputs])
        outputs = op.declare(op.slice(outputs, 0, **backward), [*x.dims[:2], state_size])
        return [outputs, *(op.Unsqueeze(state, [0]) for state in last)]

    sequence, runs = real(x), []
    for index in range(num_layers):
        runs += [run(sequence, index, direction) for direction in range(directions)]
        sequence = op.Concat(*(outputs for outputs, *_ in runs[-directions:]), axis=2)
    return [sequence, *(op.Concat(*(results[kind] for results in runs), axis=0) for kind in (1, 2) if state_outputs)]
