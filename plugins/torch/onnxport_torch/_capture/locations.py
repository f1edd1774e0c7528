"""Where in the user's model a captured node comes from."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

import sympy
import torch
from torch import fx

from onnxport_torch._call import WRAPPED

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


def source_line(node: fx.Node) -> str | None:
    """The innermost line of the user's code. It names the file without its folder, since files get passed on."""
    for file, line, code in reversed(_FRAME.findall(node.meta.get("stack_trace") or "")):
        if is_users(file):
            return f"{Path(file).name}:{line}: {code.strip()}"
    return None
