"""On processors without VNNI, torch's x86 kernels add pairs of products in 16 bits, which levels above 127 overflow."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from torch.nn import functional

_SUMMING = re.compile(r"quantized::(linear|conv[123]d)(_relu)?(\.new)?")
_HIGHEST_SAFE_LEVEL = 127


def has_overflowed(op: Any, args: Sequence[Any], result: Any) -> bool:
    """Whether torch's own result is more than a level away from what it gives for the same layer in floats."""
    if not (match := _SUMMING.fullmatch(op.name())) or not (args[0].int_repr() > _HIGHEST_SAFE_LEVEL).any():
        return False
    x, packed = args[0].dequantize(), args[1]
    weight, bias = packed.unpack()
    if match[1] == "linear":
        exact = functional.linear(x, weight.dequantize(), bias)
    else:
        count = x.dim() - 2  # A layer with one axis is packed as one with two.
        kernel = weight.dequantize().squeeze(2) if count == 1 else weight.dequantize()
        geometry = (each[-count:] for each in (packed.stride(), packed.padding(), packed.dilation()))
        exact = getattr(functional, match[1])(x, kernel, bias, *geometry, packed.groups())
    exact = exact.relu() if match[2] else exact
    levels = (exact / result.q_scale() + result.q_zero_point()).clamp(0, 255)
    return bool(((levels - result.int_repr()).abs() > 1).any())
