"""The fused recurrent layer."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from onnx_ir import DataType

from onnxport import Builder, InputError, Value, translates
from onnxport.plugin import Dim, Step
from onnxport_mxnet._ops._checks import require_positive, require_rank
from onnxport_mxnet._ops._rnn_parameters import Layer, unpack_layers
from onnxport_mxnet._ops._tensors import expand, flat, has_open_sizes
from onnxport_mxnet._ops.sequence import sequence_lengths, within_lengths
from onnxport_mxnet._symbols.attributes import Count

# For each mode: the ONNX op, and MXNet's index of each gate in ONNX's order.
_CELLS = {"lstm": ("LSTM", [0, 3, 1, 2]), "gru": ("GRU", [1, 0, 2]), "rnn_tanh": ("RNN", [0]), "rnn_relu": ("RNN", [0])}


@dataclass(frozen=True)
class _Clip:
    low: float
    high: float
    replaces_nan: bool

    def __call__(self, op: Builder, cell: Value) -> Value:
        return op.Clip(op.Where(op.IsNaN(cell), self.low, cell) if self.replaces_nan else cell, self.low, self.high)


def _fused(op: Builder, mode: str, x: Value, layer: Layer, states: list[Value], lengths: Value | None) -> list[Value]:
    directions, _, hidden = layer.state_weight.dims
    attributes: dict[str, Any] = {"hidden_size": hidden, "direction": "bidirectional" if directions == 2 else None}
    if mode == "gru":
        attributes["linear_before_reset"] = 1
    elif mode == "rnn_relu":
        attributes["activations"] = ["Relu"] * int(directions)
    lengths = None if lengths is None else op.cast(lengths, DataType.INT32)
    parameters = layer.input_weight, layer.state_weight, layer.bias
    output, *last = op.emit(_CELLS[mode][0], x, *parameters, lengths, *states, outputs=1 + len(states), **attributes)
    if directions == 1:
        return [op.Squeeze(output, [1]), *last]
    return [op.reshape(op.transpose(output, [0, 2, 1, 3]), [*x.dims[:2], directions * hidden]), *last]


def _scanned_direction(
    op: Builder, x: Value, layer: Layer, states: list[Value], lengths: Value | None, clip: _Clip | None, direction: int
) -> list[Value]:
    """One direction of an LSTM with a projection or a clipped cell, neither of which ONNX's LSTM has."""

    def matrix(weight: Value) -> Value:
        return op.Transpose(op.Gather(weight, direction))

    def in_order(sequences: Value) -> Value:
        if direction == 0:
            return sequences
        if lengths is None:
            return op.declare(op.slice(sequences, 0, step=-1), sequences.dims)
        return op.ReverseSequence(sequences, lengths, time_axis=0, batch_axis=1)

    state_weight = matrix(layer.state_weight)
    projection = None if layer.projection is None else matrix(layer.projection)
    bias = layer.summed_bias(op, direction)
    sequences = [op.MatMul(in_order(x), matrix(layer.input_weight)) + bias]
    if lengths is not None:
        sequences.append(within_lengths(op, x, lengths))

    def step(previous: list[Value], items: list[Value]) -> Step:
        gates = items[0] + op.MatMul(previous[0], state_weight)
        enter, leave, keep, candidate = op.emit("Split", gates, [previous[1].dims[1]] * 4, axis=1, outputs=4)
        cell = op.Sigmoid(keep) * previous[1] + op.Sigmoid(enter) * op.Tanh(candidate)
        cell = clip(op, cell) if clip else cell
        output = op.Sigmoid(leave) * op.Tanh(cell)
        output = output if projection is None else op.MatMul(output, projection)
        if lengths is None:
            return Step([output, cell], [output])
        held = [op.Where(items[1], new, old) for new, old in zip((output, cell), previous, strict=True)]
        return Step(held, [op.Where(items[1], output, 0)])

    *last, outputs = op.scan(step, [op.Gather(state, direction) for state in states], sequences)
    outputs = op.declare(outputs, [*x.dims[:2], states[0].dims[2]])
    return [in_order(outputs), *(op.Unsqueeze(state, [0]) for state in last)]


def _joined(op: Builder, parts: tuple[Value, ...], axis: int) -> Value:
    return parts[0] if len(parts) == 1 else op.Concat(*parts, axis=axis)


def _first_state(op: Builder, state: Value, dims: list[Dim]) -> Value:
    require_rank(state, 3, "a state")
    if has_open_sizes(op):
        state = expand(op, state, dims)
    for given, needed in zip(state.dims, dims, strict=True):
        op.require_equal(given, needed, "the sizes of a state and (layers * directions, batch, state size)")
    return state


def _clip(mode: str, low: float | None, high: float | None, replaces_nan: bool) -> _Clip | None:
    if low is None and high is None:
        return None
    if mode != "lstm" or low is None or high is None:
        raise InputError("state clipping needs mode='lstm' and both lstm_state_clip_min and lstm_state_clip_max")
    return _Clip(low, high, replaces_nan)


@translates("RNN", "_npx_rnn", ignores=["p"])
def rnn(
    op: Builder,
    x: Value,
    parameters: Value,
    *rest: Value,
    state_size: int,
    num_layers: Count,
    mode: Literal["lstm", "gru", "rnn_tanh", "rnn_relu"],
    bidirectional: bool = False,
    state_outputs: bool = False,
    projection_size: int | None = None,
    lstm_state_clip_min: float | None = None,
    lstm_state_clip_max: float | None = None,
    lstm_state_clip_nan: bool = False,
    use_sequence_length: bool = False,
) -> list[Value]:
    if projection_size and mode != "lstm":
        raise InputError("projection_size needs mode='lstm'")
    clip = _clip(mode, lstm_state_clip_min, lstm_state_clip_max, lstm_state_clip_nan)
    directions, width = 1 + bidirectional, projection_size or state_size
    state_widths = [width, state_size] if mode == "lstm" else [width]
    require_rank(x, 3)
    require_positive(num_layers=num_layers, state_size=state_size)
    op.require_equal(len(rest), len(state_widths) + use_sequence_length, "the given and needed states and lengths")
    states = [
        _first_state(op, state, [num_layers * directions, x.dims[1], state_width])
        for state, state_width in zip(rest, state_widths, strict=False)
    ]
    lengths = sequence_lengths(op, x, rest[-1]) if use_sequence_length else None

    widths = [x.dims[2], *[directions * width] * (num_layers - 1)]
    layers = unpack_layers(op, parameters, _CELLS[mode][1], widths, directions, state_size, projection_size)
    last_states = []
    for index, layer in enumerate(layers):
        first = [op.slice(state, 0, index * directions or None, (index + 1) * directions) for state in states]
        if clip or projection_size:
            passes = [_scanned_direction(op, x, layer, first, lengths, clip, side) for side in range(directions)]
            x, *last = (_joined(op, parts, 0 if kind else 2) for kind, parts in enumerate(zip(*passes, strict=True)))
        else:
            x, *last = _fused(op, mode, x, layer, first, lengths)
        last_states.append(last)
    return [x, *(_joined(op, parts, 0) for parts in zip(*last_states, strict=True) if state_outputs)]


@translates("_rnn_param_concat", "_npi_rnn_param_concat", ignores=["num_args"])
def rnn_param_concat(op: Builder, *parts: Value, dim: int | None = 1) -> Value:
    if dim is None:
        parts, dim = tuple(flat(op, part) for part in parts), 0
    return _joined(op, parts, parts[0].axis(dim))
