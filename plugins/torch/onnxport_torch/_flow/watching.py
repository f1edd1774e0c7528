"""Notices when a plain capture follows just one side of the model's branch on a size."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import sympy
import torch

from onnxport_torch._base import private
from onnxport_torch._capture.axes import Input
from onnxport_torch._flow.python.source import is_check, is_models
from onnxport_torch._flow.recording.facts import asker, holds_from_two
from onnxport_torch._flow.recording.regions import is_installed
from onnxport_torch._flow.refusal import Site


@contextlib.contextmanager
def frozen_branches(model: torch.nn.Module, inputs: Sequence[Input]) -> Iterator[list[Site]]:
    """The list gets each such branch of the last capture of `model`."""
    found: list[Site] = []
    ranges: dict[Any, range] = {}

    def evaluate(original: Any, formula: Any, *args: Any, **kwargs: Any) -> Any:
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
                if axis.plain and isinstance(size := tensor.shape[index], torch.SymInt):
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
