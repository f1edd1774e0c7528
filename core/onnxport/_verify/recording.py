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

from onnxport._errors import InputError
from onnxport._files import replacing
from onnxport._translate.value import Array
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
            observations = [
                Observation(
                    str(probe["label"]),
                    dict(zip(probe["inputs"], fetch(probe["inputs"].values()), strict=True)),
                    dict(probe["sizes"]),
                    fetch(probe["outputs"]),
                    list(map(fetch, probe["noisy"])),
                    list(map(fetch, probe["shaken"])),
                )
                for probe in header["probes"]
            ]
            if not observations:
                raise KeyError("probes")
            names = list(map(str, header["output_names"]))
            return cls(str(header["framework"]), str(header["reference"]), names, observations, dict(header["shapes"]))
        except InputError:
            raise
        except (KeyError, TypeError, ValueError, AttributeError):
            raise InputError(f"'{path}' is not a recording; make one with the command 'record'") from None
