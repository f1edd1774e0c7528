"""A quantised tensor as integers on a grid, and the ops on those that ONNX has."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from onnxport_torch._stand_ins.tools.operators import define


def _quantise(steps: Tensor, zero_point: Tensor) -> Tensor:
    return (steps.round() + zero_point).clamp(0, 255).to(torch.uint8)


def _convolve(x: Tensor, x_zero: Tensor, weight: Tensor, *settings: Any) -> Tensor:
    stride, padding, dilation, groups = settings
    centred = x.double() - x_zero, weight.double() - WEIGHT_ZERO
    return torch.convolution(*centred, None, stride, padding, dilation, False, [0] * len(stride), groups).int()


def _multiply(x: Tensor, x_zero: Tensor, y: Tensor, y_zero: Tensor) -> Tensor:
    return ((x.double() - x_zero) @ (y.double() - y_zero)).int()


WEIGHT_ZERO = 128
"""Weights are stored unsigned: on processors without VNNI, ONNX Runtime's sums of signed ones saturate."""
quantise = define("quantise(Tensor steps, Tensor zero_point) -> Tensor", _quantise)
dequantise = define(
    "dequantise(Tensor levels, Tensor scale, Tensor zero_point) -> Tensor",
    lambda levels, scale, zero_point: (levels.float() - zero_point) * scale,
)
convolve = define(
    "integer_convolution(Tensor input, Tensor zero_point, Tensor weight, int[] stride, int[] padding, int[] dilation, "
    "int groups) -> Tensor",
    _convolve,
)
multiply = define("integer_product(Tensor x, Tensor x_zero, Tensor y, Tensor y_zero) -> Tensor", _multiply)


@dataclass(frozen=True)
class Grid:
    scale: float
    zero_point: int

    @property
    def zero(self) -> Tensor:
        return torch.tensor(self.zero_point, dtype=torch.uint8)

    def nearest(self, x: Tensor) -> Quantised:
        """torch multiplies by the inverse of the scale, and a division would sometimes round the other way."""
        return self.at_steps(x * float(1 / np.float32(self.scale)))

    def at_steps(self, steps: Tensor) -> Quantised:
        return Quantised(quantise(steps, self.zero), self)


@dataclass(frozen=True)
class Quantised:
    levels: Tensor
    """Unsigned bytes."""
    grid: Grid

    def values(self) -> Tensor:
        values: Tensor = dequantise(self.levels, torch.tensor(self.grid.scale, dtype=torch.float32), self.grid.zero)
        return values

    def steps(self) -> Tensor:
        """How far each is from zero, in units of the scale."""
        return self.levels.float() - self.grid.zero_point

    def rectified(self) -> Quantised:
        return Quantised(self.levels.clamp(min=self.grid.zero_point), self.grid) if self.grid.zero_point else self
