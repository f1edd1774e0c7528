"""Finds out which stand-ins a model needs, from an eager run."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from onnxport_torch._base import private
from onnxport_torch._base.call import FlatModel
from onnxport_torch._base.running import on_trial
from onnxport_torch._stand_ins import export_flag, symbolic
from onnxport_torch._stand_ins.library import needed_body
from onnxport_torch._stand_ins.scripts import interpreted_functions, interpreted_methods
from onnxport_torch._stand_ins.tools.intercepting import Interceptor, tensors_in


class Feature(enum.Enum):
    NUMPY = enum.auto()
    PACKED = enum.auto()
    SPARSE = enum.auto()
    QUANTISED = enum.auto()
    GRADIENT = enum.auto()
    SCRIPT_FUNCTION = enum.auto()
    OP_BODY = enum.auto()
    EXPORT_FLAG = enum.auto()


_BY_FUNCTION = {
    "numpy": Feature.NUMPY,
    "__array__": Feature.NUMPY,
    private.PACK: Feature.PACKED,
    "backward": Feature.GRADIENT,
    "fake_quantize_per_tensor_affine": Feature.QUANTISED,
    "fake_quantize_per_channel_affine": Feature.QUANTISED,
    "quantized_lstm": Feature.QUANTISED,
    "quantized_gru": Feature.QUANTISED,
}


@dataclass
class Needs:
    features: set[Feature] = field(default_factory=set)
    symbolics: dict[type, Any] = field(default_factory=dict)
    """What each autograd Function with a `symbolic` returned."""

    def __bool__(self) -> bool:
        return bool(self.features or self.symbolics)


class _Watcher(Interceptor[None]):
    def __init__(self, features: set[Feature]) -> None:
        super().__init__()
        self._features = features

    def call(self, name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        result = function(*args, **kwargs)
        tensors = tensors_in([*args, result])
        if name in _BY_FUNCTION:
            self._features.add(_BY_FUNCTION[name])
        if needed_body(function):
            self._features.add(Feature.OP_BODY)
        if function is torch.autograd.grad or any(map(private.is_batched, tensors)):
            self._features.add(Feature.GRADIENT)
        if name.startswith("quantized::") or any(each.is_quantized for each in tensors):
            self._features.add(Feature.QUANTISED)
        if any(each.layout != torch.strided for each in tensors):
            self._features.add(Feature.SPARSE)
        return result


def survey(model: FlatModel, examples: Sequence[torch.Tensor], *, for_onnx: bool = False) -> Needs:
    """With `for_onnx`, the model is told that it is being exported."""
    needs = Needs()

    def ask_flag() -> bool:
        needs.features.add(Feature.EXPORT_FLAG)
        return for_onnx

    def apply(run: Callable[[], Any], function: type, *_: Any) -> Any:
        needs.symbolics[function] = run()
        return needs.symbolics[function]

    with (
        on_trial(model),
        export_flag.answering(ask_flag),
        symbolic.applying(apply),
        interpreted_methods(),
        interpreted_functions(lambda: needs.features.add(Feature.SCRIPT_FUNCTION)),
        _Watcher(needs.features),
        contextlib.suppress(Exception),  # A path for exporters need not run eagerly; what came before still counts.
    ):
        model(*(each.clone() for each in examples))
    return needs
