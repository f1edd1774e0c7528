"""What each op does to quantised tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from onnxport_torch._base import private
from onnxport_torch._stand_ins.quantised import fake, layers, recurrent
from onnxport_torch._stand_ins.quantised.tensors import Grid, Quantised
from onnxport_torch._stand_ins.tools.swapping import NoStandInError

Rule = Callable[..., Any]


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


MOVING = _names(
    "view reshape flatten unflatten squeeze unsqueeze permute transpose t T contiguous clone detach cpu expand repeat "
    "__getitem__ slice select narrow chunk split split_with_sizes unbind index_select gather flip view_as reshape_as "
    "max_pool1d max_pool2d max_pool3d quantized_max_pool2d channel_shuffle pixel_shuffle pixel_unshuffle "
    "upsample_nearest1d upsample_nearest2d upsample_nearest3d"
)
"""Their results are some of their input's values."""
AVERAGING = _names(
    "avg_pool1d avg_pool2d avg_pool3d adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d mean "
    "interpolate upsample_bilinear2d"
)
"""Their results are rounded to their input's grid."""
BY_ELEMENT = _names(
    "relu relu6 hardtanh clamp leaky_relu sigmoid tanh hardsigmoid gelu threshold quantized::relu6 quantized::clamp "
    "quantized::hardswish quantized::elu quantized::celu quantized::leaky_relu quantized::sigmoid quantized::threshold "
    "quantized::add_scalar quantized::add_scalar_relu quantized::mul_scalar quantized::mul_scalar_relu"
)
"""Functions of one level, of which there are few."""


def by_table(function: Rule, x: Quantised, *args: Any, **kwargs: Any) -> Quantised:
    """Runs torch's own kernel on every level."""
    with private.outside_the_capture():
        levels = torch.arange(256, dtype=torch.uint8)
        result = function(private.per_tensor_quantised(levels, x.grid.scale, x.grid.zero_point), *args, **kwargs)
        table, grid = result.int_repr(), Grid(result.q_scale(), result.q_zero_point())
        low, high = int(table[0]), int(table[-1])
        only_clamps = low <= high and torch.equal(table, levels.clamp(low, high))
    if only_clamps:
        return Quantised(x.levels if (low, high) == (0, 255) else x.levels.clamp(low, high), grid)
    return Quantised(table[x.levels.long()], grid)


def averaged(function: Rule, x: Quantised, *args: Any, **kwargs: Any) -> Quantised:
    """Means often lie halfway between two levels. torch then takes the even level, not the even step."""
    levels = function(x.steps(), *args, **kwargs) + x.grid.zero_point
    return Quantised(Grid(1.0, 0).at_steps(levels).levels, x.grid)


def _quantise(x: Tensor, scale: Any, zero_point: Any, dtype: torch.dtype) -> Quantised:
    if dtype != torch.quint8:
        raise NoStandInError(f"it quantises activations to {dtype}", "quantise them to torch.quint8")
    return Grid(float(scale), int(zero_point)).nearest(x)


def _in_floats(function: Rule) -> Rule:
    """For an op that takes the result's scale and zero point after the arguments of `function`."""

    def rule(*args: Any, **kwargs: Any) -> Quantised:
        ends = [
            kwargs.pop(name) for name in ("scale", "zero_point", "output_scale", "output_zero_point") if name in kwargs
        ]
        *operands, scale, zero_point = (*args, *ends)
        floats = [each.values() if isinstance(each, Quantised) else each for each in operands]
        return Grid(scale, zero_point).nearest(function(*floats, **kwargs))

    return rule


def _batch_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, variance: Tensor, eps: float
) -> Tensor:
    return F.batch_norm(x, mean, variance, weight, bias, eps=eps)


def _layer_norm(x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    return F.layer_norm(x, shape, weight, bias, eps)


def _joined(parts: Sequence[Quantised], dim: int = 0, scale: Any = None, zero_point: Any = None) -> Quantised:
    grid = parts[0].grid if scale is None else Grid(scale, zero_point)
    return Quantised(
        torch.cat([(each if each.grid == grid else grid.nearest(each.values())).levels for each in parts], dim), grid
    )


def _multiply(x: Quantised, y: Quantised, scale: float, zero_point: int) -> Quantised:
    return Grid(scale, zero_point).at_steps(x.steps() * y.steps() * (x.grid.scale * y.grid.scale / scale))


def _then_relu(rule: Rule, *args: Any, **kwargs: Any) -> Any:
    result = rule(*args, **kwargs)
    return result.rectified() if isinstance(result, Quantised) else result.relu()


_RECTIFIABLE: dict[str, Rule] = {
    "linear{}": layers.linear,
    "linear{}_dynamic": layers.dynamic_linear,
    "linear{}_dynamic_fp16": layers.half_linear,
    "add{}": _in_floats(torch.add),
    "mul{}": _multiply,
    "cat{}": _joined,
    **{f"conv{count}d{{}}": layers.convolution for count in (1, 2, 3)},
    **{f"batch_norm{axes}{{}}": _in_floats(_batch_norm) for axes in ("", "1d", "2d", "3d")},
}
RULES: dict[str, Rule] = {
    "quantize_per_tensor": _quantise,
    "fake_quantize_per_tensor_affine": fake.with_tensor_grid,
    "fake_quantize_per_channel_affine": fake.by_channel,
    "dequantize": Quantised.values,
    "int_repr": lambda x: x.levels.clone(),
    "q_scale": lambda x: x.grid.scale,
    "q_zero_point": lambda x: x.grid.zero_point,
    "is_quantized": lambda _: True,
    "dtype": lambda _: torch.quint8,
    "cat": _joined,
    "quantized::embedding_byte": layers.embedding,
    "quantized::layer_norm": _in_floats(_layer_norm),
    "quantized::group_norm": _in_floats(F.group_norm),
    "quantized::softmax": _in_floats(torch.softmax),
    "quantized::matmul": _in_floats(torch.matmul),
    **{f"quantized::conv_transpose{count}d": layers.transposed_convolution for count in (1, 2, 3)},
    **{f"quantized::{name.format('')}": rule for name, rule in _RECTIFIABLE.items()},
    **{
        f"quantized::{name.format('_relu')}": functools.partial(_then_relu, rule) for name, rule in _RECTIFIABLE.items()
    },
    **recurrent.RULES,
}
