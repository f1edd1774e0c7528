"""Runs a captured graph in torch, and keeps the values that are asked for."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import fx

from onnxport.plugin import Array
from onnxport_torch._base import private
from onnxport_torch._base.running import as_array

Wanted = dict[tuple[fx.Node, str], list[tuple[str, int]]]
"""For a node and the passes of the loops around it, such as "#3", the name and the position of each wanted result."""


def wanted_from(origins: Mapping[str, tuple[fx.Node, int]], names: Sequence[str]) -> Wanted:
    wanted: Wanted = {}
    for name in names:
        stem, passes = name, ""
        while stem not in origins and "#" in stem:
            stem, _, number = stem.rpartition("#")
            passes = f"#{number}{passes}"
        if stem in origins:
            node, position = origins[stem]
            wanted.setdefault((node, passes), []).append((name, position))
    return wanted


class Recorder(fx.Interpreter):
    """It follows the graph into its branches and loops."""

    def __init__(self, module: fx.GraphModule, wanted: Wanted, found: dict[str, Array], passes: str = "") -> None:
        super().__init__(module)
        self._wanted, self._found, self._passes = wanted, found, passes

    def call_function(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        match getattr(target, "__name__", None), args:
            case "cond", (condition, fx.GraphModule() as then, fx.GraphModule() as otherwise, operands):
                return self._run_body(then if condition else otherwise, "", *operands)
            case "branch", (condition, fx.GraphModule() as then, its_operands, fx.GraphModule() as otherwise, operands):
                sides = [functools.partial(self._run_body, each, "") for each in (then, otherwise)]
                return target(condition, sides[0], its_operands, sides[1], operands)
            case "loop", (*start, fx.GraphModule() as body, operands):
                return target(*start, self._counted(body), operands)
            case "while_loop", (fx.GraphModule() as holds, fx.GraphModule() as body, state, operands):
                step = self._counted(body)
                while holds(*state, *operands):
                    state = step(*state, *operands)
                return tuple(state)
        return super().call_function(target, args, kwargs)

    def _counted(self, body: fx.GraphModule) -> Callable[..., Any]:
        numbers = itertools.count()
        return lambda *operands: self._run_body(body, f"#{next(numbers)}", *operands)

    def _run_body(self, body: fx.GraphModule, suffix: str, *operands: Any) -> Any:
        inner = Recorder(body, self._wanted, self._found, self._passes + suffix)
        return inner.run(*operands, enable_io_processing=False)

    def run_node(self, n: fx.Node) -> Any:
        result = super().run_node(n)
        if isinstance(n.target, private.OpOverload) and n.target.name().startswith(("aten::empty", "aten::new_empty")):
            result.zero_()  # As in the file. What the memory happened to hold is no fault of a translation.
        for name, position in self._wanted.get((n, self._passes), ()):
            if (leaf := private.tree_leaves(result)[position]) is not None:
                self._found[name] = as_array(leaf)
        return result
