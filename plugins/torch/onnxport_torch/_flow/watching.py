"""Notices when a plain capture follows one side of a branch on a size, or takes a size's formula for a number."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import sympy
import torch

from onnxport_torch._base import private
from onnxport_torch._capture.axes import Axis, Input, example_sizes
from onnxport_torch._flow.places.refusal import Site
from onnxport_torch._flow.places.source import is_check, is_installed, is_models, only_lays_out
from onnxport_torch._flow.recording.facts import asker, holds_from_two, is_condition, unless_it_is_one, users_frame


class FrozenBranch(BaseException):
    """Ends a capture that would be thrown away. It is no `Exception`, so that the model does not catch it."""

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self.site = site


@contextlib.contextmanager
def watching_branches(model: torch.nn.Module, inputs: Sequence[Input], *, stop: bool) -> Iterator[None]:
    """With `stop`, raises `FrozenBranch` at the first that matters."""
    seen: set[tuple[Site, Any]] = set()
    asked: set[Any] = set()
    axes: dict[Any, Axis] = {}

    def evaluate(original: Any, formula: Any, *args: Any, **kwargs: Any) -> Any:
        if stop and formula not in asked:
            asked.add(formula)
            if _is_one_by_chance(formula, original.__self__, axes) and (frame := users_frame()):
                raise FrozenBranch(Site(frame.f_code.co_filename, frame.f_lineno))
        frame = asker() if is_condition(formula) else users_frame() if formula.free_symbols else None
        if frame is not None and is_models(frame.f_code.co_filename):
            site = Site(frame.f_code.co_filename, frame.f_lineno)
            if is_condition(formula) and only_lays_out(site.file, site.line):
                return sympy.false  # Both sides compute the same, so torch need not remember the question.
            is_new = stop and (site, formula) not in seen and _matters(formula, site, original.__self__, axes)
            if is_new and _varies(formula, axes, example_sizes(inputs)) and not is_check(site.file, site.line):
                raise FrozenBranch(site)
            seen.add((site, formula))
        return original(formula, *args, **kwargs)

    def watch(_: object, tensors: Sequence[Any]) -> None:
        if not torch.compiler.is_exporting() or not any(each.axes for each in inputs):
            return
        seen.clear()
        asked.clear()
        axes.clear()
        for tensor, each in zip(tensors, inputs, strict=True):
            sizes = ((tensor.shape[index], axis) for index, axis in each.axes.items())
            axes.update((size.node.expr, axis) for size, axis in sizes if isinstance(size, torch.SymInt))
        stack.enter_context(private.overriding(private.active_fake_mode().shape_env, evaluate=evaluate))

    with contextlib.ExitStack() as stack, model.register_forward_pre_hook(watch):
        yield


def _is_one_by_chance(formula: Any, env: Any, axes: dict[Any, Axis]) -> bool:
    is_asked_for = formula.free_symbols <= axes.keys()
    is_one = is_asked_for and unless_it_is_one(formula, env.backed_var_to_val) is not None
    return is_one and private.decided(env, formula) is None


def _matters(formula: Any, site: Site, env: Any, axes: dict[Any, Axis]) -> bool:
    symbols = formula.free_symbols
    if not symbols or not symbols <= axes.keys():
        return False
    if not is_condition(formula):
        return not all(axes[each].optional for each in symbols)
    # torch settles some conditions by what it has assumed, such as that no size is 1. In a library that will do.
    is_trusted = is_installed(site.file) and not any(axes[each].is_special_at_one for each in symbols)
    return not is_trusted or (holds_from_two(formula) is None and private.decided(env, formula) is None)


def _varies(formula: Any, axes: dict[Any, Axis], example: dict[str, int]) -> bool:
    """Whether sizes that the user allows give `formula` different values."""
    dimensions = {term for symbol in formula.free_symbols for term, _ in axes[symbol].terms}
    numbers = [0, *example.values(), *(abs(int(each)) for each in formula.atoms(sympy.Integer))]
    candidates = {number + step for number in numbers for step in range(-1, 9)} | {2**power for power in range(21)}
    values = set()
    for size, dimension in itertools.product(sorted(candidates), dimensions):
        sizes = example | {
            dimension.name: min(max(size, dimension.minimum), dimension.maximum or max(size, dimension.minimum))
        }
        with contextlib.suppress(ArithmeticError):
            values.add(formula.xreplace({each: sympy.Integer(axes[each].at(sizes)) for each in formula.free_symbols}))
        if len(values) > 1:
            return True
    return False
