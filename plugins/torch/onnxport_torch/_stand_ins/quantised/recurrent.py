"""Dynamically quantised LSTM and GRU, which choose a new grid for their state at each step."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from onnxport_torch._base import private
from onnxport_torch._stand_ins.quantised.layers import Weights, dynamic_product, unpacked
from onnxport_torch._stand_ins.tools.swapping import NoStandInError


def _lstm_step(fed: Tensor, recurrent: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
    admit, keep, candidate, release = (fed + recurrent).chunk(4, 1)
    memory = keep.sigmoid() * state[1] + admit.sigmoid() * candidate.tanh()
    return [release.sigmoid() * memory.tanh(), memory]


def _gru_step(fed: Tensor, recurrent: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
    outer, inner = fed.chunk(3, 1), recurrent.chunk(3, 1)
    reset, update = (outer[0] + inner[0]).sigmoid(), (outer[1] + inner[1]).sigmoid()
    candidate = (outer[2] + inner[2] * reset).tanh()
    return [(state[0] - candidate) * update + candidate]


def _one_direction(step: Callable[..., list[Tensor]], x: Tensor, start: list[Tensor], cell: Any) -> list[Tensor]:
    """The last state, then the outputs."""
    with private.outside_the_capture():
        kind, _, _, flags, products = private.packed_cell_parts(cell)
    if kind != "quantized_dynamic":
        raise NoStandInError(
            f"it has a recurrent layer of the kind {kind}", "quantise it to torch.qint8, or not at all"
        )
    reduce_range = bool(flags and flags[0])
    fed = dynamic_product(x, unpacked(products[0]), reduce_range)
    weights = unpacked(products[1])
    constants = [weights.levels, weights.zero_points, weights.scales, *([] if weights.bias is None else [weights.bias])]

    def body(*args: Any) -> list[Tensor]:
        state, (item, levels, zero_points, scales, *bias) = args[: len(start)], args[len(start) :]
        recurrent = dynamic_product(
            state[0], Weights(levels, zero_points, scales, next(iter(bias), None)), reduce_range
        )
        new = step(item, recurrent, state)
        return [*new, new[0].clone()]

    return list(private.scan(body, [each.clone() for each in start], [fed], tuple(each.clone() for each in constants)))


def _layers(
    step: Callable[..., list[Tensor]], x: Tensor, initial: Any, cells: Sequence[Any], *settings: Any, **_: Any
) -> tuple[Tensor, ...]:
    if len(settings) != 6 or torch.is_tensor(cells):
        raise NoStandInError("a quantised recurrent layer gets a packed sequence", "leave that layer unquantised")
    bidirectional, batch_first = settings[-2:]
    states, count = [initial] if isinstance(initial, Tensor) else initial, 1 + bidirectional
    x, finals = x.transpose(0, 1) if batch_first else x, []
    for first in range(0, len(cells), count):
        outputs = []
        for side in range(count):
            start = [state[first + side] for state in states]
            *last, y = _one_direction(step, x.flip(0) if side else x, start, cells[first + side])
            outputs.append(y.flip(0) if side else y)
            finals.append(last)
        x = torch.cat(outputs, 2)
    return x.transpose(0, 1) if batch_first else x, *map(torch.stack, zip(*finals, strict=True))


def _cell(step: Callable[..., list[Tensor]], x: Tensor, state: Any, first: Any, second: Any, *_biases: Any) -> Any:
    states = [state] if isinstance(state, Tensor) else state
    products = dynamic_product(x, unpacked(first), False), dynamic_product(states[0], unpacked(second), False)
    new = step(*products, states)
    return new[0] if isinstance(state, Tensor) else tuple(new)


RULES: dict[str, Callable[..., Any]] = {
    "quantized_lstm": functools.partial(_layers, _lstm_step),
    "quantized_gru": functools.partial(_layers, _gru_step),
    "quantized::quantized_lstm_cell_dynamic": functools.partial(_cell, _lstm_step),
    "quantized::quantized_gru_cell_dynamic": functools.partial(_cell, _gru_step),
}
