"""TorchScript. torch reads it into a graph, which is run here op by op, so that a trace sees its sizes and branches."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import torch

from onnxport_torch._base import private
from onnxport_torch._stand_ins.scripts.interpreter import run_graph
from onnxport_torch._stand_ins.swapping import swapped


def _run(script: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    rest = script.schema.arguments[len(args) :]
    return run_graph(script.inlined_graph, [*args, *(kwargs.get(each.name, each.default_value) for each in rest)])


def interpreted_methods() -> contextlib.AbstractContextManager[None]:
    def call(original: Any, method: Any, /, *args: Any, **kwargs: Any) -> Any:
        if str(method.schema.arguments[0].type).startswith("__torch__.torch.classes."):  # It is written in C++.
            return original(method, *args, **kwargs)
        return _run(method, (method.owner, *args), kwargs)

    return swapped(*private.place_of(private.CALL_SCRIPT_METHOD), call)


def interpreted_functions(on_call: Callable[[], None] = lambda: None) -> contextlib.AbstractContextManager[None]:
    def call(_original: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        on_call()
        return _run(function, args, kwargs)

    return swapped(torch.jit.ScriptFunction, "__call__", call)
