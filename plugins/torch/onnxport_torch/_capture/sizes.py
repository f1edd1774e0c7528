"""torch's symbolic integers as the core's sizes."""

from __future__ import annotations

import functools
from typing import Any

import torch

from onnxport.plugin import Dim, Size, ceil_divide, maximum, minimum, product

# By the name of the sympy function, which torch's own variants share.
_FUNCTIONS: dict[str, Any] = {
    "Add": lambda *terms: sum(terms),
    "Mul": lambda *factors: product(factors),
    "FloorDiv": lambda first, second: first // second,
    "CleanDiv": lambda first, second: first // second,
    "CeilDiv": ceil_divide,
    "Mod": lambda first, second: first % second,
    "PythonMod": lambda first, second: first % second,
    "Max": lambda *dims: functools.reduce(maximum, dims),
    "Min": lambda *dims: functools.reduce(minimum, dims),
    "Identity": lambda dim: dim,
}


class Sizes:
    """Knows the size that each of torch's symbols stands for, and each expression that is no integer arithmetic."""

    def __init__(self, known: dict[Any, Dim] | None = None) -> None:
        self.known: dict[object, Dim] = dict(known or {})

    def find(self, size: int | torch.SymInt) -> Dim | None:
        """`size`, if it follows from what is known."""
        return size if isinstance(size, int) else self._convert(size.node.expr, invent=False)

    def declare(self, size: int | torch.SymInt) -> Dim:
        """The size of an axis. What is not known of it yet gets a name, since the tensor will tell."""
        dim = size if isinstance(size, int) else self._convert(size.node.expr, invent=True)
        assert dim is not None
        return dim

    def _convert(self, expression: Any, *, invent: bool) -> Dim | None:
        if expression.is_Integer:
            return int(expression)
        if (known := self.known.get(expression)) is not None:
            return known
        kind, operands = type(expression).__name__, expression.args
        if kind in ("Pow", "PowByNatural") and operands[1].is_Integer and operands[1] > 0:
            kind, operands = "Mul", [operands[0]] * int(operands[1])
        if kind in _FUNCTIONS and all(operand.is_integer for operand in operands):
            dims = [self._convert(operand, invent=invent) for operand in operands]
            if any(dim is None for dim in dims):
                return None
            self.known[expression] = _FUNCTIONS[kind](*dims)
        elif invent:
            self.known[expression] = Size.unknown()
        return self.known.get(expression)
