"""What the ops that slide a window over an image share."""

from __future__ import annotations

from typing import Literal, TypeAlias

from onnxport import Builder, InputError, Value

Layout: TypeAlias = Literal["NCW", "NCHW", "NCDHW", "NWC", "NHWC", "NDHWC"] | None

TUNING = ["workspace", "cudnn_tune", "cudnn_off"]
"""Attributes of convolutions that only choose an algorithm."""


def channels_first(op: Builder, x: Value, layout: Layout) -> Value:
    """`x`, an image or a filter in `layout`, in the only layout that ONNX has."""
    return op.move_axis(x, -1, 1) if layout and layout.endswith("C") else x


def in_layout(op: Builder, x: Value, layout: Layout) -> Value:
    """The inverse of `channels_first`."""
    return op.move_axis(x, 1, -1) if layout and layout.endswith("C") else x


def spatial_axes(x: Value, kernel: tuple[int, ...] | None = None) -> list[int]:
    """The axes after batch and channel, of which there must be one for each side of `kernel`."""
    if x.rank < 3 or (kernel is not None and x.rank != len(kernel) + 2):
        needed = "at least 3" if kernel is None else f"{len(kernel) + 2}, for the kernel {kernel}"
        raise InputError(f"its input has the shape {x.shape}, but the number of axes must be {needed}")
    return list(range(2, x.rank))


def per_axis(name: str, given: tuple[int, ...], kernel: tuple[int, ...], least: int) -> list[int]:
    """An attribute with a value for each side of `kernel`. Its default is also the least that it can be."""
    values = list(given[: len(kernel)]) or [least] * len(kernel)
    if len(values) != len(kernel) or min(values, default=least) < least:
        raise InputError(f"{name}={given} must hold {len(kernel)} numbers of at least {least}")
    return values
