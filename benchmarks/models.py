"""Finds the models that the verification benchmarks run on."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np


@dataclass
class Model:
    name: str
    framework: str
    source: str
    inputs: object = None
    options: dict = field(default_factory=dict)


def find_models(sources, *, dynamic_batch=True):
    """A folder holds MXNet checkpoints, each beside an io.npz whose `in.NAME` arrays show its inputs.

    Any other source is the name of a transformers model.
    """
    for source in sources:
        if not Path(source).is_dir():
            yield Model(source, "torch", source)
        for recorded in sorted(Path(source).rglob("io.npz")):
            with np.load(recorded) as arrays:
                given = {key.removeprefix("in."): arrays[key] for key in arrays if key.startswith("in.")}
            inputs = {
                name: ((None, *array.shape[1:]) if dynamic_batch else array.shape, array.dtype)
                for name, array in given.items()
            }
            yield Model(recorded.parent.name, "mxnet", str(recorded.parent), inputs)


def in_half_precision(model):
    """A transformers model after `.half()`. Images and sounds of free size get a quarter along each axis, since torch's
    float16 convolutions are very slow on a CPU."""
    from onnxport_torch._base.options import TorchOptions
    from onnxport_torch._sources.pretrained import load_pretrained

    source = load_pretrained(model.source, TorchOptions())
    kwargs, axes = dict(source.arguments.kwargs), dict(zip(source.input_names, source.shapes, strict=True))
    for name, free in axes.items():
        if kwargs[name].is_floating_point():
            sizes = enumerate(kwargs[name].shape)
            part = tuple(slice(size // 4 if axis and axis in free else size) for axis, size in sizes)
            kwargs[name] = kwargs[name][part].half()
    return Model(model.name, "torch", source.model.half(), (), {"kwargs": kwargs, "dynamic_axes": axes})
