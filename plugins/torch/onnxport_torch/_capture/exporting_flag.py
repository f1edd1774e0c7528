"""`torch.compiler.is_exporting()`, behind which libraries keep a path for exporters.

Most such paths avoid a branch, and are welcome. Some spell out, as a loop in Python, one op that other exporters lack.
Unrolled, that is thousands of nodes for each layer, so there the capture takes the ordinary path.
"""

from __future__ import annotations

import ast
import contextlib
import contextvars
import functools
import inspect
import itertools
import linecache
import traceback
from collections.abc import Callable, Iterator

import torch

from onnxport_torch._capture.locations import is_users
from onnxport_torch._stand_ins.tools.swapping import swapped

# The model's own frame, after those of a library's wrappers around the flag.
_CALLERS = 3
_AVOIDED: contextvars.ContextVar[list[str] | None] = contextvars.ContextVar("avoided", default=None)


@contextlib.contextmanager
def avoiding_unrolled_paths() -> Iterator[list[str]]:
    """For the traces in here. The list gets the file of each path that is avoided."""
    avoided: list[str] = []
    token = _AVOIDED.set(avoided)
    try:
        yield avoided
    finally:
        _AVOIDED.reset(token)


def answering_by_place() -> contextlib.AbstractContextManager[None]:
    return swapped(torch.compiler, "is_exporting", _answer)


def _answer(original: Callable[[], bool]) -> bool:
    if (avoided := _AVOIDED.get()) is not None:
        frames = itertools.islice(traceback.walk_stack(inspect.currentframe()), 2, 2 + _CALLERS)
        for frame, line in itertools.takewhile(lambda each: is_users(each[0].f_code.co_filename), frames):
            if _leads_to_a_loop(frame.f_code.co_filename, line):
                avoided.append(frame.f_code.co_filename)
                return False
    return original()


@functools.lru_cache(maxsize=256)
def _leads_to_a_loop(file: str, line: int) -> bool:
    """Whether this line is an `if` on the flag alone, with a loop on the exporters' side only."""
    first, *rest = linecache.getlines(file)[line - 1 :] or [""]
    indent = first[: len(first) - len(first.lstrip())]
    inside = itertools.takewhile(
        lambda each: not each.strip() or each.startswith((f"{indent} ", f"{indent}else")), rest
    )
    try:
        statement = ast.parse("".join(each.removeprefix(indent) for each in (first, *inside))).body[0]
    except (SyntaxError, IndexError):
        return False
    match statement:
        case ast.If(ast.Call(args=[]) as call, exporters, ordinary):
            pass
        case ast.If(ast.UnaryOp(ast.Not(), ast.Call(args=[]) as call), ordinary, exporters):
            pass
        case _:
            return False
    return "export" in ast.unparse(call) and _has_loop(exporters) and not _has_loop(ordinary)


def _has_loop(statements: list[ast.stmt]) -> bool:
    return any(isinstance(node, ast.For | ast.While) for each in statements for node in ast.walk(each))
