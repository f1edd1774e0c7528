"""Which weights torch trains, and the ops whose gradients are not those of their translations."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np
import torch
from onnx_ir import DataType
from torch import fx
from torch.export import ExportedProgram

from onnxport import Builder, UnsupportedError, Value, functions
from onnxport.plugin import Training, Translator
from onnxport_torch._base import private
from onnxport_torch._base.tensors import identity_of
from onnxport_torch._capture.grad_mode import is_without_autograd, may_be_without_autograd
from onnxport_torch._capture.locations import source_line, without_wrapper
from onnxport_torch._capture.mutation import graphs_in, storages_of, writes
from onnxport_torch._capture.programs import weights_of
from onnxport_torch._ops import attention
from onnxport_torch._ops.promotion import result_dtype, to_result


def _embedding(
    op: Builder, weight: Value, indices: Value, padding_index: int = -1, by_frequency: bool = False, *_: object
) -> Any:
    if by_frequency:
        raise UnsupportedError("an embedding with scale_grad_by_freq has no gradient rule")
    if padding_index < 0:
        return NotImplemented
    return op.Where(op.Unsqueeze(op.Equal(indices, padding_index), [indices.rank]), 0, op.Gather(weight, indices))


def _strictly_between(op: Builder, x: Value, low: float = 0, high: float = 6) -> Value:
    return op.Where((x > low) & (x < high), x, 0)


def _clamp_gradients(*numbers: float | None, as_tensors: bool) -> list[float]:
    """Asks torch how it shares the gradient between `x` and its bounds. Its releases differ where they are equal."""
    with torch.inference_mode(False), torch.enable_grad():
        leaves = [None if each is None else torch.tensor(float(each), requires_grad=True) for each in numbers]
        bounds: Any = leaves[1:] if as_tensors else numbers[1:]
        torch.clamp(cast(torch.Tensor, leaves[0]), *bounds).backward()  # type: ignore[no-untyped-call]
    return [0 if each is None or each.grad is None else each.grad.item() for each in leaves]


def _clamp(op: Builder, x: Value, low: Value | float | None = None, high: Value | float | None = None) -> Any:
    if isinstance(low, Value) or isinstance(high, Value):
        return _clamp_by_tensors(op, [None if each is None else to_result(op, each) for each in (x, low, high)])
    if _clamp_gradients(0, 0, 1, as_tensors=False)[0] == 1:
        return NotImplemented
    inside = [compare(x, bound) for compare, bound in ((operator.gt, low), (operator.lt, high)) if bound is not None]
    return op.Where(functools.reduce(operator.and_, inside), x, 0)


def _clamp_by_tensors(op: Builder, operands: Sequence[Value | None]) -> Value:
    """The shares depend only on the operands' order, so a table holds them all."""

    def order_of(items: Sequence[Any], as_number: Callable[[Any], Any]) -> Any:
        pairs = itertools.combinations([each for each in items if each is not None], 2)
        return sum((as_number(a > b) + as_number(a >= b)) * 3**digit for digit, (a, b) in enumerate(pairs))

    table = np.zeros((3, 3**3))
    for numbers in itertools.product(*([None] if each is None else range(3) for each in operands)):
        table[:, order_of(numbers, int)] = _clamp_gradients(*numbers, as_tensors=True)
    order = order_of(operands, lambda flags: op.cast(flags, DataType.INT64))
    given = [(each, shares) for each, shares in zip(operands, table, strict=True) if each is not None]
    return functools.reduce(operator.add, (each * op.Gather(op.tensor(row, each.dtype), order) for each, row in given))


def _at_its_index(find: Callable[..., Value], op: Builder, x: Value, dim: int, keepdim: bool = False) -> Value:
    """Only the element whose index is returned gets the gradient."""
    return op.GatherElements(x, find(op, x, dim, True), axis=dim) if x.rank else x


def _adaptive_max_pool(count: int, op: Builder, x: Value, output_size: list[int]) -> Any:
    if any(size != 1 for size in output_size):
        return NotImplemented
    return op.GlobalMaxPool(x if x.rank == count + 2 else op.Unsqueeze(x, [0]))


def _masked_attention(
    op: Builder, query: Value, key: Value, value: Value, mask: Value | None = None, *others: Any, **options: Any
) -> Any:
    """A row that may attend to nothing gives zeros. Its softmax, which is NaN, must stay out of the gradient."""
    if mask is None:
        return NotImplemented
    bias = attention.as_bias(op, mask, query.dtype)
    is_blind = op.Equal(functions.reduce(op, "ReduceMax", bias, [-1], keepdims=True), -math.inf)
    opened = op.Where(is_blind, 0, bias)
    return op.Where(
        is_blind, 0, attention.scaled_dot_product_attention(op, query, key, value, opened, *others, **options)
    )


def _fmod(op: Builder, x: Value, divisor: Value | float) -> Any:
    """torch truncates the rounded quotient, so 1 holds 0.1 ten times, though the remainder is that of nine."""
    if not isinstance(divisor, Value):
        return NotImplemented
    x, divisor = (op.cast(each, result_dtype(op)) for each in (x, divisor))
    quotient = x / divisor
    return x - op.Sign(quotient) * op.Floor(op.Abs(quotient)) * divisor


_SURROGATES: dict[str, Callable[..., Any]] = {
    "detach detach_copy": lambda op, x: None,
    "embedding": _embedding,
    "fmod": _fmod,
    "clamp clip clamp_min": _clamp,
    "clamp_max": lambda op, x, high: _clamp(op, x, None, high),
    "relu6 hardtanh": _strictly_between,
    "max.dim": functools.partial(_at_its_index, functions.argmax),
    "min.dim": functools.partial(_at_its_index, functions.argmin),
    **{f"adaptive_max_pool{count}d": functools.partial(_adaptive_max_pool, count) for count in (1, 2, 3)},
    "scaled_dot_product_attention": _masked_attention,
}


def refuse_unseen_changes(program: ExportedProgram) -> None:
    """Autograd passes the gradient through a write under `no_grad`, or through `.data`, as if there were none."""
    for graph in graphs_in(program.graph_module):
        tracked: set[fx.Node] = set()
        tracked_storages: set[object] = set()
        for node in graph.nodes:
            where = source_line(node) or node.name
            if may_be_without_autograd(node) and not tracked.isdisjoint(node.all_input_nodes):
                raise UnsupportedError(f"it is unclear whether autograd is on at {where}; use `with torch.no_grad():`")
            is_off = is_without_autograd(node) or node.target is torch.ops.aten.detach.default
            target: Any = node.args[0] if writes(node) and node.args else None
            is_unseen = isinstance(target, fx.Node) and (is_off or target not in tracked)
            if is_unseen and tracked_storages & storages_of(target):
                raise UnsupportedError(
                    f"the model changes a tensor in place where autograd does not see it ({where}), "
                    "which has no gradient rule; write it as x + (changed - x).detach()"
                )
            if node.op == "placeholder" or (not is_off and not tracked.isdisjoint(node.all_input_nodes)):
                values = private.tree_leaves(node.meta.get("val"))
                if any(torch.is_tensor(each) and each.is_floating_point() for each in values):
                    tracked.add(node)
                    tracked_storages |= storages_of(node) if not writes(node) else set()


def training(program: ExportedProgram, weights: Mapping[str, torch.Tensor]) -> Training:
    names = {identity_of(tensor): name for name, tensor in weights.items()}
    aliases, trained = {}, set()
    for path, tensor in weights_of(program).values():
        if (name := names.get(identity_of(tensor))) is not None:
            aliases[without_wrapper(path)] = name
            if isinstance(tensor, torch.nn.Parameter) and tensor.requires_grad:
                trained.add(name)
    surrogates = [
        Translator(tuple(f"aten::{op}" for op in ops.split()), function) for ops, function in _SURROGATES.items()
    ]
    return Training(weights.keys() - trained, aliases, surrogates)
