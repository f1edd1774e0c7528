"""Makes the later layers of a stack cheap to capture. They run the same ops on the same sizes as the first."""

from __future__ import annotations

import contextlib
import inspect
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.fx.experimental import proxy_tensor
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols
from torch.multiprocessing.reductions import StorageWeakRef

from onnxport_torch._base import private
from onnxport_torch._capture.axes import Axis
from onnxport_torch._stand_ins.tools.swapping import replaced

# From this many axes of one name on, they are those of a cache.
_MANY_AXES = 6
_PLAIN = (bool, int, float, str, type(None), torch.dtype, torch.device, torch.layout, torch.memory_format)
_NOT_BY_SHAPES = {
    torch.Tag.data_dependent_output,
    torch.Tag.dynamic_output_shape,
    torch.Tag.inplace_view,
    torch.Tag.nondeterministic_seeded,
}


@contextlib.contextmanager
def reusing_layers(module: nn.Module, free: Sequence[Collection[int]]) -> Iterator[None]:
    call, memory, tracing = private.OpOverload.__call__, _Memory(), proxy_tensor.proxy_call.__code__

    def remembering(op: Any, /, *args: Any, **kwargs: Any) -> Any:
        frame = inspect.currentframe()
        is_recorded = frame is not None and frame.f_back is not None and frame.f_back.f_code is tracing
        del frame  # It would keep the result alive, and torch copies a new tensor that others hold, unseen.
        return memory.result(call, op, args, kwargs) if is_recorded else call(op, *args, **kwargs)

    with (
        module.register_forward_pre_hook(lambda _, tensors: _share_symbols(tensors, free)),
        replaced(private.OpOverload, "__call__", remembering),
    ):
        yield


def _share_symbols(tensors: Sequence[torch.Tensor], free: Sequence[Collection[int]]) -> None:
    """torch gives each axis a symbol of its own, so that no two layers of a cache would look alike."""
    sizes = defaultdict(list)
    for tensor, axes in zip(tensors, free, strict=True):
        for index, axis in axes.items() if isinstance(axes, Mapping) else ():
            is_named = isinstance(axis, Axis) and axis.named and not axis.optional
            if is_named and axis.plain and isinstance(tensor.shape[index], torch.SymInt):
                sizes[axis.plain.name].append(tensor.shape[index])
    if groups := [each for each in sizes.values() if len(each) >= _MANY_AXES]:
        for first, *others in groups:
            for size in others:
                private.take_for_granted(size == first)
        for size in (size for tensor in tensors for size in (*tensor.shape, *tensor.stride())):
            if isinstance(size, torch.SymInt) and not size.node.expr.is_number:
                private.restate(size.node, size.node.expr)


class _Result(NamedTuple):
    layout: tuple[Any, ...]
    """Its sizes, strides and offset."""
    dtype: torch.dtype
    device: torch.device
    base: int | None
    """The operand whose memory it shares."""
    is_base: bool


class _UnlikeError(Exception):
    """The op's result may depend on more of this operand than its form."""


class _Memory:
    """torch remembers only the smallest steps, and one op such as `linear` is a dozen of those."""

    def __init__(self) -> None:
        self._results: dict[Hashable, _Result] = {}

    def result(self, call: Callable[..., Any], op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        tensors: list[Any] = []
        try:
            form = _form([*args, *kwargs.items()], tensors)
        except _UnlikeError:
            tensors = []
        if not tensors or not _goes_by_shapes(op):
            return call(op, *args, **kwargs)
        # What torch has learnt of the sizes since may change the result's form.
        if known := self._results.get((op, form, private.state_of_knowledge(tensors[0]))):
            if known.base is not None and known.is_base:
                return tensors[known.base]
            base = None if known.base is None else tensors[known.base]
            shape, strides, offset = known.layout
            return private.new_fake(tensors[0].fake_mode, shape, strides, offset, known.dtype, known.device, base)
        result = call(op, *args, **kwargs)
        if _is_plain(result) and not result.requires_grad and not has_free_unbacked_symbols([result, *tensors]):
            storage, *others = map(StorageWeakRef, (each.untyped_storage() for each in (result, *tensors)))
            bases = [index for index, each in enumerate(others) if each == storage]
            if len(bases) < 2:
                base, layout = next(iter(bases), None), (result.shape, result.stride(), result.storage_offset())
                known = _Result(layout, result.dtype, result.device, base, base is not None and result is tensors[base])
                self._results[op, form, private.state_of_knowledge(tensors[0])] = known
        return result


def _goes_by_shapes(op: Any) -> bool:
    is_pure = op.namespace == "aten" and not private.schema_of(op).is_mutable and _NOT_BY_SHAPES.isdisjoint(op.tags)
    return is_pure and not torch.is_grad_enabled() and not torch.is_autocast_enabled("cpu")


def _is_plain(item: Any) -> bool:
    if type(item) is not private.FakeTensor or item.constant is not None:
        return False
    is_dense = item.layout == torch.strided and not (item.is_complex() or item.is_neg() or item.is_quantized)
    return is_dense and item.device.type == "cpu"


def _form(item: Any, tensors: list[Any]) -> Hashable:
    """Equal for two operands that an op treats alike. Adds the tensors among them to `tensors`."""
    if isinstance(item, _PLAIN):
        return type(item).__name__, item
    if isinstance(item, torch.SymInt):
        formula: Hashable = item.node.expr
        return formula
    if isinstance(item, list | tuple):
        return tuple(_form(each, tensors) for each in item)
    if not _is_plain(item):
        raise _UnlikeError
    tensors.append(item)
    return item.dtype, _form((*item.shape, *item.stride(), item.storage_offset()), tensors)
