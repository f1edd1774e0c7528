"""Calls the op of one TorchScript node."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from onnxport_torch._base import private
from onnxport_torch._stand_ins.scripts.builtins import ON_COUNTS, ON_PLAIN_VALUES, QUERIES
from onnxport_torch._stand_ins.scripts.regions import REGIONS
from onnxport_torch._stand_ins.scripts.values import DTYPES, LAYOUTS, MEMORY_FORMATS, Count, plain, uncounted
from onnxport_torch._stand_ins.tools.swapping import NoStandInError

REMEDY = "export the nn.Module that the TorchScript was made from"
_BY_POSITION: dict[str, Sequence[Any]] = {"ScalarType": DTYPES, "Layout": LAYOUTS, "MemoryFormat": MEMORY_FORMATS}
_RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")


def call_op(node: Any, args: list[Any]) -> Any:
    namespace, _, name = node.kind().partition("::")
    if namespace in ("aten", "prim"):
        if (regions := REGIONS.get()) and (result := regions.on_lists(name, args)) is not NotImplemented:
            return result
        if name in QUERIES:
            return QUERIES[name](*(args if name.startswith(("Int", "Scalar", "_")) else map(uncounted, args)))
        if name in ON_PLAIN_VALUES and not any(isinstance(each, torch.Tensor | Count) for each in args):
            return ON_PLAIN_VALUES[name](*args)
        if name in ON_COUNTS and (numbers := _counted(args)):
            return Count(ON_COUNTS[name](*numbers))
        if (result := _special(name, node, args)) is not NotImplemented:
            return result
    if "(no schema)" in node.schema():
        raise NoStandInError(f"its TorchScript uses {node.kind()}", REMEDY)
    schema = private.parse_schema(node.schema())
    args = [_as_declared(parameter, plain(each)) for parameter, each in zip(schema.arguments, args, strict=True)]
    if any(map(_changes_container, schema.arguments)):
        raise NoStandInError(f"its TorchScript changes a list or a dict with {node.kind()}", REMEDY)
    if namespace == "aten" and name in _RECURRENT:
        return getattr(private.RECURRENT_FUNCTIONS, name)(*args)
    op = getattr(getattr(getattr(torch.ops, namespace), name), schema.overload_name or "default")
    pairs = list(zip(schema.arguments, args, strict=True))
    keywords = {parameter.name: each for parameter, each in pairs if parameter.kwarg_only}
    return op(*(each for parameter, each in pairs if not parameter.kwarg_only), **keywords)


def _counted(args: Sequence[Any]) -> list[Any] | None:
    """The arguments as whole numbers, if one is a size and the rest are constants."""
    if not any(isinstance(each, Count) for each in args):
        return None
    with private.outside_the_capture():
        numbers = [each.item() if _is_constant_scalar(each) else getattr(each, "number", each) for each in args]
    return numbers if all(type(each) in (int, torch.SymInt) for each in numbers) else None


def _is_constant_scalar(item: Any) -> bool:
    return isinstance(item, torch.Tensor) and not private.is_fake(item) and item.dim() == 0


def _special(name: str, node: Any, args: list[Any]) -> Any:
    match name, args:
        case "NumToTensor", [number] if type(number) in (int, torch.SymInt):
            return Count(number)
        case "tensor", [data, dtype, device, _]:
            return torch.tensor(data, dtype=None if dtype is None else DTYPES[dtype], device=device)
        case "to", [x, *settings] if ".prim_" in node.schema():
            *settings, _, copy = settings
            settings = [DTYPES[each] if isinstance(each, int) else each for each in settings if each is not None]
            return plain(x).to(*settings, copy=copy)
        case "tolist", [x, *_]:
            return x.tolist()
        case "is_grad_enabled", [] if "torch/nn/modules/" in node.sourceRange():
            return True  # Keeps torch's attention layers off their fused kernels.
    return NotImplemented


def _as_declared(parameter: Any, item: Any) -> Any:
    kind = str(parameter.real_type).removeprefix("Optional[").removesuffix("]")
    return _BY_POSITION[kind][item] if kind in _BY_POSITION and isinstance(item, int) else item


def _changes_container(parameter: Any) -> bool:
    return bool(parameter.is_write) and isinstance(parameter.type, torch.ListType | torch.DictType)
