"""Finds the syntax tree of a function."""

from __future__ import annotations

import ast
import dis
import functools
import linecache
import re
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import CodeType

import numpy as np

from onnxport_torch._capture.locations import is_users

Definition = ast.FunctionDef | ast.Lambda
JUMPS = (ast.Return, ast.Break, ast.Continue)
_STANDARD, _NUMPY = sysconfig.get_path("stdlib"), str(Path(np.__file__).parent)
_CONTIGUOUS = re.compile(r"(\w+) = \1\.contiguous\(\)")
_LEFT_TO_PYTHON = (ast.Yield, ast.YieldFrom, ast.Await, ast.Global, ast.Nonlocal, ast.ClassDef, ast.TryStar)


def is_installed(file: str) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)


def is_models(file: str) -> bool:
    """Whether code in this file counts as part of a model, and not of Python or torch."""
    is_standard = file.startswith(_STANDARD) and not is_installed(file)
    return is_users(file) and not is_standard and not file.startswith(_NUMPY)


@functools.lru_cache(maxsize=64)
def _parsed(text: str) -> tuple[list[ast.AST], list[CodeType]]:
    try:
        tree = ast.parse(text)
        module = compile(tree, "", "exec", dont_inherit=True)
    except SyntaxError:
        return [], []
    return [node for node in ast.walk(tree) if isinstance(node, Definition | ast.stmt)], list(_codes_in(module))


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        yield from _codes_in(constant) if isinstance(constant, CodeType) else ()


def _in_file(file: str) -> tuple[list[ast.AST], list[CodeType]]:
    return _parsed("".join(linecache.getlines(file)))


def _ingredients(code: CodeType) -> set[str]:
    """Its names, constants and operators, which tools that instrument code only add to."""
    steps = (step for inner in _codes_in(code) for step in dis.get_instructions(inner))
    kinds = ("LOAD_CONST", "BINARY_OP", "COMPARE_OP")
    found = {repr(step.argval) for step in steps if step.opname in kinds and not isinstance(step.argval, CodeType)}
    return {*found, *code.co_names, *code.co_varnames} - {"None", "AssertionError"}


def _first_line(node: Definition) -> int:
    return min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))


def _encloses(node: ast.expr, code: CodeType) -> bool:
    start, end = (node.lineno, node.col_offset), (node.end_lineno or 0, node.end_col_offset or 0)
    spans = [((line, column), (last, stop)) for line, last, column, stop in code.co_positions() if stop]
    return all(start <= first and second <= end for first, second in spans)


def _needs_python(node: ast.AST) -> bool:
    name = getattr(node, "attr", None) or getattr(node, "id", "")
    is_mangled = name.startswith("__") and not name.endswith("__")
    reads_frame = isinstance(node, ast.Call) and ast.unparse(node) in ("locals()", "vars()", "globals()")
    jumps = isinstance(node, ast.Match) and any(isinstance(each, JUMPS) for each in ast.walk(node))
    return isinstance(node, _LEFT_TO_PYTHON) or is_mangled or reads_frame or jumps


def definition_of(code: CodeType, *, is_from_source: bool = False) -> Definition | None:
    """None if the source is gone, has changed since it was loaded, or needs more than the interpreter has."""
    nodes, codes = _in_file(code.co_filename)
    place = (code.co_name, code.co_firstlineno)
    twins = (each for each in codes if (each.co_name, each.co_firstlineno) == place)
    if not is_from_source and not any(_ingredients(twin) <= _ingredients(code) for twin in twins):
        return None
    found: list[Definition] = [
        node
        for node in nodes
        if isinstance(node, Definition) and (getattr(node, "name", "<lambda>"), _first_line(node)) == place
    ]
    if len(found) > 1:
        # Of several lambdas on one line, the innermost that holds all of the code.
        enclosing = [node for node in found if isinstance(node, ast.Lambda) and _encloses(node.body, code)]
        found = [*enclosing[-1:]]
    return found[0] if found and not any(map(_needs_python, ast.walk(found[0]))) else None


def is_check(file: str, line: int) -> bool:
    """Whether the condition on this line only decides whether to raise."""
    for node in _in_file(file)[0]:
        if isinstance(node, ast.Assert | ast.If) and node.lineno <= line <= (node.test.end_lineno or 0):
            return isinstance(node, ast.Assert) or any(
                isinstance(each, ast.Raise) for each in (*node.body, *node.orelse)
            )
    return False


def only_lays_out(file: str, line: int) -> bool:
    """Whether the condition on this line only decides on `x = x.contiguous()`, as libraries do for some kernels."""
    for node in _in_file(file)[0] if is_installed(file) else ():
        if isinstance(node, ast.If) and node.lineno <= line <= (node.test.end_lineno or 0):
            return not node.orelse and all(_CONTIGUOUS.fullmatch(ast.unparse(each)) for each in node.body)
    return False
