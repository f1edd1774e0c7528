"""Example inputs from descriptions such as `x:batch,3,224,224`."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import torch

from onnxport import InputError
from onnxport.plugin import Dynamic, InputSpec, dynamic_dimensions
from onnxport_torch._base.call import Arguments, by_parameter, signature_of
from onnxport_torch._base.tensors import from_array, torch_dtype
from onnxport_torch._base.trees import leaves, name_of
from onnxport_torch._sources.source import Source

_BATCH, _LENGTH, _SIDE = 2, 16, 224
_MOST_ELEMENTS = 2**30


def with_described_inputs(source: Source, specs: Sequence[InputSpec]) -> Source:
    """`source` with these inputs in place of its own, which still lend their dtypes, sizes and constants."""
    parameters = signature_of(source.model).parameters
    known = {}
    if source.arguments.tensors():
        known = {name_of(path): leaf for path, leaf in leaves(by_parameter(source.model, source.arguments))}
    by_name = all(spec.name in parameters or spec.name in source.arguments.kwargs for spec in specs)
    by_name = by_name and not any(
        each.kind in (each.POSITIONAL_ONLY, each.VAR_POSITIONAL) for each in parameters.values()
    )
    models = [known.get(str(spec.name)) for spec in specs] if by_name else [*known.values(), *[None] * len(specs)]
    sizes = {name: each.example for name, each in dynamic_dimensions(specs).items() if each.example is not None}
    weights = source.model.parameters() if isinstance(source.model, torch.nn.Module) else ()
    default = next((each.dtype for each in weights if each.is_floating_point()), torch.float32)
    tensors = [_example(spec, like, sizes, default) for spec, like in zip(specs, models, strict=False)]

    constants = {name: value for name, value in source.arguments.kwargs.items() if not leaves(value)}
    if by_name:
        arguments = Arguments((), {str(spec.name): each for spec, each in zip(specs, tensors, strict=True)} | constants)
    elif len(tensors) == len(known):
        arguments = source.arguments.holding(tensors)
    else:
        arguments = Arguments(tuple(tensors), constants)
    own_names = [name_of(path) for path, _ in leaves(by_parameter(source.model, arguments))]
    names = [spec.name or name for spec, name in zip(specs, own_names, strict=True)]
    if source.program is not None and by_name and names != list(known):
        raise InputError(f"give the program's inputs in its own order: {', '.join(known)}")
    return dataclasses.replace(
        source,
        arguments=arguments,
        shapes=[spec.dims for spec in specs],
        input_names=names,
        made_up=[name for name, spec, like in zip(names, specs, models, strict=False) if spec.example is like is None],
        probes=(),
    )


def _example(spec: InputSpec, like: torch.Tensor | None, sizes: dict[str, int], default: torch.dtype) -> torch.Tensor:
    if spec.example is not None:
        return from_array(spec.example)
    dtype = torch_dtype(spec.dtype) if spec.dtype else default if like is None else like.dtype
    like = like if like is not None and like.dim() == len(spec.dims) and like.numel() else None
    shape = []
    for axis, dim in enumerate(spec.dims):
        if isinstance(dim, Dynamic):
            usual = _BATCH if axis == 0 or dim.name.startswith("batch") else _SIDE if len(spec.dims) > 3 else _LENGTH
            dim = sizes.setdefault(dim.name, usual if like is None else like.shape[axis])
        shape.append(dim)
    if torch.Size(shape).numel() > _MOST_ELEMENTS:
        raise InputError(f"an input of the shape {shape} is too large; the limit is {_MOST_ELEMENTS} elements")
    if like is None:
        return torch.ones(shape, dtype=dtype)
    for axis, size in enumerate(shape):
        like = like.index_select(axis, torch.arange(size) % like.shape[axis])
    return like.to(dtype)
