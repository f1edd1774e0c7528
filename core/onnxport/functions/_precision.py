"""Keeps a formula of several steps from rounding at each one."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from onnx_ir import DataType

from onnxport._translate.building.builder import Builder
from onnxport._translate.building.value import Value

Function = TypeVar("Function", bound=Callable[..., Value])


def at_least(dtype: DataType) -> Callable[[Function], Function]:
    """Makes `f(op, x, ...)` work on narrower floats in `dtype`, and round its result to the dtype of `x`."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def widened(op: Builder, x: Value, *others: Any, **options: Any) -> Value:
            if not x.dtype.is_floating_point() or x.dtype.bitwidth >= dtype.bitwidth:
                return function(op, x, *others, **options)
            wide = [op.cast(a, dtype) if isinstance(a, Value) and a.dtype == x.dtype else a for a in (x, *others)]
            result = function(op, *wide, **options)
            return op.cast(result, x.dtype) if result.dtype == dtype else result

        return cast(Function, widened)

    return decorate
