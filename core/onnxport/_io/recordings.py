"""A recording as a file, for verifying where the framework cannot run.

It is an .npz archive. `header` holds JSON in UTF-8; the other members are the arrays that it lists.
"""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np

from onnxport._io.arrays import read_arrays
from onnxport._io.files import replacing
from onnxport._model.arrays import Array
from onnxport._model.errors import InputError
from onnxport._model.recording import Kind, Observation, Recording

FORMAT_VERSION = 1
_KIND = "onnxport recording"


def save_recording(recording: Recording, path: Path) -> None:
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
            "kind": each.kind,
            "sizes": each.sizes,
            "inputs": dict(zip(each.inputs, store(each.inputs.values()), strict=True)),
            "outputs": store(each.outputs),
            "noisy": list(map(store, each.noisy)),
            "shaken": list(map(store, each.shaken)),
            "unrepeatable": list(each.unrepeatable),
        }
        for each in recording.observations
    ]
    header: dict[str, Any] = {"kind": _KIND, "format": FORMAT_VERSION, "probes": probes}
    for name in ("framework", "reference", "output_names", "shapes", "unseen", "doubt"):
        header[name] = getattr(recording, name)
    with replacing(path) as staged, staged.open("wb") as file:
        np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)


def load_recording(path: Path) -> Recording:
    arrays = read_arrays(path, mapped=True)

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
                probe["kind"] if probe.get("kind") in get_args(Kind) else "given",
                list(map(fetch, probe["noisy"])),
                list(map(fetch, probe["shaken"])),
                [index for index in range(len(names)) if index in probe.get("unrepeatable", ())],
            )
            for probe in header["probes"]
        ]
        runs = [run for each in observations for run in (each.outputs, *each.noisy, *each.shaken)]
        if {len(run) for run in runs} != {len(names)} or len({frozenset(each.inputs) for each in observations}) > 1:
            raise ValueError("the probes do not belong together")
        return Recording(
            str(header["framework"]),
            str(header["reference"]),
            names,
            observations,
            {name: list(dims) for name, dims in header["shapes"].items()},
            unseen=list(map(str, header.get("unseen", ()))),
            doubt=header.get("doubt") and str(header["doubt"]),
        )
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError):
        raise InputError(f"'{path}' is not a recording; make one with `onnxport FRAMEWORK record`") from None
