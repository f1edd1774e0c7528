"""A gradient that the model takes as it runs.

torch.export records ops above autograd, and so misses the tensors that autograd saves inside them. Here the same
tracer listens below autograd, where the forward and the backward pass are both plain ops.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import ProxyTorchDispatchMode, disable_proxy_modes_tracing, get_proxy_mode

from onnxport_torch._base import private
from onnxport_torch._stand_ins.tools.intercepting import Interceptor


class Gradients(Interceptor[None]):
    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        above: Any = get_proxy_mode()
        below = ProxyTorchDispatchMode(above.tracer, above.tracing_mode)
        with disable_proxy_modes_tracing(), private.without_tracing_of_functions(), below, self:
            yield

    def call(self, name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return (_backward if function is torch.Tensor.backward else function)(*args, **kwargs)


def _backward(
    result: torch.Tensor, gradient: Any = None, retain_graph: Any = None, create_graph: bool = False, inputs: Any = None
) -> None:
    """Fills in `.grad` with tensors that the trace knows. A weight's would be state, so it is left alone."""
    leaves = [inputs] if isinstance(inputs, torch.Tensor) else inputs or _leaves_of(result)
    leaves = [each for each in leaves if not isinstance(each, torch.nn.Parameter)]
    gradients = torch.autograd.grad(result, leaves, gradient, retain_graph, create_graph) if leaves else ()
    for leaf, each in zip(leaves, gradients, strict=True):
        leaf.grad = each.clone() if leaf.grad is None else leaf.grad + each


def _leaves_of(result: torch.Tensor) -> list[torch.Tensor]:
    pending: list[Any] = [result.grad_fn]
    seen: dict[Any, None] = {}
    while pending:
        if (step := pending.pop()) is not None and step not in seen:
            seen[step] = None
            pending += [each for each, _ in step.next_functions]
    return [step.variable for step in seen if hasattr(step, "variable")]
