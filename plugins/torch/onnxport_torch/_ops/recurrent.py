"""Recurrent layers and cells, as ONNX's fused ops."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from onnx_ir import DataType

from onnxport import Builder, UnsupportedError, Value, translates
from onnxport.plugin import Step, refuses
from onnxport_torch._ops.promotion import to_result, widen
from onnxport_torch._ops.tables import rows


@dataclass(frozen=True)
class _Cell:
    op_type: str
    gates: Sequence[int] = (0,)
    """torch's index of each gate, in ONNX's order."""
    activation: str | None = None
    attributes: Mapping[str, Any] = field(default_factory=dict)


_CELLS = {
    "lstm": _Cell("LSTM", (0, 3, 1, 2)),
    "gru": _Cell("GRU", (1, 0, 2), attributes={"linear_before_reset": 1}),
    "rnn_tanh": _Cell("RNN"),
    "rnn_relu": _Cell("RNN", activation="Relu"),
}


def _joined(op: Builder, parts: Sequence[Value], axis: int) -> Value:
    return parts[0] if len(parts) == 1 else op.Concat(*parts, axis=axis)


def _fused(
    op: Builder,
    cell: _Cell,
    x: Value,
    states: list[Value],
    sides: Sequence[Sequence[Value]],
    lengths: Value | None = None,
) -> list[Value]:
    """One layer. Each of `sides` holds a direction's input and state weights, then any biases."""
    count, hidden = len(sides), states[0].dims[2]

    def stacked(parameters: Sequence[Value]) -> Value:
        whole = to_result(op, _joined(op, parameters, 0))
        if len(cell.gates) > 1:
            by_gate = op.reshape(whole, [len(parameters), len(cell.gates), hidden, *whole.dims[1:]])
            return op.reshape(op.Gather(by_gate, cell.gates, axis=1), [count, -1, *whole.dims[1:]])
        return op.reshape(whole, [count, -1, *whole.dims[1:]])

    biases = [bias for side in sides for bias in side[2:]]
    y, *last = op.emit(
        cell.op_type,
        to_result(op, x),
        stacked([side[0] for side in sides]),
        stacked([side[1] for side in sides]),
        stacked(biases) if biases else None,
        lengths,
        *(to_result(op, state) for state in states),
        outputs=1 + len(states),
        hidden_size=hidden,
        direction="bidirectional" if count == 2 else None,
        activations=[cell.activation] * count if cell.activation else None,
        **cell.attributes,
    )
    if count == 1:
        return [op.Squeeze(y, [1]), *last]
    return [op.reshape(op.transpose(y, [0, 2, 1, 3]), [*x.dims[:2], count * hidden]), *last]


def _projected(op: Builder, x: Value, states: list[Value], parameters: Sequence[Value], side: int) -> list[Value]:
    """One direction of an LSTM with a projection, which ONNX's LSTM lacks."""
    input_weight, state_weight, *biases, projection = (widen(op, parameter) for parameter in parameters)
    state_weight, projection = op.Transpose(state_weight), op.Transpose(projection)

    def in_order(sequence: Value) -> Value:
        return op.declare(op.slice(sequence, 0, step=-1), sequence.dims) if side else sequence

    def advance(state: list[Value], items: list[Value]) -> Step:
        gates = items[0] + op.MatMul(state[0], state_weight)
        admit, keep, candidate, release = op.emit("Split", gates, [state[1].dims[1]] * 4, axis=1, outputs=4)
        memory = op.Sigmoid(keep) * state[1] + op.Sigmoid(admit) * op.Tanh(candidate)
        output = op.MatMul(op.Sigmoid(release) * op.Tanh(memory), projection)
        return Step([output, memory], [output])

    fed = op.MatMul(in_order(widen(op, x)), op.Transpose(input_weight))
    fed = fed + (biases[0] + biases[1]) if biases else fed
    *last, y = op.scan(advance, [widen(op, op.Gather(state, side)) for state in states], [fed])
    y = op.declare(y, [*x.dims[:2], projection.dims[1]])
    return [to_result(op, result) for result in (in_order(y), *(op.Unsqueeze(state, [0]) for state in last))]


def _layers(
    cell: _Cell,
    op: Builder,
    x: Value,
    initial: Value | Sequence[Value],
    parameters: Sequence[Value],
    has_biases: bool,
    layer_count: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
    lengths: Value | None = None,
) -> list[Value]:
    if train and dropout and layer_count > 1:
        raise UnsupportedError("dropout is active between its layers; call .eval() on the model")
    states, count = [initial] if isinstance(initial, Value) else initial, 1 + bidirectional
    per_side = len(parameters) // (layer_count * count)
    sides = [parameters[start : start + per_side] for start in range(0, len(parameters), per_side)]
    x, finals = op.move_axis(x, int(batch_first), 0), []
    for start in range(0, len(sides), count):
        first, own = [op.slice(state, 0, start, start + count) for state in states], sides[start : start + count]
        if per_side > 2 + 2 * has_biases:
            if lengths is not None:
                raise UnsupportedError("a packed sequence cannot go through an LSTM with proj_size; pass it padded")
            passes = [_projected(op, x, first, weights, side) for side, weights in enumerate(own)]
            x, *last = (_joined(op, parts, 0 if kind else 2) for kind, parts in enumerate(zip(*passes, strict=True)))
        else:
            x, *last = _fused(op, cell, x, first, own, lengths)
        finals.append(last)
    return [op.move_axis(x, 0, int(batch_first)), *(_joined(op, parts, 0) for parts in zip(*finals, strict=True))]


def _one_step(
    cell: _Cell,
    op: Builder,
    x: Value,
    initial: Value | Sequence[Value],
    input_weight: Value,
    state_weight: Value,
    *biases: Value | None,
) -> list[Value]:
    states = [op.Unsqueeze(state, [0]) for state in ([initial] if isinstance(initial, Value) else initial)]
    both = [op.full(input_weight.dims[:1], 0, input_weight.dtype) if bias is None else bias for bias in biases]
    _, *last = _fused(op, cell, op.Unsqueeze(x, [0]), states, [[input_weight, state_weight, *both]])
    return [op.Squeeze(state, [0]) for state in last]


@translates("stand_in::packed_recurrent")
def packed(op: Builder, kind: str, x: Value, lengths: Value, *arguments: Any) -> list[Value]:
    op.expect_range(lengths, 1, x.dims[0])
    states, parameters, has_biases, layer_count, dropout, train, bidirectional = arguments
    settings = has_biases, layer_count, dropout, train, bidirectional
    return _layers(_CELLS[kind], op, x, states, parameters, *settings, False, op.cast(lengths, DataType.INT32))


RECURRENT = [
    rows(_layers, {f"{name}.input": cell for name, cell in _CELLS.items()}),
    rows(_one_step, {f"{name}_cell": cell for name, cell in _CELLS.items()}),
    refuses(
        "aten::_pack_padded_sequence",
        reason="ONNX has no packed sequences; pass the padded batch to the layer, and mask its output",
    ),
]
