"""The calls that stand for regions in a nested graph. They run it in torch, and each has a translator of its name."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

Body = Callable[..., Sequence[torch.Tensor]]
Values = Sequence[Any]


def branch(condition: torch.Tensor, then: Body, its_operands: Values, otherwise: Body, operands: Values) -> Values:
    return then(*its_operands) if condition else otherwise(*operands)


def loop(count: torch.Tensor, going: Any, state: Values, gathered: Values, body: Body, operands: Values) -> Values:
    """`body(index, *state, *operands)` gives whether to go on, the next state, and new rows for each of `gathered`."""
    for index in range(count):
        if not going:
            break
        going, *results = body(torch.tensor(index), *state, *operands)
        state, pieces = results[: len(state)], results[len(state) :]
        gathered = [torch.cat(pair) for pair in zip(gathered, pieces, strict=True)]
    return [*state, *gathered]


def known_size() -> int:
    """A size that torch measured inside a region. Outside it, only the size's formula tells its value."""
    raise RuntimeError("this size has no tensor to measure")
