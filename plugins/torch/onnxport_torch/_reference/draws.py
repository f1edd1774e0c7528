"""Makes a model's random tensors from given draws, as the file makes them from its own."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from onnxport.plugin import Array
from onnxport_torch._base.tensors import from_array
from onnxport_torch._base.watching import by_name, stem_of

Draw = Callable[[str, tuple[int, ...]], Array]
"""Gives standard "normal" or "uniform" values in a shape."""
_Recipe = Callable[[torch.Tensor, Mapping[str, Any], torch.dtype], torch.Tensor]


def _uniform(drawn: torch.Tensor, given: Mapping[str, Any], dtype: torch.dtype) -> torch.Tensor:
    if dtype.itemsize < drawn.dtype.itemsize:  # Rounding must not reach 1.
        levels = 2 / torch.finfo(dtype).eps
        drawn = (drawn * levels).floor() / levels
    low, high = given.get("from", 0), given.get("to", 1)
    return drawn * float(high - low) + float(low)


def _normal(drawn: torch.Tensor, given: Mapping[str, Any], _: torch.dtype) -> torch.Tensor:
    return drawn.mul(given.get("std", 1)).add(given.get("mean", 0))


def _bernoulli(drawn: torch.Tensor, given: Mapping[str, Any], _: torch.dtype) -> torch.Tensor:
    return drawn < torch.as_tensor(given.get("p", given["self"]), dtype=drawn.dtype)


def _integers(drawn: torch.Tensor, given: Mapping[str, Any], _: torch.dtype) -> torch.Tensor:
    low, high = int(given.get("low", 0)), int(given["high"])
    return (drawn.double() * (high - low)).long() + low


def _exponential(drawn: torch.Tensor, given: Mapping[str, Any], _: torch.dtype) -> torch.Tensor:
    return drawn.double().neg().log1p().neg().clamp(min=1e-20).div(given["lambd"])


def _cauchy(drawn: torch.Tensor, given: Mapping[str, Any], _: torch.dtype) -> torch.Tensor:
    return ((drawn.double() - 0.5) * math.pi).tan().mul(given["sigma"]).add(given["median"])


_RECIPES: dict[str, tuple[str, _Recipe]] = {
    **dict.fromkeys(("randn", "randn_like", "normal", "normal_functional"), ("normal", _normal)),
    "log_normal": ("normal", lambda *arguments: _normal(*arguments).exp()),
    **dict.fromkeys(("rand", "rand_like", "uniform"), ("uniform", _uniform)),
    **dict.fromkeys(("randint", "randint_like"), ("uniform", _integers)),
    "bernoulli": ("uniform", _bernoulli),
    "exponential": ("uniform", _exponential),
    "cauchy": ("uniform", _cauchy),
}


class GivenDraws:
    """A handler for `Watching`. Any draw that it cannot replace moves torch's generator, or sets `missed`."""

    def __init__(self, draw: Draw) -> None:
        self._draw = draw
        self.missed = False
        self.failure: Exception | None = None
        """What `draw` raised, which is no fault of the model's."""

    def __call__(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if torch.Tag.nondeterministic_seeded not in op.tags:
            return op(*args, **kwargs)
        given, state = by_name(op, args, kwargs), torch.get_rng_state()
        result = op(*args, **kwargs)  # torch checks the arguments, and settles the shape and the dtype.
        # With a generator of its own, a model may well draw the same numbers on every call.
        if given.get("generator") is not None:
            self.missed = True
        elif op.namespace == "aten" and stem_of(op) in _RECIPES and not result.is_complex():
            kind, recipe = _RECIPES[stem_of(op)]
            drawn = self._drawn(kind, tuple(result.shape)).to(result.device)
            result.copy_(recipe(drawn.double() if result.dtype == torch.float64 else drawn, given, result.dtype))
            torch.set_rng_state(state)
        elif any(torch.is_tensor(each) and not each.is_cpu for each in args):
            self.missed |= bool(given.get("dropout_p", True))
        return result

    def _drawn(self, kind: str, shape: tuple[int, ...]) -> torch.Tensor:
        try:
            return from_array(self._draw(kind, shape))
        except Exception as error:
            self.failure = error
            raise
