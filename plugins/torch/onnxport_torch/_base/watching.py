"""Steps in front of each op that eager torch runs in this thread, also from TorchScript."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch

from onnxport_torch._base import private

Handler = Callable[[Any, Sequence[Any], dict[str, Any]], Any]
"""Gets an op with its `args` and `kwargs`, and gives its result."""

_WITH_BODIES = ("cond", "while_loop", "scan", "map_impl")


class Watching(private.TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self, handler: Handler) -> None:
        super().__init__()
        self._handler = handler
        self._failure: Exception | None = None

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # Eager `torch.cond` compiles its branches.

    def __torch_dispatch__(self, op: Any, _: object, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if not isinstance(op, private.HigherOrderOperator):
            try:
                return self._handler(op, args, kwargs or {})
            except Exception as error:
                self._failure = error
                raise
        if op.name() in _WITH_BODIES:
            args = [functools.partial(self._run_body, each) if callable(each) else each for each in args]
        return op(*args, **kwargs or {})

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        super().__exit__(kind, error, traceback)
        if self._failure is not None and "TorchScript" in str(error):  # Its interpreter drops the reason.
            raise self._failure

    def _run_body(self, body: Callable[..., Any], *args: Any) -> Any:
        with Watching(self._handler):
            return body(*args)


@functools.cache
def stem_of(op: Any) -> str:
    """The name that an op shares with its overloads, and with its inner and in-place forms."""
    return str(op.overloadpacket.__name__).strip("_").removesuffix("_forward_only")


def by_name(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """All the arguments of a call, with their defaults."""
    defaults = {each.name: each.default_value for each in private.schema_of(op).arguments}
    return defaults | dict(zip(defaults, args, strict=False)) | kwargs


def written_by(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[torch.Tensor]:
    schema = private.schema_of(op)
    if not schema.is_mutable:
        return []
    given = by_name(op, args, kwargs)
    written = [given[each.name] for each in schema.arguments if each.alias_info and each.alias_info.is_write]
    return list(filter(torch.is_tensor, private.tree_leaves(written)))


def storage_of(tensor: object) -> int | None:
    """What a tensor has in common with its views."""
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
        return None
    assert isinstance(tensor, torch.Tensor)
    return (tensor.untyped_storage().data_ptr() or None) if tensor.layout == torch.strided else None


@contextlib.contextmanager
def writes_undone(tensors: Iterable[tuple[str, torch.Tensor]]) -> Iterator[list[str]]:
    """Gives a list that gets the name of each of `tensors` as it is written to. Only those are copied."""
    held = [(name, tensor, tensor.data) for name, tensor in tensors if storage_of(tensor)]
    untouched: dict[int | None, list[tuple[str, torch.Tensor]]] = {}
    for name, _, data in held:
        untouched.setdefault(storage_of(data), []).append((name, data))
    names: list[str] = []
    saved: list[tuple[torch.Tensor, torch.Tensor]] = []

    def save_first(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        for target in written_by(op, args, kwargs):
            for name, data in untouched.pop(storage_of(target), ()):
                names.append(name)
                saved.append((data, data.clone()))
        return op(*args, **kwargs)

    try:
        with Watching(save_first):
            yield names
    finally:
        for data, contents in saved:
            data.copy_(contents)
        for name, tensor, data in held:
            if not tensor.is_set_to(data):
                names.append(name)
                tensor.data = data
