"""Which nodes a model computes with autograd off. The capture runs without autograd, so it does not show them."""

from __future__ import annotations

import inspect
import traceback
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from onnxport_torch._base import private

_KEY, _OFF, _UNKNOWN = "onnxport.autograd", "off", "unknown"
_MANAGERS_FILE = inspect.getfile(torch.no_grad)


def _mode(node: fx.Node) -> str | None:
    mode: str | None = node.meta.get("custom", {}).get(_KEY)
    return mode


def is_without_autograd(node: fx.Node) -> bool:
    return _mode(node) == _OFF


def may_be_without_autograd(node: fx.Node) -> bool:
    return _mode(node) == _UNKNOWN


def ends_gradient(node: fx.Node) -> bool:
    """Whether its results are made with autograd off, and then leave that part of the model."""
    if node.target is torch.ops.higher_order.wrap_with_set_grad_enabled:
        return not node.args[0]
    return is_without_autograd(node) and not all(map(is_without_autograd, node.users))


class _Switch:
    """Follows the mode as it would be had the call begun with autograd on."""

    def __init__(self) -> None:
        self.mode: str | None = None
        self._before: dict[object, str | None] = {}

    def turn(self, is_on: bool) -> None:
        frames = [frame for frame, _ in traceback.walk_stack(inspect.currentframe())]
        caller = next((frame for frame in reversed(frames) if frame.f_code.co_filename == _MANAGERS_FILE), None)
        manager, method = (caller.f_locals.get("self"), caller.f_code.co_name) if caller else (None, "")
        if method in ("__exit__", "__call__"):
            self.mode = self._before.pop(manager, self.mode)
            return
        self._before.setdefault(manager, self.mode)
        # Outside a `with`, a second "off" may well restore what the model took for the caller's mode.
        self.mode = None if is_on else _OFF if method == "__enter__" or self.mode is None else _UNKNOWN


def record_grad_mode(*_: object) -> None:
    """Makes the running tracer mark those nodes."""
    proxy_mode, switch = get_proxy_mode(), _Switch()
    if proxy_mode is None:
        return
    tracer: Any = proxy_mode.tracer
    create_node = tracer.create_node

    def create_with_mode(*args: Any, **kwargs: Any) -> Any:
        node = create_node(*args, **kwargs)
        if node.target is private.SET_GRAD_ENABLED:
            switch.turn(node.args[0])
        elif node.op == "call_function" and (mode := _OFF if torch.is_inference_mode_enabled() else switch.mode):
            node.meta["custom"] = {**node.meta.get("custom", {}), _KEY: mode}  # torch keeps this key in its passes.
        return node

    tracer.create_node = create_with_mode
