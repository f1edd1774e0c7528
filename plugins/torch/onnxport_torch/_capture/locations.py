"""Where in the user's model a captured node comes from."""

from __future__ import annotations

import contextlib
import inspect
import linecache
import os
import re
from pathlib import Path
from typing import Any

import sympy
import torch
from torch import fx
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from onnxport_torch._base.call import WRAPPED, FlatModel

_FRAME = re.compile(r'File "(?P<file>[^"]+)", line (?P<line>\d+), in \S+\n(?: {4}(?P<code>.*))?')
_LIBRARIES = (Path(torch.__file__).parent, Path(__file__).parents[1], Path(sympy.__file__).parent)
_NOT_USERS = (*(f"{folder}{os.sep}" for folder in _LIBRARIES), contextlib.__file__, "<")


def is_users(file: str) -> bool:
    return not file.startswith(_NOT_USERS)


def without_wrapper(path: str) -> str:
    """A path from the user's model, given one from the module that the capture wraps around it."""
    return path.removeprefix(WRAPPED).removeprefix(".")


def module_path(node: fx.Node) -> str:
    stack = node.meta.get("nn_module_stack")
    return without_wrapper(next(reversed(stack.values()))[0]) if stack else ""


def record_lines(*_: object) -> None:
    """Makes the running tracer note just the innermost line of the user's code for each node.

    torch's own way formats the whole stack, which takes a sixth of a capture, and keeps only `forward` methods.
    """
    mode = get_proxy_mode()
    if mode is None:
        return
    tracer: Any = mode.tracer
    create_node = tracer.create_node

    def create_with_line(*args: Any, **kwargs: Any) -> Any:
        node, frame = create_node(*args, **kwargs), inspect.currentframe()
        while frame and not is_users(frame.f_code.co_filename) and frame.f_code is not FlatModel.forward.__code__:
            frame = frame.f_back
        if frame and node.op == "call_function" and not node.stack_trace:
            file, line = frame.f_code.co_filename, frame.f_lineno
            node.stack_trace = f'File "{file}", line {line}, in forward\n    {linecache.getline(file, line).strip()}'
        return node

    tracer.record_stack_traces, tracer.create_node = False, create_with_line


def source_line(node: fx.Node) -> str | None:
    """The innermost line of the user's code. It names the file without its folder, since files get passed on."""
    for file, line, code in reversed(_FRAME.findall(node.meta.get("stack_trace") or "")):
        if is_users(file):
            return f"{Path(file).name}:{line}: {code.strip()}"
    return None
