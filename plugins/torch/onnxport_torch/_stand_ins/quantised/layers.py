"""Quantised layers with weights: sums of integers, which are then scaled."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from onnxport_torch._base import private
from onnxport_torch._stand_ins.quantised.tensors import WEIGHT_ZERO, Grid, Quantised, convolve, multiply, quantise
from onnxport_torch._stand_ins.tools.swapping import NoStandInError

# fbgemm's smallest scale, as it stores it.
_SMALLEST_SCALE = float(np.float32(6.1e-5))


@dataclass(frozen=True)
class Weights:
    levels: Tensor
    """Unsigned. Those of a linear layer are transposed."""
    zero_points: Tensor
    scales: Tensor
    bias: Tensor | None

    @functools.cached_property
    def is_symmetric(self) -> bool:
        with private.outside_the_capture():
            return bool((self.zero_points == WEIGHT_ZERO).all())


def unpacked(packed: Any) -> Weights:
    with private.outside_the_capture():
        weight, bias = packed.unpack()
        if weight.dtype != torch.qint8:
            raise NoStandInError(f"a layer has weights of {weight.dtype}", "quantise them to torch.qint8")
        if weight.qscheme() in (torch.per_tensor_affine, torch.per_tensor_symmetric):
            scales, zero_points = torch.tensor(weight.q_scale()), torch.tensor(weight.q_zero_point())
        else:
            scales, zero_points = weight.q_per_channel_scales(), weight.q_per_channel_zero_points()
        levels, zero_points = ((each.int() + WEIGHT_ZERO).byte() for each in (weight.int_repr(), zero_points))
        levels = (levels.T if levels.dim() == 2 else levels).contiguous()
        return Weights(levels, zero_points, scales.float(), None if bias is None else bias.detach().clone())


def _is_qnnpack() -> bool:
    """That engine keeps a bias as an integer, and never narrows the range of activations."""
    return torch.backends.quantized.engine == "qnnpack"


def _requantised(sums: Tensor, x: Quantised, weights: Weights, result: Grid, axes_after: int = 0) -> Quantised:
    with private.outside_the_capture():
        unit = (weights.scales * x.grid.scale).view(-1, *[1] * axes_after)
        bias = None if weights.bias is None else weights.bias.view(-1, *[1] * axes_after) / unit
        if bias is not None and _is_qnnpack():
            bias = bias.round()
        factor = unit / torch.tensor(result.scale)
    return result.at_steps((sums.float() if bias is None else sums.float() + bias) * factor)


def linear(x: Quantised, packed: Any, scale: float, zero_point: int) -> Quantised:
    weights = unpacked(packed)
    sums = multiply(x.levels, x.grid.zero, weights.levels, weights.zero_points)
    return _requantised(sums, x, weights, Grid(scale, zero_point))


def _geometry(packed: Any, count: int) -> list[list[int]]:
    """A layer with one axis is packed as one with two."""
    return [each[-count:] for each in (packed.stride(), packed.padding(), packed.dilation(), packed.output_padding())]


def _convolved(x: Quantised, packed: Any, weights: Weights) -> Tensor:
    count = x.levels.dim() - 2
    with private.outside_the_capture():
        stride, padding, dilation, extra = _geometry(packed, count)
        groups, transposed = packed.groups(), packed.transpose()
        levels = weights.levels.squeeze(2) if count == 1 else weights.levels
        zero_points = weights.zero_points.view(-1, *[1] * (count + (not transposed)))
    if weights.is_symmetric and not transposed:
        sums: Tensor = convolve(x.levels, x.grid.zero, levels, stride, padding, dilation, groups)
        return sums
    # ConvInteger can do neither. Sums of whole numbers are exact in float32 up to 2 ** 24.
    if transposed and groups > 1 and zero_points.numel() > 1:
        raise NoStandInError("a grouped, transposed convolution is quantised by channel", "quantise it by tensor")
    return torch.convolution(
        x.steps(), levels.float() - zero_points, None, stride, padding, dilation, transposed, extra, groups
    )


def convolution(x: Quantised, packed: Any, scale: float, zero_point: int) -> Quantised:
    weights = unpacked(packed)
    return _requantised(_convolved(x, packed, weights), x, weights, Grid(scale, zero_point), x.levels.dim() - 2)


def transposed_convolution(x: Quantised, packed: Any, scale: float, zero_point: int) -> Quantised:
    """Some of torch's engines get this op wrong for some channel counts, and no file could match them."""
    count = x.levels.dim() - 2
    with private.outside_the_capture():
        weight, bias = packed.unpack()
        stride, padding, dilation, extra = _geometry(packed, count)
        shape = (2, weight.shape[0], *(2 + 2 * each for each in padding))
        levels = torch.randint(64, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
        sample = private.per_tensor_quantised(levels, x.grid.scale, 32)
        kernel = weight.dequantize().squeeze(2) if count == 1 else weight.dequantize()
        exact = torch.convolution(
            sample.dequantize(), kernel, bias, stride, padding, dilation, True, extra, packed.groups()
        )
        step = float(exact.abs().max()) / 100 or 1.0
        own = getattr(torch.ops.quantized, f"conv_transpose{count}d")(sample, packed, step, 128).dequantize()
        if not torch.allclose(own, exact, rtol=0, atol=step):
            raise NoStandInError(
                f"torch's {torch.backends.quantized.engine} engine miscalculates this transposed convolution",
                "leave that layer unquantised, with qconfig = None",
            )
    return convolution(x, packed, scale, zero_point)


def _grid_for(x: Tensor, top: int) -> tuple[Tensor, Tensor]:
    """The scale and the zero point that spread `x` and zero over the levels from 0 to `top`."""
    low, high = x.amin().clamp(max=0).double(), x.amax().clamp(min=0).double()
    exact = (high - low) / top
    exact = torch.where(exact.float().reciprocal().isinf(), 0.1, exact)
    zero_point = (-low / exact).round().clamp(0, top)
    return exact.clamp(min=_SMALLEST_SCALE).float(), zero_point.to(torch.uint8)


def dynamic_linear(x: Tensor, packed: Any, reduce_range: bool = False) -> Tensor:
    return dynamic_product(x, unpacked(packed), reduce_range)


def dynamic_product(x: Tensor, weights: Weights, reduce_range: bool) -> Tensor:
    scale, zero_point = _grid_for(x, 127 if reduce_range and not _is_qnnpack() else 255)
    # One rounding, as in the kernel's fused multiply-add.
    steps = (x.double() * scale.reciprocal().double() + zero_point.double()).float()
    levels = quantise(steps, torch.tensor(0, dtype=torch.uint8))
    product: Tensor = multiply(levels, zero_point, weights.levels, weights.zero_points).float() * (
        scale * weights.scales
    )
    return product if weights.bias is None else product + weights.bias


def half_linear(x: Tensor, packed: Any) -> Tensor:
    """Only the weights are rounded to float16."""
    with private.outside_the_capture():
        weight, bias = packed.unpack()
        weight = weight.half()
    return torch.nn.functional.linear(x, weight.float(), bias)


def embedding(packed: Any, indices: Tensor, pruned_weights: bool = False) -> Tensor:
    with private.outside_the_capture():
        weight = torch.ops.quantized.embedding_bag_unpack(packed)
        levels, scales = weight.int_repr(), weight.q_per_channel_scales().float()[:, None]
        offsets = -weight.q_per_channel_zero_points().float()[:, None] * scales
    rows: Sequence[Tensor] = [torch.nn.functional.embedding(indices, each) for each in (levels, scales, offsets)]
    return rows[0].float() * rows[1] + rows[2]
