"""The data behind a traced tensor, where it follows from the weights."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch import fx, nn
from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot

from onnxport_torch._base import private
from onnxport_torch._base.constants import constant_value, follows_from_aten


def _weights(model: nn.Module) -> dict[str, torch.Tensor]:
    return dict([*model.named_parameters(remove_duplicate=False), *model.named_buffers(remove_duplicate=False)])


class Known:
    def __init__(self, model: nn.Module) -> None:
        """Must be made before the trace, which puts tensors without data in the weights' places."""
        self._model, self._data = model, _weights(model)
        self._by_node: dict[fx.Node | None, torch.Tensor] = {}

    def begin(self) -> None:
        """Call it when the traced model starts to run."""
        self._tracer: Any = getattr(get_proxy_mode(), "tracer", None)
        self._by_node = {self._node(each): self._data[name] for name, each in _weights(self._model).items()}

    def value(self, tensor: torch.Tensor) -> torch.Tensor | None:
        """None if it depends on an input."""
        if not private.is_fake(tensor):
            return tensor
        if (node := self._node(tensor)) is None or not follows_from_aten(node):
            return None
        with private.outside_the_capture():
            value: torch.Tensor | None = constant_value(node, self._weight)
            return value if value is not None and value.dtype == tensor.dtype else None  # Autocast is not replayed.

    def _node(self, tensor: torch.Tensor) -> fx.Node | None:
        slot = get_proxy_slot(tensor, self._tracer, None)
        return None if slot is None else slot.proxy.node

    def _weight(self, node: fx.Node) -> torch.Tensor | None:
        if node.op != "get_attr":
            return self._by_node.get(node)
        found = operator.attrgetter(str(node.target))(self._tracer.root)
        return found if isinstance(found, torch.Tensor) and not private.is_fake(found) else None
