"""Finds the models that the verification benchmarks run on."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from reusing import Reusing
from searching import Domain, integers, reals

import onnxport


@dataclass
class Model:
    name: str
    framework: str
    source: str
    inputs: object = None
    options: dict = field(default_factory=dict)
    example: dict = field(default_factory=dict)
    """The recorded inputs of an MXNet checkpoint."""

    def export(self, *plugins, **options):
        given = self.options | options
        return onnxport.export(self.source, self.inputs, framework=self.framework, plugins=plugins, **given)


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
            yield Model(recorded.parent.name, "mxnet", str(recorded.parent), inputs, example=given)


def holds_indices(array):
    """MXNet takes indices as floats, so a matrix of whole numbers counts too."""
    return array.dtype.kind in "biu" or (array.ndim <= 2 and (array == array.round()).all())


def domain_of(model):
    """What an MXNet checkpoint can be given."""

    def valid(array):
        dims = ("batch", *array.shape[1:])
        return integers(int(array.max()) + 1, *dims, dtype=array.dtype) if holds_indices(array) else reals(*dims)

    return Domain({name: valid(array) for name, array in model.example.items()}, {"batch": (1, 2, 5)})


def in_half_precision(model):
    """A transformers model after `.half()`, with the inputs that onnxport gives it in float32.

    Images and sounds of free size get a quarter along each axis, since torch's float16 convolutions are very slow on a
    CPU.
    """
    import torch
    import transformers

    with Reusing() as reusing:
        onnxport.export(model.source, framework="torch", plugins=[reusing], verify=False, optimize=False)
    kwargs, axes = {}, {}
    for value in reusing.capture.graph.inputs:
        free = axes[value.name] = {axis: str(dim) for axis, dim in enumerate(value.shape) if not isinstance(dim, int)}
        tensor = torch.tensor(reusing.capture.example[value.name])
        if tensor.is_floating_point():
            part = tuple(slice(size // 4 if axis and axis in free else size) for axis, size in enumerate(tensor.shape))
            tensor = tensor[part].half()
        kwargs[value.name] = tensor
    config = transformers.AutoConfig.from_pretrained(model.source)
    if hasattr(config, "use_cache"):
        kwargs["use_cache"] = False
    module = getattr(transformers, config.architectures[0]).from_pretrained(model.source, dtype=torch.float32)
    return Model(model.name, "torch", module.eval().half(), (), {"kwargs": kwargs, "dynamic_axes": axes})
