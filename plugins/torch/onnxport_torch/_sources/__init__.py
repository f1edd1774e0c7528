"""What users give as a model and as its inputs."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.export import ExportedProgram

from onnxport import InputError
from onnxport.plugin import input_specs
from onnxport_torch._base import private
from onnxport_torch._base.call import Arguments
from onnxport_torch._base.devices import beside_the_weights
from onnxport_torch._base.options import TorchOptions
from onnxport_torch._base.trees import leaves
from onnxport_torch._sources.archives import fitted_to, is_torchscript_file, of_program, read_archive, read_torchscript
from onnxport_torch._sources.described import with_described_inputs
from onnxport_torch._sources.factories import FACTORY, build, load_weights
from onnxport_torch._sources.pretrained import load_pretrained
from onnxport_torch._sources.source import Source

__all__ = ["Source", "load"]
_ONLY_FOR = {"weights": "a factory", "cache": "a transformers model", "model_class": "a transformers model"}


def load(model: Any, inputs: Any, options: TorchOptions) -> Source:
    is_named = isinstance(model, str | os.PathLike)
    if not is_named:
        _refuse_options(options, "a model object")
    source = _read(os.fspath(model), options) if is_named else _of_object(model)
    if isinstance(inputs, Arguments) or leaves(inputs):
        arguments = _as_arguments(inputs)
        if arguments.args or arguments.kwargs or options.kwargs:
            source = Source(source.model, arguments, source.program, files=source.files, notes=source.notes)
    elif specs := input_specs(inputs):
        source = with_described_inputs(source, specs)
    if options.kwargs:
        source.arguments = Arguments(source.arguments.args, {**source.arguments.kwargs, **options.kwargs})
    given = leaves((source.arguments.args, source.arguments.kwargs), (torch.Tensor, np.ndarray))
    if any(isinstance(leaf, np.ndarray) for _, leaf in given):
        raise InputError("a numpy array among the arguments would be fixed in the file; pass torch.from_numpy(array)")
    if (moved := beside_the_weights(source.model, source.arguments.tensors())) is not None:
        source.arguments = source.arguments.holding(moved)
    if source.program is not None:
        source.arguments = fitted_to(source.program, source.arguments)
    elif is_named and not source.arguments.tensors():
        raise InputError(f"the inputs of '{model}' are not known; describe each, as in --input x:batch,3,224,224")
    return source


def _as_arguments(inputs: Any) -> Arguments:
    if isinstance(inputs, Arguments):
        return inputs
    if isinstance(inputs, Mapping):
        return Arguments((), dict(inputs))
    return Arguments(tuple(inputs) if isinstance(inputs, list | tuple) else (inputs,))


def _refuse_options(options: TorchOptions, kind: str) -> None:
    for name, needed in _ONLY_FOR.items():
        if getattr(options, name) and needed != kind:
            raise InputError(
                f"--{name.replace('_', '-')} is for {needed}, but the source is {kind}; leave that flag out"
            )


def _of_object(model: Any) -> Source:
    if isinstance(model, ExportedProgram):
        return of_program(model)
    if isinstance(model, type) or not callable(model):
        what = f"the class {model.__name__}" if isinstance(model, type) else f"a {type(model).__name__}"
        raise InputError(f"the model is {what}; give an nn.Module, a function or an ExportedProgram")
    if isinstance(model, nn.Module) and any(map(nn.parameter.is_lazy, model.parameters())):
        raise InputError("the model has lazy layers without weights; call it once, and then export it")
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        model = model.module
    return Source(private.uncompiled(model))


def _read(text: str, options: TorchOptions) -> Source:
    path = Path(text)
    if not path.exists() and FACTORY.fullmatch(text):
        _refuse_options(options, "a factory")
        model, inputs, files = build(text)
        source = _of_object(model)
        if options.weights is not None:
            load_weights(source.model, Path(options.weights))
            files.append(str(options.weights))
        if isinstance(source.model, nn.Module) and source.program is None:
            source.model.eval()
        if inputs is not None:
            source.arguments = _as_arguments(inputs)
        return dataclasses.replace(source, files=files)
    if path.suffix == ".py":
        raise InputError(f"name the function in '{text}' that returns the model, as in {text}:build")
    if path.is_file() and is_torchscript_file(path):
        _refuse_options(options, "a TorchScript file")
        return Source(read_torchscript(path, options.allow_pickle), files=[text])
    if path.is_file():
        _refuse_options(options, "a .pt2 file")
        return dataclasses.replace(of_program(read_archive(path, options.allow_pickle)), files=[text])
    is_hub_name = re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", text) and not re.search(r"\.(pt2?|pth|bin|safetensors)$", text)
    if not path.is_dir() and not is_hub_name:
        raise InputError(f"'{text}' does not exist; check the path")
    _refuse_options(options, "a transformers model")
    return load_pretrained(text, options)
