"""The base of stand-ins that take over some of torch's functions, for tensors that they keep a note on."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import torch
from torch.overrides import TorchFunctionMode

Note = TypeVar("Note")
# What may be asked of any tensor, whatever it stands for.
SHAPE_QUERIES = frozenset(
    {"shape", "size", "dim", "ndim", "ndimension", "numel", "nelement", "__len__", "device", "is_cuda", "is_cpu"}
    | {"requires_grad", "is_nested", "is_meta", "is_complex", "__hash__"}
)


def name_of_function(function: Any) -> str:
    """`add` for the function, the method and the aten op alike; `quantized::add` for an op of another namespace."""
    name = getattr(function, "__name__", "")
    if name == "__get__":  # A property.
        return str(getattr(function.__self__, "__name__", name))
    module, _, namespace = (getattr(function, "__module__", None) or "").rpartition(".")
    if module.endswith("ops") and module.startswith("torch."):
        name = name.partition(".")[0]
        return name if namespace == "aten" else f"{namespace}::{name}"
    return str(name)


def tensors_in(arguments: Sequence[Any]) -> list[torch.Tensor]:
    items = (item for each in arguments for item in (each if isinstance(each, list | tuple) else (each,)))
    return [item for item in items if isinstance(item, torch.Tensor)]


class Interceptor(TorchFunctionMode, Generic[Note]):
    def __init__(self) -> None:
        super().__init__()
        self._notes: dict[int, tuple[torch.Tensor, Note]] = {}

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        with self:
            yield

    def noted(self, tensor: torch.Tensor, note: Note) -> torch.Tensor:
        self._notes[id(tensor)] = tensor, note  # Holding the tensor keeps its id from being used again.
        return tensor

    def note_on(self, item: object) -> Note | None:
        return self._notes[id(item)][1] if id(item) in self._notes else None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.call(name_of_function(func), func, args, kwargs or {})

    def call(self, name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def check_outputs(self, outputs: Sequence[Any]) -> None:
        """Raises if the model returns a tensor that only stands for one that ONNX cannot hold."""
