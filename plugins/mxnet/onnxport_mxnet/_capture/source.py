"""Loads a model's graph and weights, from files or from MXNet's objects."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxport import InputError
from onnxport.plugin import InputSpec
from onnxport_mxnet._capture.live import is_block, read_block, read_live_symbol, to_numpy
from onnxport_mxnet._capture.options import Options
from onnxport_mxnet._finding.checkpoint import find_checkpoint
from onnxport_mxnet._formats.params import read_params
from onnxport_mxnet._formats.symbol_file import read_symbol
from onnxport_mxnet._formats.tensors import dense_tensor
from onnxport_mxnet._symbols.symbol import Symbol


@dataclass
class Source:
    symbol: Symbol
    weights: dict[str, ir.TensorProtocol] = field(default_factory=dict)
    """By name, without `arg:` or `aux:`."""
    weights_origin: str | None = None
    """What errors call the weights; None if there are none."""
    absent_weights: set[str] = field(default_factory=set)
    """Those that an inspection does without."""
    why_no_weights: str = "no params were given"
    argument_names: Sequence[str] | None = None
    """The arguments of a live block, in the order in which it takes them."""
    frozen: Sequence[str] = ()
    """The parameters of a live block that take no gradient."""
    params_file: str | None = None
    files: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def load_source(model: Any, specs: Sequence[InputSpec], options: Options) -> Source:
    params = _path(options.params) if isinstance(options.params, str | os.PathLike) else options.params
    if isinstance(model, str | os.PathLike):
        path = params if isinstance(params, Path) else None
        checkpoint = find_checkpoint(_path(model), path, options.epoch, find_params=params is path)
        source = Source(read_symbol(checkpoint.symbol), files=[str(checkpoint.symbol)])
        params = checkpoint.params or params
        if checkpoint.remark and params is None:
            source.why_no_weights = checkpoint.remark
        elif checkpoint.remark:
            source.notes.append(checkpoint.remark)
    elif is_block(model):
        symbol, argument_names, own_params = read_block(model, specs)
        source = Source(symbol, argument_names=argument_names)
        source.frozen = [name for name, each in model.collect_params().items() if each.grad_req == "null"]
        params = own_params if params is None else params
    else:
        source = Source(read_live_symbol(model))

    if isinstance(params, Path):
        source.weights, source.weights_origin = _without_prefixes(read_params(params)), str(params)
        source.files.append(str(params))
        source.params_file = str(params.absolute())
    elif params is not None:
        source.weights, source.weights_origin = _without_prefixes(_tensors(params)), "the given params"
    return source


def _path(given: str | os.PathLike[str]) -> Path:
    return Path(given).expanduser()


def _tensors(params: Any) -> dict[str, ir.TensorProtocol]:
    parts = params if isinstance(params, list | tuple) else [params]
    if not all(hasattr(part, "items") for part in parts):
        raise InputError("params must be a path, a dict of arrays, or [arg_params, aux_params]")
    return {
        str(name): dense_tensor(np.asarray(to_numpy(array)), f"the weight {name!r}")
        for part in parts
        for name, array in part.items()
    }


def _without_prefixes(tensors: Mapping[str, ir.TensorProtocol]) -> dict[str, ir.TensorProtocol]:
    return {key[4:] if key.startswith(("arg:", "aux:")) else key: tensor for key, tensor in tensors.items()}
