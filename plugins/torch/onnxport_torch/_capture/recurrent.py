"""Keeps the length of a sequence free in LSTM, GRU and RNN.

torch works out their results' shapes by stepping through the sequence, which fixes its length. While a model is
captured, each is replaced by a stand-in op that knows its shapes.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from onnxport_torch._base import private

NAMESPACE = "onnxport"
_SETTINGS = "bool has_biases, int num_layers, float dropout, bool train, bool bidirectional, bool batch_first"
_LIBRARY: Any = torch.library.Library(NAMESPACE, "FRAGMENT")  # type: ignore[no-untyped-call]


def _results(x: torch.Tensor, state: Any, *settings: Any) -> tuple[torch.Tensor, ...]:
    states = [state] if torch.is_tensor(state) else state
    width = states[0].shape[-1] * (2 if settings[-2] else 1)
    return x.new_empty((*x.shape[:2], width)), *(each.new_empty(each.shape) for each in states)


def _stand_in(name: str) -> Callable[..., Any]:
    original = getattr(torch, name)
    state, results = ("Tensor[]", "Tensor, Tensor, Tensor") if name == "lstm" else ("Tensor", "Tensor, Tensor")
    _LIBRARY.define(f"{name}(Tensor input, {state} hx, Tensor[] params, {_SETTINGS}) -> ({results})")
    _LIBRARY.impl(name, lambda *args: tuple(each.contiguous() for each in original(*args)), "CompositeExplicitAutograd")
    torch.library.register_fake(f"{NAMESPACE}::{name}", _results, lib=_LIBRARY)
    op = getattr(getattr(torch.ops, NAMESPACE), name).default

    def call(*args: Any, **kwargs: Any) -> Any:
        is_padded = len(args) == len(private.schema_of(op).arguments) and isinstance(args[3], bool)
        return op(*args) if is_padded and torch.compiler.is_exporting() else original(*args, **kwargs)

    return call


_STAND_INS = {name: _stand_in(name) for name in ("lstm", "gru", "rnn_tanh", "rnn_relu")}


@contextlib.contextmanager
def free_sequence_lengths() -> Iterator[None]:
    functions = vars(private.RECURRENT_FUNCTIONS)
    functions.update(_STAND_INS)
    try:
        yield
    finally:
        for name in _STAND_INS:
            functions.pop(name, None)
