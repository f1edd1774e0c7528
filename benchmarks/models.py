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
