"""Runs a captured graph in torch, and keeps the values that are asked for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from torch import fx

from onnxport.plugin import Array
from onnxport_torch._base import private
from onnxport_torch._base.running import as_array


class Recorder(fx.Interpreter):
    """It sees into the side that a branch takes. A loop's values are left out, since each has many."""

    def __init__(
        self, module: fx.GraphModule, origins: Mapping[str, tuple[fx.Node, int]], names: Sequence[str]
    ) -> None:
        super().__init__(module)
        self.found: dict[str, Array] = {}
        self._wanted: dict[fx.Node, list[tuple[str, int]]] = {}
        for name in names:
            if name in origins:
                node, position = origins[name]
                self._wanted.setdefault(node, []).append((name, position))

    def call_function(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        match getattr(target, "__name__", None), args:
            case "cond", (condition, fx.GraphModule() as then, fx.GraphModule() as otherwise, operands):
                return self._run_side(then if condition else otherwise, operands)
            case "branch", (condition, fx.GraphModule() as then, its_operands, fx.GraphModule() as otherwise, operands):
                return self._run_side(then, its_operands) if condition else self._run_side(otherwise, operands)
        return super().call_function(target, args, kwargs)

    def _run_side(self, side: fx.GraphModule, operands: Sequence[Any]) -> Any:
        inner = Recorder(side, {}, ())
        inner.found, inner._wanted = self.found, self._wanted
        return inner.run(*operands, enable_io_processing=False)

    def run_node(self, n: fx.Node) -> Any:
        result = super().run_node(n)
        if isinstance(n.target, private.OpOverload) and n.target.name().startswith(("aten::empty", "aten::new_empty")):
            result.zero_()  # As in the file. What the memory happened to hold is no fault of a translation.
        for name, position in self._wanted.get(n, ()):
            if (leaf := private.tree_leaves(result)[position]) is not None:
                self.found[name] = as_array(leaf)
        return result
