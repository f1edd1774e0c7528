"""torch's functions that would fix a size, written with ones that do not."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from onnxport_torch._base import private
from onnxport_torch._flow import indexing, pooling
from onnxport_torch._flow.recording.facts import Facts
from onnxport_torch._flow.recording.lists import SYMBOLIC, as_tensor, larger, smaller, truth
from onnxport_torch._flow.recording.weights import Weights
from onnxport_torch._flow.resizing import resize


def _linspace(start: Any, end: Any, steps: Any, *, dtype: torch.dtype | None = None, **placement: Any) -> torch.Tensor:
    start, end = as_tensor(start).double(), as_tensor(end).double()
    share = torch.arange(steps, dtype=torch.float64, device=placement.get("device")) / larger(steps - 1, 1)
    exact: torch.Tensor = start + (end - start) * share
    if dtype is not None and not dtype.is_floating_point:
        raise NotImplementedError("linspace of integers over a dynamic size")
    return exact.to(dtype or torch.get_default_dtype())


def _affine_grid(theta: torch.Tensor, size: Sequence[Any], align_corners: bool | None = None) -> torch.Tensor:
    """Rounds where torch does, since sampling magnifies a difference in the last digit."""

    def positions(count: Any) -> Any:
        last, index = count - 1, torch.arange(count, device=theta.device)
        step = (2 / as_tensor(larger(last, 1)).to(theta.dtype)).double()
        spaced = torch.where(index < count // 2, step * index - 1, 1 - step * (last - index)).to(theta.dtype)
        return spaced * smaller(last, 1) if align_corners else spaced * last / count

    sides = size[2:]
    axes = [positions(count).reshape(count, *[1] * (len(sides) - axis - 1)) for axis, count in enumerate(sides)]
    points = torch.stack([each.expand(*sides) for each in (*reversed(axes), theta.new_ones(()))], -1)
    return (points.flatten(0, -2) @ theta.mT).reshape(theta.shape[0], *sides, len(sides))


def _istft(
    input: torch.Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: torch.Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: Any = None,
    return_complex: bool = False,
) -> torch.Tensor:
    if return_complex:
        return NotImplemented  # type: ignore[no-any-return]
    hop, width = hop_length or n_fft // 4, win_length or n_fft
    spectrum = (input if input.dim() == 3 else input[None])[:, : n_fft // 2 + 1]
    frames = torch.fft.irfft(spectrum, n_fft, 1, "ortho" if normalized else "backward")
    window = frames.new_ones(width) if window is None else window
    window = functional.pad(window, ((n_fft - width) // 2, (n_fft - width + 1) // 2))[:, None]
    shifts = torch.eye(n_fft, dtype=frames.dtype, device=frames.device)[:, None]

    def overlapped(pieces: torch.Tensor) -> torch.Tensor:
        return functional.conv_transpose1d(pieces, shifts, stride=hop)[:, 0]

    wave, envelope = overlapped(frames * window), overlapped(torch.ones_like(frames[:1]) * window.square())
    start = n_fft // 2 if center else 0
    count = wave.shape[1] - 2 * start if length is None else length
    # Where `length` goes beyond the last frame, torch fills in zeros.
    index = torch.arange(count, device=wave.device) + start
    inside = index.clamp(max=wave.shape[1] - 1)
    result = torch.where(index == inside, wave.index_select(1, inside) / envelope.index_select(1, inside), 0)
    return result if input.dim() == 3 else result[0]


def _logspace(start: Any, end: Any, steps: Any, base: float = 10.0, *, dtype: Any = None, **placement: Any) -> Any:
    return (base ** _linspace(start, end, steps, dtype=torch.float64, **placement)).to(
        dtype or torch.get_default_dtype()
    )


def _cosine_window(*weights: float) -> Callable[..., Any]:
    def window(
        length: Any, periodic: bool = True, *others: Any, dtype: Any = None, device: Any = None, **rest: Any
    ) -> Any:
        if others or rest.keys() - {"requires_grad"}:
            return NotImplemented
        angles = (
            torch.arange(length, dtype=torch.float64, device=device) * (2 * math.pi) / larger(length - 1 + periodic, 1)
        )
        total = sum(weight * torch.cos(angles * order) for order, weight in enumerate(weights))
        return torch.where(as_tensor(length) == 1, 1, total).to(dtype or torch.get_default_dtype())

    return window


_QUESTIONS = (torch.Tensor.__bool__, torch.Tensor.is_nonzero, torch.is_nonzero)
_READS = (torch.Tensor.item, torch.Tensor.tolist)
_INDEXING: dict[Any, Callable[..., Any]] = {
    torch.Tensor.__getitem__: indexing.read,
    torch.Tensor.__setitem__: indexing.write,
}
_WITH_DYNAMIC_SIZES: dict[Any, Callable[..., Any]] = {
    torch.linspace: _linspace,
    functional.affine_grid: _affine_grid,
    torch.affine_grid_generator: _affine_grid,
    torch.logspace: _logspace,
    torch.hann_window: _cosine_window(0.5, -0.5),
    torch.hamming_window: _cosine_window(0.54, -0.46),
    torch.blackman_window: _cosine_window(0.42, -0.5, 0.08),
    **pooling.KERNELS,
    torch.istft: _istft,
    torch.Tensor.istft: _istft,
}


def _is_dynamic(value: Any) -> bool:
    return any(isinstance(each, SYMBOLIC) for each in (value.shape if torch.is_tensor(value) else [value]))


def _view(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    """torch cannot prove that a view fits sizes that are only known at run time. The model has shown that it does."""
    try:
        return tensor.view(*args, **kwargs)
    except ValueError:
        if kwargs or not has_free_unbacked_symbols(
            [*tensor.shape, *(each for each in private.tree_leaves(args) if isinstance(each, torch.SymInt))]
        ):
            raise
    return tensor.reshape(*args)


def _replaced(function: Any, args: Any, kwargs: Any) -> Any:
    if function is torch.Tensor.view:
        return _view(*args, **kwargs)
    if function in _INDEXING:
        return _INDEXING[function](*args)
    if function in _WITH_DYNAMIC_SIZES and any(map(_is_dynamic, private.tree_leaves((args, kwargs)))):
        return _WITH_DYNAMIC_SIZES[function](*args, **kwargs)
    return NotImplemented


class Kernels(TorchFunctionMode):
    """Also tells `facts` when a question comes from inside an op."""

    def __init__(self, facts: Facts, weights: Weights) -> None:
        super().__init__()
        self._facts, self._weights = facts, weights

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _QUESTIONS:
            with self:
                return bool(truth(args[0]))
        if func in _READS and (value := self._weights.value_of(args[0], func)) is not NotImplemented:
            return value
        was_inside, self._facts.inside_op = self._facts.inside_op, True
        try:
            is_resize = func is functional.interpolate
            result = resize(self._facts, *args, **kwargs) if is_resize else _replaced(func, args, kwargs)
            result = func(*args, **kwargs) if result is NotImplemented else result
        finally:
            self._facts.inside_op = was_inside
        if func in _READS:
            self._facts.read_from_data.update(
                each.node.expr for each in private.tree_leaves(result) if _is_dynamic(each)
            )
        self._weights.follow(func, args, kwargs, result)
        return result
