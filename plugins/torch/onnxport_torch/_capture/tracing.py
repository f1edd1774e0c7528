"""Runs torch.export, and explains its failures."""

from __future__ import annotations

import contextlib
import linecache
import re
import traceback
from collections.abc import Callable, Collection, Sequence

import torch
from torch.export import ExportedProgram

from onnxport import InputError, OnnxportError, UnsupportedError
from onnxport_torch._base import private
from onnxport_torch._base.call import FlatModel, left_as_it_was
from onnxport_torch._capture.economy import sparing_work
from onnxport_torch._capture.exporting_flag import answering_by_place
from onnxport_torch._capture.grad_mode import record_grad_mode
from onnxport_torch._capture.locations import is_users, record_lines
from onnxport_torch._capture.recurrent import free_sequence_lengths
from onnxport_torch._capture.repeats import reusing_layers
from onnxport_torch._stand_ins.installing import stand_ins
from onnxport_torch._stand_ins.tools.swapping import NoStandInError

Tracer = Callable[[FlatModel, Sequence[torch.Tensor], Sequence[Collection[int]]], ExportedProgram]
_LONGEST_REASON = 300
# By a pattern in torch's error: what happened, if torch's own words would not help, and what to try.
_ADVICE = {
    r"DataDependent|data-dependent": (
        "Python needs a value here that depends on a tensor's data",
        "keep the value in a tensor, or move this step to a function with a source file (no generator or property)",
    ),
    r"\.numpy\(\)|data pointer|data_ptr": (
        "the code reads a tensor's data outside torch",
        "write this step with torch's ops, or as a torch.library custom op with a translator",
    ),
    r"fake impl|no fake|meta kernel|Meta kernel": (None, "give the op its shapes with torch.library.register_fake"),
    r"": (None, "rewrite this step so that torch.export.export accepts it"),
}


def trace(
    module: FlatModel,
    tensors: Sequence[torch.Tensor],
    free: Sequence[Collection[int]],
    *,
    oblivious: bool = False,
) -> ExportedProgram:
    """Captures `module(*tensors)` with these axes of each tensor free, as far as the module lets them be."""
    shapes = tuple(dict.fromkeys(axes, torch.export.Dim.AUTO) or None for axes in free)
    # torch fixes an axis of size 0 or 1 unless it is told to be oblivious.
    small = any(tensor.shape[axis] < 2 for tensor, axes in zip(tensors, free, strict=True) for axis in axes)
    # Copies, or torch would take a tensor that is passed twice for one input, and keep to the example's strides.
    copies = tuple(tensor.detach().clone(memory_format=torch.contiguous_format) for tensor in tensors)
    with (
        left_as_it_was(module),
        module.register_forward_pre_hook(record_lines),
        module.register_forward_pre_hook(record_grad_mode),
        free_sequence_lengths(),
        stand_ins(module),
        sparing_work(),
        contextlib.nullcontext() if oblivious else reusing_layers(module, free),
        answering_by_place(),
        # Where opt_einsum is installed, its search for the best order would fix every size.
        torch.backends.opt_einsum.flags(enabled=False),
        private.SHAPE_CONFIG.patch(backed_size_oblivious=small or oblivious),
    ):
        return torch.export.export(module, copies, dynamic_shapes=(shapes,) if any(shapes) else None, strict=False)


def first_line(error: BaseException) -> str:
    lines = str(error).strip().splitlines() or [""]
    line = lines[-1] if "TorchScript" in lines[0] else lines[0]  # Its interpreter puts a traceback first.
    return f"{type(error).__name__}: {line[:_LONGEST_REASON]}"


def _at(frame: traceback.FrameSummary) -> str:
    return f"\n  at {frame.filename}:{frame.lineno}: {linecache.getline(frame.filename, frame.lineno or 0).strip()}"


def users_line(error: BaseException) -> str:
    frames = [*traceback.extract_tb(error.__traceback__), *(getattr(error, "real_stack", None) or ())]
    frame = next((frame for frame in reversed(frames) if is_users(frame.filename)), None)
    return _at(frame) if frame else ""


class RejectedExampleError(InputError):
    """No way of capturing the model can help."""


def rejected(error: Exception) -> InputError:
    return RejectedExampleError(f"the model fails on the example inputs: {first_line(error)}{users_line(error)}")


def not_captured(error: Exception) -> OnnxportError:
    text = f"{type(error).__name__} {error}"
    reason, remedy = next(advice for pattern, advice in _ADVICE.items() if re.search(pattern, text))
    if isinstance(error, NoStandInError):
        reason, remedy = str(error) + f"\n  at {error.place}" * bool(error.place), error.remedy
    return UnsupportedError(
        f"torch.export cannot capture the model: {reason or first_line(error)}{users_line(error)}\n  try: {remedy}"
    )


def users_line_of(size: int | torch.SymInt) -> str:
    """Where the model fixed a size that was meant to be dynamic, if torch knows."""
    if isinstance(size, int):
        return ""
    place = size.node.shape_env.replacements_slocs.get(private.first_formula(size.node))
    frame = getattr(place, "framework_loc", None)
    if isinstance(frame, traceback.FrameSummary) and is_users(frame.filename):
        return _at(frame)
    return ""
