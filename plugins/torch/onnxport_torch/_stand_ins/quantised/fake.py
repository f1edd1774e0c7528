"""Quantisation-aware training. Its modules keep their switches in buffers, which a capture cannot read."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.ao.quantization import FakeQuantize, FusedMovingAvgObsFakeQuantize

from onnxport_torch._stand_ins.tools.operators import define
from onnxport_torch._stand_ins.tools.swapping import NoStandInError, swapped


def _run(x: Tensor, scale: Tensor, zero_point: Tensor, axis: int | None, low: int, high: int) -> Tensor:
    if axis is None:
        return torch.fake_quantize_per_tensor_affine(x, scale, zero_point, low, high)
    return torch.fake_quantize_per_channel_affine(x, scale, zero_point, axis, low, high)


# torch's own op cannot be traced if the scale is a tensor.
_FAKE_QUANTISE = define(
    "fake_quantise(Tensor input, Tensor scale, Tensor zero_point, int? axis, int low, int high) -> Tensor",
    _run,
    lambda x, *_: torch.empty_like(x),
)


def with_tensor_grid(x: Tensor, scale: Any, zero_point: Any, quant_min: int, quant_max: int) -> Any:
    """`torch.fake_quantize_per_tensor_affine`."""
    grid = torch.as_tensor(scale), torch.as_tensor(zero_point, dtype=torch.int32)
    return _FAKE_QUANTISE(x, *grid, None, quant_min, quant_max)


def by_channel(input: Tensor, scale: Tensor, zero_point: Tensor, axis: int, quant_min: int, quant_max: int) -> Any:
    """`torch.fake_quantize_per_channel_affine`."""
    return _FAKE_QUANTISE(input, scale, zero_point, axis, quant_min, quant_max)


def _grid(module: Any) -> tuple[Tensor, Tensor]:
    """The scale and the zero point. The fused kernel works them out anew from the observed range on each call."""
    scale, zero_point = module.scale.detach().clone(), module.zero_point.detach().clone()
    if isinstance(module, FusedMovingAvgObsFakeQuantize):
        observer: Any = module.activation_post_process
        low, high = observer.min_val.clone(), observer.max_val.clone()
        settings: Any = 0.0, observer.quant_min, observer.quant_max, 0, module.is_per_channel, module.is_symmetric_quant
        off, on = torch.tensor([0]), torch.tensor([1])
        torch.fused_moving_avg_obs_fake_quant(
            torch.zeros(low.numel(), 1), off, on, low, high, scale, zero_point, *settings
        )
    return scale, zero_point


def _frozen(module: Any) -> contextlib.AbstractContextManager[None]:
    observes, rounds = bool(module.observer_enabled[0]), bool(module.fake_quant_enabled[0])
    grid = _grid(module) if rounds and not observes else None
    limits = module.activation_post_process.quant_min, module.activation_post_process.quant_max

    def forward(_original: Any, x: Tensor) -> Tensor:
        if not rounds:
            return x
        if grid is None:
            raise NoStandInError(
                "a quantisation observer is on, so the model keeps state from call to call",
                "call model.apply(torch.ao.quantization.disable_observer)",
            )
        rounded: Tensor = _FAKE_QUANTISE(x, *grid, module.ch_axis if module.is_per_channel else None, *limits)
        return rounded

    return swapped(module, "forward", forward)


@contextlib.contextmanager
def frozen_observers(model: nn.Module) -> Iterator[None]:
    known = (FakeQuantize.forward, FusedMovingAvgObsFakeQuantize.forward)
    with contextlib.ExitStack() as stack:
        for module in model.modules():
            if isinstance(module, FakeQuantize) and type(module).forward in known:
                stack.enter_context(_frozen(module))
        yield
