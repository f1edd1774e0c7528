"""TorchScript. torch reads it into a graph, which is run here op by op, so that a trace sees its sizes and branches."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from onnxport_torch._base import private
from onnxport_torch._stand_ins.scripts.interpreter import run_graph
from onnxport_torch._stand_ins.tools.swapping import swapped


def _inlined(script: Any) -> Any:
    """A copy of its graph without calls. With TorchScript's optimiser off, each pass takes out only one level."""
    graph, before = script.inlined_graph, None
    while (graph.findNode("prim::CallFunction") or graph.findNode("prim::CallMethod")) and str(graph) != before:
        before = str(graph)
        private.inline_calls(graph)
    return graph


def _run(script: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    rest = script.schema.arguments[len(args) :]
    return run_graph(_inlined(script), [*args, *(kwargs.get(each.name, each.default_value) for each in rest)])


def interpreted_methods() -> contextlib.AbstractContextManager[None]:
    def call(original: Any, method: Any, /, *args: Any, **kwargs: Any) -> Any:
        if str(method.schema.arguments[0].type).startswith("__torch__.torch.classes."):  # It is written in C++.
            return original(method, *args, **kwargs)
        return _run(method, (method.owner, *args), kwargs)

    return swapped(*private.place_of(private.CALL_SCRIPT_METHOD), call)


@contextlib.contextmanager
def with_parameters(model: torch.nn.Module) -> Iterator[None]:
    """The weights of a loaded or copied script are plain tensors, which torch.export does not take for parameters."""
    with contextlib.ExitStack() as stack:
        for script in (each for each in model.modules() if isinstance(each, torch.jit.ScriptModule)):
            table = private.parameter_table(script)
            for name, weight in table.items():
                if weight is not None and not isinstance(weight, torch.nn.Parameter):
                    stack.callback(table.__setitem__, name, weight)
                    table[name] = torch.nn.Parameter(weight, weight.requires_grad)
        yield


def interpreted_functions(on_call: Callable[[], None] = lambda: None) -> contextlib.AbstractContextManager[None]:
    def call(_original: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        on_call()
        return _run(function, args, kwargs)

    return swapped(torch.jit.ScriptFunction, "__call__", call)
