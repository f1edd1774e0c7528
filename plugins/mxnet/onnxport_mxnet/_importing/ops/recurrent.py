"""Recurrent layers, as MXNet's fused RNN. The core unrolls the forms that it lacks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from onnx_ir import DataType

from onnxport import Builder, Value
from onnxport_mxnet._importing.nodes import computes, filled, layers, only_if, shape_of

# By op and activations: MXNet's mode, and which of ONNX's gates comes at each of its places.
_MODES = {
    ("LSTM", "sigmoid", "tanh", "tanh"): ("lstm", [0, 2, 3, 1]),
    ("GRU", "sigmoid", "tanh"): ("gru", [1, 0, 2]),
    ("RNN", "tanh"): ("rnn_tanh", [0]),
    ("RNN", "relu"): ("rnn_relu", [0]),
}


def _mode(kind: str, activations: Sequence[str], sides: int) -> tuple[str, list[int]]:
    usual = next(key[1:] for key in _MODES if key[0] == kind)
    names = tuple(name.lower() for name in activations) or usual * sides
    per_side = {(kind, *names[side * len(usual) :][: len(usual)]) for side in range(sides)}
    only_if(len(per_side) == 1 and per_side <= _MODES.keys())
    return _MODES[per_side.pop()]


@computes("LSTM", "GRU", "RNN", ignores=["hidden_size"])
def recurrent(
    op: Builder,
    x: Value,
    input_weights: Value,
    state_weights: Value,
    biases: Value | None = None,
    lengths: Value | None = None,
    *initial: Value | None,
    direction: Literal["forward", "reverse", "bidirectional"] = "forward",
    activations: Sequence[str] = (),
    linear_before_reset: bool = False,
    **others: Any,
) -> list[Value]:
    kind, (steps, batch, _), (sides, rows, hidden) = op.source.op_type, shape_of(x), shape_of(state_weights)
    are_whole = lengths is None or (lengths.array is not None and (lengths.array == steps).all())
    only_if(x.dtype == DataType.FLOAT and are_whole and not any(others.values()) and not any(initial[2:]))
    only_if(kind != "GRU" or linear_before_reset)
    mode, order = _mode(kind, activations, sides)

    def in_mxnet_order(gates: Value, copies: int) -> Value:
        return op.reshape(op.Gather(op.reshape(gates, [copies, len(order), -1]), order, axis=1), [sides, -1])

    # MXNet keeps all in one vector: both matrices of each direction, then both biases of each.
    matrices = op.Concat(in_mxnet_order(input_weights, sides), in_mxnet_order(state_weights, sides), axis=1)
    biases = in_mxnet_order(op.full([sides, 2 * rows], 0, x.dtype) if biases is None else biases, 2 * sides)
    parameters = op.Concat(op.reshape(matrices, [-1]), op.reshape(biases, [-1]), axis=0)
    state_shape = (sides, batch, hidden)
    states = [each or filled(op, state_shape, 0, x.dtype) for each in [*initial, None, None][: 1 + (kind == "LSTM")]]

    def in_time(sequence: Value) -> Value:
        return op.slice(sequence, 0, step=-1) if direction == "reverse" else sequence

    results = [(x.dtype, shape) for shape in ((steps, batch, sides * hidden), *[state_shape] * len(states))]
    settings = {"mode": mode, "state_size": hidden, "num_layers": 1, "bidirectional": sides == 2, "state_outputs": True}
    y, *last = layers(op, "RNN", [in_time(x), parameters, *states], results, **settings)
    return [op.move_axis(op.reshape(in_time(y), [steps, batch, sides, hidden]), 2, 1), *last]
