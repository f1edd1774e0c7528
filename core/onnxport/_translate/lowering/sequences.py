"""Recurrent layers and attention, from matrix products."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx_ir import DataType

from onnxport._model.sizes import static
from onnxport._translate.building.rewrites import ALWAYS, expands, lowers
from onnxport._translate.building.value import Value

if TYPE_CHECKING:
    from onnxport._translate.building.builder import Builder

_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
# The activations that have settings, with the defaults.
_SETTINGS: dict[str, tuple[str, dict[str, Any]]] = {
    name.lower(): (name, defaults)
    for name, defaults in {
        "Affine": {"alpha": 1.0, "beta": 0.0},
        "Elu": {"alpha": 1.0},
        "HardSigmoid": {"alpha": 0.2, "beta": 0.5},
        "LeakyRelu": {"alpha": 0.01},
        "ScaledTanh": {"alpha": 1.0, "beta": 1.0},
        "ThresholdedRelu": {"alpha": 1.0},
    }.items()
}
Activation = Callable[..., Value]


@lowers("RNN", "GRU", "LSTM", below=ALWAYS)
def _batch_first(
    op: Builder, *inputs: Value | None, op_type: str, outputs: int, layout: int = 0, **attributes: Any
) -> list[Value] | None:
    """Opsets before 14 have no `layout`, and ONNX Runtime runs it in none."""
    if not layout:
        return None
    x_and_states = (0, 5, 6)
    swapped = [op.move_axis(x, 0, 1) if x and index in x_and_states else x for index, x in enumerate(inputs)]
    y, *states = op.emit(op_type, *swapped, outputs=max(outputs, 1), **attributes)
    return [op.move_axis(y, 2, 0), *(op.move_axis(state, 0, 1) for state in states)]


def _activations(
    op: Builder, names: Sequence[str], alphas: Sequence[float], betas: Sequence[float], clip: float | None
) -> list[Activation]:
    """Each function that has an alpha or a beta takes the next one that is given."""
    left = {"alpha": list(alphas), "beta": list(betas)}

    def activation(name: str) -> Activation:
        op_type, defaults = _SETTINGS.get(name.lower(), (name.capitalize(), {}))
        settings: dict[str, Any] = {key: left[key].pop(0) if left[key] else usual for key, usual in defaults.items()}

        def apply(x: Value, clipped: bool = True) -> Value:
            x = op.Clip(x, -clip, clip) if clip and clipped else x
            if op_type == "Affine":
                return op.Add(x * settings["alpha"], settings["beta"])
            if op_type == "ScaledTanh":
                return op.Mul(op.Tanh(x * settings["beta"]), settings["alpha"])
            return op.emit(op_type, x, **settings)[0]

        return apply

    return list(map(activation, names))


def _cell(
    op: Builder,
    functions: Sequence[Activation],
    fed: Value,
    state: list[Value],
    weight: Value,
    bias: Value,
    peepholes: Value | None,
    *,
    late_reset: int,
    coupled: int,
) -> list[Value]:
    """The next state, from the input's share of the gates."""

    def split(x: Value, count: int) -> list[Value]:
        return op.emit("Split", x, axis=-1, num_outputs=count, outputs=count)

    def gate(x: Value, index: int, memory: Value) -> Value:
        return functions[0](x if peepholes is None else x + split(peepholes, 3)[index] * memory)

    recurrent = op.MatMul(state[0], weight) + bias
    if len(functions) == 1:
        return [functions[0](fed + recurrent)]
    if len(functions) == 3:
        admit, emit, keep, candidate = split(fed + recurrent, 4)
        admit = gate(admit, 0, state[1])
        memory = (1 - admit if coupled else gate(keep, 2, state[1])) * state[1] + admit * functions[1](candidate)
        return [gate(emit, 1, memory) * functions[2](memory, clipped=False), memory]
    outer, inner = split(fed, 3), split(recurrent, 3)
    update, reset = functions[0](outer[0] + inner[0]), functions[0](outer[1] + inner[1])
    remembered = reset * inner[2] if late_reset else split(op.MatMul(reset * state[0], weight) + bias, 3)[2]
    return [(1 - update) * functions[1](outer[2] + remembered) + update * state[0]]


@expands("RNN", "GRU", "LSTM")
def _recurrent(
    op: Builder,
    x: Value,
    input_weights: Value,
    state_weights: Value,
    biases: Value | None = None,
    lengths: Value | None = None,
    *initial: Value | None,
    op_type: str,
    hidden_size: int = 0,
    direction: str = "forward",
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    input_forget: int = 0,
    linear_before_reset: int = 0,
    **others: Any,
) -> list[Value] | None:
    from onnxport._translate.building.builder import Step

    if any(others.values()):
        return None
    (steps, batch, _), (_, gates, hidden) = x.dims, state_weights.dims
    count = len(_ACTIVATIONS[op_type])
    every_function = _activations(op, activations or _ACTIVATIONS[op_type], activation_alpha, activation_beta, clip)

    def run(side: int, backward: bool) -> list[Value]:
        functions = every_function[side * count :][:count] or every_function
        peepholes = op.Gather(initial[2], side) if any(initial[2:]) else None
        both = op.full([2 * gates], 0, x.dtype) if biases is None else op.Gather(biases, side)
        fed = op.MatMul(x, op.Transpose(op.Gather(input_weights, side))) + op.slice(both, 0, 0, gates)
        weight, bias = op.Transpose(op.Gather(state_weights, side)), op.slice(both, 0, gates)

        def advance(index: Value, state: list[Value]) -> Step:
            time = op.Sub(steps - 1, index) if backward else index
            settings = {"late_reset": linear_before_reset, "coupled": input_forget}
            new = _cell(op, functions, op.Gather(fed, time), state, weight, bias, peepholes, **settings)
            if lengths is None:
                return Step(new, new[:1])
            live = op.Unsqueeze(op.cast(lengths, DataType.INT64) > time, [1])
            return Step([op.Where(live, *pair) for pair in zip(new, state, strict=True)], [op.Where(live, new[0], 0)])

        given = [*initial, None, None][: 2 if op_type == "LSTM" else 1]
        start = [op.full([batch, hidden], 0, x.dtype) if each is None else op.Gather(each, side) for each in given]
        *last, y = op.loop(advance, start, count=steps)
        y = op.slice(y, 0, step=-1) if backward else y
        return [op.Unsqueeze(y, [1]), *(op.Unsqueeze(each, [0]) for each in last)]

    sides = [run(0, False), run(1, True)] if direction == "bidirectional" else [run(0, direction == "reverse")]
    return [op.Concat(*parts, axis=int(index == 0)) for index, parts in enumerate(zip(*sides, strict=True))]


@expands("Attention", below=23)
def _attention(
    op: Builder,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    *cache: Value | None,
    outputs: int,
    is_causal: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    **others: Any,
) -> Value | None:
    if outputs > 1 or any(cache) or others:
        return None
    packed = query.rank == 3
    if packed:
        query, key, value = (
            op.move_axis(op.reshape(x, [*x.dims[:2], heads, x.dims[2] // heads]), 2, 1)
            for x, heads in ((query, q_num_heads), (key, kv_num_heads), (value, kv_num_heads))
        )
    batch, heads, length, width = query.dims
    if key.dims[1] != heads:
        shared = op.arange(heads) / (heads // key.dims[1])
        key, value = op.Gather(key, shared, axis=1), op.Gather(value, shared, axis=1)
    factor = 1 / math.sqrt(static(width, "the size of a head")) if scale is None else scale
    scores = op.MatMul(query * factor, op.move_axis(key, 3, 2))
    if softcap:
        scores = op.Tanh(scores / softcap) * softcap
    if mask is not None:
        scores = op.Where(mask, scores, -np.inf) if mask.dtype == DataType.BOOL else scores + mask
    if is_causal:
        scores = op.Where(op.arange(key.dims[2]) > op.Unsqueeze(op.arange(length), [1]), -np.inf, scores)
    shares = op.Softmax(scores, axis=-1)
    if mask is not None:  # A query that may see nothing gives zeros.
        shares = op.Where(op.Equal(op.ReduceMax(scores, [-1]), -np.inf), 0, shares)
    result = op.MatMul(shares, value)
    return op.reshape(op.move_axis(result, 1, 2), [batch, length, heads * value.dims[3]]) if packed else result
