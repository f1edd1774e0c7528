"""Runs that show a model's rounding noise: in float64, or nudged. Neither keeps a copy of large weights."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch.fx.node import map_aggregate

from onnxport import RejectedInputError
from onnxport_torch._base.watching import by_name, stem_of, storage_of, written_by

# In elements: all the weights that are copied for a run, and the largest tensor that is widened.
MOST_NUDGED, MOST_WIDENED, _LARGEST_WIDENED = 2**20, 2**23, 2**27
_PRODUCTS = {"addbmm", "addmm", "addmv", "baddbmm", "bmm", "convolution", "dot", "mkldnn_rnn_layer", "mm", "mv"}
_LOOKUPS = {"embedding", "gather", "index", "index_select", "take"}
_DEFAULT_DTYPES = (torch.float32, torch.complex64)


def smallest(weights: Iterable[torch.Tensor], budget: int) -> set[int]:
    """The ids of as many weights as fit."""
    chosen = set()
    for weight in sorted({id(each): each for each in weights}.values(), key=torch.numel):
        budget -= weight.numel()
        if budget >= 0:
            chosen.add(id(weight))
    return chosen


def widened(item: Any) -> Any:
    if not isinstance(item, torch.Tensor) or not (item.is_floating_point() or item.is_complex()):
        return item
    dtype = torch.complex128 if item.is_complex() else torch.float64
    if item.dtype != dtype and item.numel() > _LARGEST_WIDENED:
        raise RejectedInputError("a tensor is too large to copy in float64")
    return item.to(dtype)


def in_float64(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """A handler for `Watching` that widens each operand as it is used.

    It also stands in for a default dtype of float64, which would hold for all threads.
    """
    if stem_of(op) in _LOOKUPS or stem_of(op) == "lift_fresh":
        return widened(op(*args, **kwargs))
    if op.is_view:
        return op(*args, **kwargs)
    if written := written_by(op, args, kwargs):
        if written[0].dtype in (torch.float64, torch.complex128):
            kept = set(map(id, written))
            args = map_aggregate(args, lambda each: each if id(each) in kept else widened(each))
        return op(*args, **kwargs)
    args, kwargs = map_aggregate((args, kwargs), widened)
    result = op(*args, **kwargs)
    if getattr(result, "dtype", None) not in _DEFAULT_DTYPES or (given := by_name(op, args, kwargs)).get("dtype"):
        return result
    if "dtype" in given and len(args) <= list(given).index("dtype"):
        return op(*args, **{**kwargs, "dtype": torch.promote_types(result.dtype, torch.float64)})
    if torch.Tag.pointwise in op.tags:  # Such as the quotient of two integers.
        args = [each.double() if torch.is_tensor(each) and each.dtype != torch.bool else each for each in args]
        result = op(*args, **kwargs)
    return widened(result)


def _can_nudge(item: object) -> bool:
    return isinstance(item, torch.Tensor) and item.is_floating_point() and item.itemsize > 1 and not item.is_sparse


class Nudger:
    """Moves values by an ulp. As a handler for `Watching`, it does so around each use of one of the `large` weights."""

    def __init__(self, seed: int, large: Iterable[torch.Tensor]) -> None:
        self._generator = np.random.default_rng(seed)
        self.large = {storage_of(each) for each in large if _can_nudge(each)} - {None}

    def _moved(self, tensor: torch.Tensor) -> torch.Tensor:
        count = tensor.numel()
        bits = np.unpackbits(np.frombuffer(self._generator.bytes(math.ceil(count / 8)), np.uint8), count=count)
        signs = torch.from_numpy(bits.view(np.int8) * 2 - 1).reshape(tensor.shape).to(tensor.device, tensor.dtype)
        # An ulp is between a half and a whole eps of the value, so this rounds to the next float.
        return tensor.addcmul(tensor, signs, value=0.75 * torch.finfo(tensor.dtype).eps)

    def nudged(self, tensor: torch.Tensor) -> torch.Tensor:
        if not _can_nudge(tensor) or tensor.layout != torch.strided:
            return tensor
        # Whole numbers were never rounded, and may be masks or counts.
        return torch.where(tensor == tensor.round(), tensor, self._moved(tensor))

    def _is_free(self, item: Any) -> bool:
        return _can_nudge(item) and storage_of(item) not in {None, *self.large}

    def __call__(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if op.is_view or self.large.isdisjoint(map(storage_of, args)):
            return op(*args, **kwargs)
        factors = args[stem_of(op).startswith(("add", "badd")) :][:2] if stem_of(op) in _PRODUCTS else ()
        if factor := [each for each in factors if self._is_free(each)]:
            # Each term of the sums then moves as it would with the weight.
            return op(*(self._moved(each) if each is factor[0] else each for each in args), **kwargs)
        result = op(*args, **kwargs)
        first = result[0] if isinstance(result, tuple) else result
        if self._is_free(first):
            first.copy_(self.nudged(first))
        return result
