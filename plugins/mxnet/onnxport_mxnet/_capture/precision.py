"""Turns a model that was saved in float16 into the same model in float32."""

from __future__ import annotations

from functools import partial

import numpy as np
import onnx_ir as ir

from onnxport_mxnet._capture.source import Source
from onnxport_mxnet._symbols.symbol import Symbol

_WIDER = {("dtype", "float16"): "float32", ("__dtype__", "2"): "0", ("__dtype__", "float16"): "0"}


def choose_precision(source: Source, float32: bool) -> None:
    if not _has_float16(source):
        return
    if float32:
        _widen(source)
        source.notes.append("The model was saved in float16. The file has it in float32, and MXNet runs it so too.")
    else:
        source.notes.append("The model computes in float16, which few CPUs gain from; --float32 exports it in float32.")


def _has_float16(source: Source) -> bool:
    in_weights = any(weight.dtype == ir.DataType.FLOAT16 for weight in source.weights.values())
    return in_weights or any(key in _WIDER for settings in _settings(source.symbol) for key in settings.items())


def _widen(source: Source) -> None:
    """Every float16 weight, cast and input becomes float32, which holds the same values."""
    for settings in _settings(source.symbol):
        settings.update({key: _WIDER[key, text] for key, text in settings.items() if (key, text) in _WIDER})
    source.weights_as_read = dict(source.weights)
    for name, weight in source.weights_as_read.items():
        if weight.dtype == ir.DataType.FLOAT16:
            shape = ir.Shape(weight.shape.numpy())
            source.weights[name] = ir.LazyTensor(partial(_wide, weight), dtype=ir.DataType.FLOAT, shape=shape)


def _wide(weight: ir.TensorProtocol) -> ir.TensorProtocol:
    return ir.Tensor(weight.numpy().astype(np.float32))


def _settings(symbol: Symbol) -> list[dict[str, str]]:
    """The attributes and hints of all nodes, also those of bodies."""
    own = [settings for node in symbol.nodes for settings in (node.attributes, node.hints)]
    return own + [settings for node in symbol.nodes for body in node.subgraphs for settings in _settings(body)]
