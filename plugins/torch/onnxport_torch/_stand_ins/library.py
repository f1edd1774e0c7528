"""The bodies of torch.library ops that are written in Python."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from onnxport_torch._base import private
from onnxport_torch._stand_ins.tools.intercepting import Interceptor

_CPU_KEYS = {"CPU", "CompositeExplicitAutograd"}


def python_body(op: Any) -> Callable[..., Any] | None:
    """What `op` runs on the CPU. A kernel in C++ must never get a tensor without data."""
    if (body := private.custom_op_body(op)) is not None:
        return body
    if _CPU_KEYS.isdisjoint(private.python_kernel_keys(op)):
        return None
    return functools.partial(private.kernel_for(op, "CPU").call_boxed, private.key_set(private.dispatch_key("CPU")))


def writing_body(op: Any) -> Callable[..., Any] | None:
    """The body of an op of the user's that writes to its arguments. No translator could stand for such an op."""
    op = op if isinstance(op, private.OpOverload) else getattr(op, "default", None)
    is_custom = isinstance(op, private.OpOverload) and op.namespace != "aten"
    return python_body(op) if is_custom and private.schema_of(op).is_mutable else None


def needed_body(op: Any) -> Callable[..., Any] | None:
    """The body of an op that cannot be captured as one node: it writes, or torch does not know its results' shapes."""
    op = op if isinstance(op, private.OpOverload) else getattr(op, "default", None)
    if not isinstance(op, private.OpOverload) or op.namespace == "aten":
        return None
    return writing_body(op) if private.has_shapes(op) else python_body(op)


class Bodies(Interceptor[None]):
    def call(self, name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return (needed_body(function) or function)(*args, **kwargs)
