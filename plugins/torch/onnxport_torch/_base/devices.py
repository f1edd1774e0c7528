"""What it takes for a model on a GPU to be a reference."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from onnxport_torch._base import private


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """Keeps float32 products out of TF32 and bfloat16, whose error would pass for the model's rounding noise."""
    cuda, cudnn, mkldnn = torch.backends.cuda, torch.backends.cudnn, torch.backends.mkldnn
    switches: list[Any] = [cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv, mkldnn.rnn]  # type: ignore[attr-defined]
    before = [each.fp32_precision for each in switches]

    def switch_off() -> None:
        for each in switches:
            each.fp32_precision = "ieee"

    # torch has two older switches as well, and raises on reading one that contradicts the newer ones.
    switch_off()
    for_products = torch.get_float32_matmul_precision()
    try:
        for_cudnn = cudnn.allow_tf32
    except RuntimeError:
        for_cudnn = True
    try:
        torch.set_float32_matmul_precision("highest")
        private.allow_tf32_in_cudnn(False)
        switch_off()
        yield
    finally:
        torch.set_float32_matmul_precision(for_products)
        private.allow_tf32_in_cudnn(for_cudnn)
        for each, precision in zip(switches, before, strict=True):
            each.fp32_precision = "none"  # It then follows the switch above it again, if it did.
            if each.fp32_precision != precision:
                each.fp32_precision = precision


def beside_the_weights(model: Any, tensors: list[torch.Tensor]) -> list[torch.Tensor] | None:
    """`tensors` on the model's device. None if one is there: others may be elsewhere on purpose, as lengths are."""
    weights = [*model.parameters(), *model.buffers()] if isinstance(model, torch.nn.Module) else []
    devices = {weight.device for weight in weights}
    if len(devices) > 1:  # A model on a GPU may keep a counter on the CPU.
        devices.discard(torch.device("cpu"))
    if len(devices) != 1 or any(tensor.device in devices or tensor.is_meta for tensor in tensors):
        return None
    (device,) = devices
    return None if device.type == "meta" else [tensor.to(device) for tensor in tensors]
