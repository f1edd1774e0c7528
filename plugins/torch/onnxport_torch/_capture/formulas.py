"""Works out torch's formulas over sizes for many sizes at once."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import sympy

from onnxport.plugin import Array


def _folded(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *operands: functools.reduce(function, operands)


# By the names of the sympy functions.
_TABLE: dict[str, Callable[..., Any]] = {
    "Add": _folded(np.add),
    "Mul": _folded(np.multiply),
    "Max": _folded(np.maximum),
    "Min": _folded(np.minimum),
    "And": _folded(np.logical_and),
    "Or": _folded(np.logical_or),
    "Not": np.logical_not,
    "Equality": np.equal,
    "Unequality": np.not_equal,
    "LessThan": np.less_equal,
    "StrictLessThan": np.less,
    "GreaterThan": np.greater_equal,
    "StrictGreaterThan": np.greater,
    "FloorDiv CleanDiv": np.floor_divide,
    "IntTrueDiv FloatTrueDiv": np.divide,
    "Mod PythonMod": np.mod,
    "Pow PowByNatural FloatPow": np.power,
    "floor FloorToInt": np.floor,
    "ceiling CeilToInt": np.ceil,
    "TruncToInt TruncToFloat": np.trunc,
    "RoundToInt": np.rint,
    "ToFloat Identity": np.positive,
    "Abs": np.abs,
    "OpaqueUnaryFn_sqrt": np.sqrt,
    "OpaqueUnaryFn_log2": np.log2,
}
_FUNCTIONS = {name: function for names, function in _TABLE.items() for name in names.split()}


class Evaluation:
    """Values are floats, which hold each size exactly and cannot overflow."""

    def __init__(self, symbols: Mapping[Any, Array]) -> None:
        self._known: dict[Any, Any] = dict(symbols)

    def __call__(self, formula: Any) -> Any:
        if formula not in self._known:
            with np.errstate(all="ignore"):
                return self._value(formula)
        return self._known[formula]

    def _value(self, formula: Any) -> Any:
        if (value := self._known.get(formula)) is None:
            value = self._known[formula] = self._compute(formula)
        return value

    def _compute(self, formula: Any) -> Any:
        if not formula.args:
            return np.float64(formula.p if formula.is_Integer else formula if formula.is_number else bool(formula))
        if (function := _FUNCTIONS.get(type(formula).__name__)) is not None:
            return function(*map(self._value, formula.args))
        symbols = list(formula.free_symbols)

        @functools.cache
        def by_sympy(*sizes: float) -> float:
            try:
                value = formula.xreplace({each: sympy.Integer(int(n)) for each, n in zip(symbols, sizes, strict=True)})
                return float(value if value.is_number else bool(value))
            except (ArithmeticError, AssertionError, TypeError, ValueError):  # The sizes are too small for some layer.
                return np.nan

        return np.vectorize(by_sympy, otypes=[float])(*map(self, symbols))
