"""Loads a model's graph and weights, from files or from MXNet's objects."""

from __future__ import annotations

import os
import weakref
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
from onnxport_mxnet._finding.checkpoint import Checkpoint, find_checkpoint
from onnxport_mxnet._finding.opening import Opened, opened
from onnxport_mxnet._finding.side_files import InputRecords, read_side_files
from onnxport_mxnet._formats.djl import is_djl, read_djl
from onnxport_mxnet._formats.files import map_file
from onnxport_mxnet._formats.params import read_params
from onnxport_mxnet._formats.symbol_file import read_symbol
from onnxport_mxnet._formats.tensors import dense_tensor
from onnxport_mxnet._symbols.symbol import Symbol, parse_symbol


@dataclass
class Source:
    symbol: Symbol
    weights: dict[str, ir.TensorProtocol] = field(default_factory=dict)
    """By name, without `arg:` or `aux:`."""
    weights_origin: str | None = None
    """What errors call the weights; None if there are none."""
    absent_weights: set[str] = field(default_factory=set)
    """Those that an inspection does without."""
    unread_inputs: set[str] = field(default_factory=set)
    """Inputs that a side file names and the symbol lacks."""
    why_no_weights: str = "no params were given"
    argument_names: Sequence[str] | None = None
    """The arguments of a live block, in the order in which it takes them."""
    frozen: Sequence[str] = ()
    """The parameters of a live block that take no gradient."""
    params_file: os.PathLike[str] | None = None
    weights_as_read: dict[str, ir.TensorProtocol] | None = None
    """Set if `weights` were converted."""
    records: InputRecords = field(default_factory=InputRecords)
    files: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def load_source(model: Any, specs: Sequence[InputSpec], options: Options) -> Source:
    params = _path(options.params) if isinstance(options.params, str | os.PathLike) else options.params
    if isinstance(model, str | os.PathLike):
        with opened(_path(model)) as place:
            return _from_files(place, params, options.epoch)
    if is_block(model):
        symbol, argument_names, own_params = read_block(model, specs)
        source = Source(symbol, argument_names=argument_names)
        source.frozen = [name for name, each in model.collect_params().items() if each.grad_req == "null"]
        params = own_params if params is None else params
    else:
        source = Source(read_live_symbol(model))
    _add_weights(source, params)
    return source


def _from_files(place: Opened, params: Any, epoch: int | None) -> Source:
    path = params if isinstance(params, Path) else None
    if path and place.archive and not path.exists():  # It may name a member of the archive.
        path = params = (place.path if place.path.is_dir() else place.path.parent) / path.name
    checkpoint = find_checkpoint(place.path, path, epoch, find_params=params is path)
    records = read_side_files(checkpoint.symbol)
    source = Source(_symbol_of(checkpoint, place.path, records), records=records)
    source.files = [str(file) for file in (checkpoint.symbol, *records.files)]
    params = checkpoint.params or params
    if checkpoint.remark and params is None:
        source.why_no_weights = checkpoint.remark
    elif checkpoint.remark:
        source.notes.append(checkpoint.remark)
    _add_weights(source, params)
    if place.archive:
        if source.params_file and place.shown(params) != str(params):
            source.params_file = _OpenFile(params)
        source.symbol.origin = place.shown(source.symbol.origin)
        source.weights_origin = source.weights_origin and place.shown(source.weights_origin)
        source.files = [str(place.archive), *(file for file in source.files if place.shown(file) == file)]
    return source


def _symbol_of(checkpoint: Checkpoint, named: Path, records: InputRecords) -> Symbol:
    """A file of DJL's may hold the symbol that was trained, which counts unless the user named another."""
    if checkpoint.params and is_djl(content := map_file(checkpoint.params)):
        saved = read_djl(content, str(checkpoint.params))
        for name, sizes in saved.input_shapes.items():
            records.add_shape(name, sizes, checkpoint.params.name)
        if saved.symbol_json and (checkpoint.symbol != named or named == checkpoint.params):
            return parse_symbol(saved.symbol_json, str(checkpoint.params))
        if checkpoint.symbol == checkpoint.params:
            raise InputError(
                f"{checkpoint.params} holds no symbol; give the symbol as SOURCE, and this file with --params"
            )
    return read_symbol(checkpoint.symbol)


def _add_weights(source: Source, params: Any) -> None:
    if isinstance(params, Path):
        source.weights, source.weights_origin = _without_prefixes(read_params(params)), str(params)
        source.files.append(str(params))
        source.params_file = params.absolute()
    elif params is not None:
        source.weights, source.weights_origin = _without_prefixes(_tensors(params)), "the given params"


class _OpenFile(os.PathLike[str]):
    """A path by which MXNet's process can read a temporary file after it was deleted. It works only on Linux."""

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)

    def __fspath__(self) -> str:
        return f"/proc/{os.getpid()}/fd/{self._descriptor}"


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
