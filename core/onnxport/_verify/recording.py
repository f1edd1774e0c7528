"""Inputs and reference outputs in a file, for verifying where the framework cannot run.

It is an .npz archive. `header` holds JSON in UTF-8; the other members are the arrays that it lists.
"""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxport._io.files import replacing
from onnxport._io.onnx_file import describe, has_shape, is_fixed
from onnxport._model.arrays import Array
from onnxport._model.errors import InputError
from onnxport._verify.data import read_arrays
from onnxport._verify.observations import Observation

FORMAT_VERSION = 1
_KIND = "onnxport recording"


@dataclass
class Recording:
    framework: str
    reference: str
    output_names: Sequence[str]
    observations: list[Observation]
    shapes: Mapping[str, Sequence[int | str]] = field(default_factory=dict)
    """Of the inputs, with a name for each dynamic dimension."""

    @property
    def description(self) -> str:
        return f"a recording of {self.reference}"

    def fitting(self, inputs: Sequence[ir.Value]) -> list[Observation]:
        """The probes that a model with these inputs takes. Raises if there are none."""

        def fits(observation: Observation) -> bool:
            arrays = observation.inputs
            return arrays.keys() == {value.name for value in inputs} and all(
                _takes(value, arrays[str(value.name)]) for value in inputs
            )

        if found := list(filter(fits, self.observations)):
            return found
        first = self.observations[0].inputs
        recorded = "; ".join(f"{name}: {array.dtype}{list(array.shape)}" for name, array in first.items())
        raise InputError(
            f"the recording has the inputs {recorded}, but the model takes {'; '.join(map(str, describe(inputs)))}; "
            "give the same --input for both"
        )

    def unvaried(self, inputs: Sequence[ir.Value], probes: Sequence[Observation]) -> str | None:
        """What is missing, if one of `inputs` is dynamic along an axis that was recorded at a single size."""
        for value in inputs:
            name = str(value.name)
            for axis, dim in enumerate(value.shape or ()):
                sizes = {probe.inputs[name].shape[axis : axis + 1] for probe in probes}
                # Where a dimension was recorded as dynamic and never varies, the original model fixes it.
                fixed_by_model = len({probe.inputs[name].shape[axis : axis + 1] for probe in self.observations}) == 1
                was_dynamic = any(isinstance(each, str) for each in self.shapes.get(name, ())[axis : axis + 1])
                if not is_fixed(dim) and len(sizes) == 1 and not (was_dynamic and fixed_by_model):
                    return (
                        f"axis {axis} of '{name}' is dynamic, but the recording tries it at one size only; "
                        "record again with a name for that dimension, or fix its size"
                    )
        return None

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = {}
        numbers = itertools.count()

        def store(run: Iterable[Array]) -> list[list[str]]:
            entries = []
            for array in run:
                key = str(next(numbers))
                # An .npy file cannot name bfloat16 and its kin, so they are stored as their bits.
                arrays[key] = array if array.dtype.kind in "biuf" else array.view(f"u{array.itemsize}")
                entries.append([key, array.dtype.name])
            return entries

        probes = [
            {
                "label": each.label,
                "sizes": each.sizes,
                "inputs": dict(zip(each.inputs, store(each.inputs.values()), strict=True)),
                "outputs": store(each.outputs),
                "noisy": list(map(store, each.noisy)),
                "shaken": list(map(store, each.shaken)),
                "unrepeatable": each.unrepeatable or [],
            }
            for each in self.observations
        ]
        header = {"kind": _KIND, "format": FORMAT_VERSION, "framework": self.framework, "reference": self.reference}
        header |= {"output_names": self.output_names, "shapes": self.shapes, "probes": probes}
        with replacing(path) as staged, staged.open("wb") as file:
            np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)

    @classmethod
    def load(cls, path: Path) -> Recording:
        arrays = read_arrays(path)

        def fetch(entries: Iterable[Sequence[str]]) -> list[Array]:
            return [arrays[key].view(dtype) for key, dtype in entries]

        try:
            header = json.loads(arrays["header"].tobytes())
            if header["kind"] == _KIND and header["format"] > FORMAT_VERSION:
                raise InputError(f"'{path}' has format {header['format']}; upgrade onnxport to read it")
            names = list(map(str, header["output_names"]))
            observations = [
                Observation(
                    str(probe["label"]),
                    dict(zip(probe["inputs"], fetch(probe["inputs"].values()), strict=True)),
                    {name: int(size) for name, size in probe["sizes"].items()},
                    fetch(probe["outputs"]),
                    list(map(fetch, probe["noisy"])),
                    list(map(fetch, probe["shaken"])),
                    unrepeatable=[index for index in range(len(names)) if index in probe.get("unrepeatable", ())],
                )
                for probe in header["probes"]
            ]
            runs = [run for each in observations for run in (each.outputs, *each.noisy, *each.shaken)]
            if {len(run) for run in runs} != {len(names)} or len({frozenset(each.inputs) for each in observations}) > 1:
                raise ValueError("the probes do not belong together")
            shapes = {name: list(dims) for name, dims in header["shapes"].items()}
            return cls(str(header["framework"]), str(header["reference"]), names, observations, shapes)
        except InputError:
            raise
        except (KeyError, TypeError, ValueError, AttributeError, RecursionError):
            raise InputError(f"'{path}' is not a recording; make one with the command 'record'") from None


def _takes(value: ir.Value, array: Array) -> bool:
    return value.dtype is not None and value.dtype.numpy() == array.dtype and has_shape(value, array)
