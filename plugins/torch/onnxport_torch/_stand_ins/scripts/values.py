"""What the interpreter holds in place of some of TorchScript's values."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch

# TorchScript knows these by their positions.
DTYPES = (
    *(torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.float16, torch.float32, torch.float64),
    *(torch.complex32, torch.complex64, torch.complex128, torch.bool, torch.qint8, torch.quint8, torch.qint32),
    torch.bfloat16,
)
LAYOUTS = (torch.strided, torch.sparse_coo, torch.sparse_csr)
MEMORY_FORMATS = (torch.contiguous_format, torch.preserve_format, torch.channels_last, torch.channels_last_3d)


@dataclass(frozen=True)
class Count:
    """A size that `torch.jit.trace` turned into a tensor. It stays a number for as long as it can."""

    number: Any


def uncounted(item: Any) -> Any:
    return torch.scalar_tensor(item.number, dtype=torch.int64) if isinstance(item, Count) else item


def plain(item: Any) -> Any:
    """`item` as torch's ops take it."""
    if isinstance(item, dict):
        return {key: plain(each) for key, each in item.items()}
    if isinstance(item, list):
        return list(map(plain, item))
    return tuple(map(plain, item)) if type(item) is tuple else uncounted(item)
