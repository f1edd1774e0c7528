"""Notices when a plain capture follows one side of a branch on a size, or takes a size's formula for a number."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import sympy
import torch

from onnxport_torch._base import private
from onnxport_torch._capture.axes import Input
from onnxport_torch._flow.source import is_check, is_installed, is_models
from onnxport_torch._flow.recording.facts import asker, holds_from_two, is_condition, users_frame
from onnxport_torch._flow.refusal import Site


@contextlib.contextmanager
def frozen_branches(model: torch.nn.Module, inputs: Sequence[Input]) -> Iterator[list[Site]]:
    """The list gets each such place of the last capture of `model`."""
    found: list[Site] = []
    ranges: dict[Any, range] = {}
    required: set[Any] = set()

    def evaluate(original: Any, formula: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_condition(formula):
            is_pinned = formula.free_symbols & required and private.decided(original.__self__, formula) is None
            if is_pinned and (frame := users_frame()):
                found.append(Site(frame.f_code.co_filename, frame.f_lineno))
            return original(formula, *args, **kwargs)
        frame = asker()
        if frame is not None and is_models(frame.f_code.co_filename):
            site = Site(frame.f_code.co_filename, frame.f_lineno)
            if site not in found and _is_open(formula, site, original.__self__, ranges):
                found.append(site)
        return original(formula, *args, **kwargs)

    def watch(_: object, tensors: Sequence[Any]) -> None:
        if not torch.compiler.is_exporting():
            return
        found.clear()
        for tensor, each in zip(tensors, inputs, strict=True):
            for index, axis in each.axes.items():
                if not isinstance(size := tensor.shape[index], torch.SymInt):
                    continue
                required.update(() if axis.optional else size.node.expr.free_symbols)
                if axis.plain:
                    ranges[size.node.expr] = range(axis.plain.minimum, (axis.plain.maximum or 2**62) + 1)
        if any(each.axes for each in inputs):
            stack.enter_context(private.overriding(private.active_fake_mode().shape_env, evaluate=evaluate))

    with contextlib.ExitStack() as stack, model.register_forward_pre_hook(watch):
        yield found


def _is_open(formula: Any, site: Site, env: Any, ranges: dict[Any, range]) -> bool:
    """Whether sizes that the user allows lead to both sides, and the model goes on along both."""
    symbols = formula.free_symbols
    if not symbols or not symbols <= env.backed_var_to_val.keys():
        return False
    if holds_from_two(formula) is not None:
        is_open = not is_installed(site.file)
    else:
        is_open = private.decided(env, formula) is None
    if is_open and len(symbols) == 1 and (allowed := ranges.get(symbol := next(iter(symbols)))):
        numbers = [*map(int, formula.atoms(sympy.Integer)), allowed[0], allowed[-1], int(env.backed_var_to_val[symbol])]
        sizes = {abs(number) + step for number in numbers for step in range(-2, 9)}
        with contextlib.suppress(ArithmeticError):
            is_open = len({formula.xreplace({symbol: sympy.Integer(size)}) for size in sizes if size in allowed}) > 1
    return is_open and not is_check(site.file, site.line)
