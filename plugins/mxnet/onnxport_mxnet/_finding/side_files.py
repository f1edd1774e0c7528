"""What the files beside a checkpoint say about its inputs."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnxport_mxnet._symbols.limits import MAX_ELEMENTS, MAX_RANK, MAX_SIDE_FILE_BYTES

_NOT_GIVEN = -1  # How Gluon records an argument that was None.


@dataclass(frozen=True)
class RecordedShape:
    sizes: tuple[int, ...]
    """A size of 0 or less is unknown."""
    origin: str


@dataclass
class InputRecords:
    shapes: dict[str, RecordedShape] = field(default_factory=dict)
    meanings: dict[str, str] = field(default_factory=dict)
    """GluonTS's own name for each of the symbol's inputs, which Gluon has numbered."""
    files: list[Path] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def add_shape(self, name: str, sizes: Any, origin: str) -> None:
        sizes = [0 if size is None else size for size in sizes]
        if 0 < len(sizes) <= MAX_RANK and all(type(size) is int and size <= MAX_ELEMENTS for size in sizes):
            self.shapes.setdefault(name, RecordedShape(tuple(sizes), origin))
        else:
            self.problems.append(f"{origin} has no usable shape for {name[:80]!r}")


def read_side_files(symbol: Path) -> InputRecords:
    """A side file is only a help, so one that cannot be understood is passed over, and named in `problems`."""
    records, prefix = InputRecords(), symbol.name.removesuffix("-symbol.json")
    readers = {
        f"{prefix}-shapes.json": _read_shapes,
        f"{prefix}-signature.json": _read_shapes,
        "model-shapes.json": _read_shapes,
        "signature.json": _read_shapes,
    } | ({"parameters.json": _read_gluonts} if prefix == "prediction_net" else {})
    for name, read in readers.items():
        if (path := symbol.parent / name).is_file():
            records.files.append(path)
            try:
                read(path, records)
            except (AttributeError, LookupError, OSError, RecursionError, TypeError, ValueError):
                records.problems.append(f"{name} does not describe the inputs in a known form")
    return records


def _load(path: Path) -> Any:
    with path.open("rb") as file:
        return json.loads(file.read(MAX_SIDE_FILE_BYTES))


def _read_shapes(path: Path, records: InputRecords) -> None:
    for name, sizes in _named_shapes(_load(path)):
        records.add_shape(str(name), sizes, path.name)


def _named_shapes(document: Any) -> Iterator[tuple[Any, Any]]:
    match document:
        case {"inputs": [*inputs]}:  # A model server's.
            return ((each["data_name"], each["data_shape"]) for each in inputs)
        case [*inputs]:  # SageMaker's.
            return ((each["name"], each["shape"]) for each in inputs)
    return ((name, sizes) for name, sizes in document.items())


def _read_gluonts(path: Path, records: InputRecords) -> None:
    names = [str(name) for name in _load(path)["input_names"]]
    if (layout := path.with_name("prediction_net-in_out_format.json")).is_file():
        kinds = _load(layout)["in_format"]
        if any(isinstance(kind, list) or kind > 0 for kind in kinds):
            raise ValueError("an argument is a list of arrays")
        names = [name for name, kind in zip(names, kinds, strict=True) if kind != _NOT_GIVEN]
    numbered = ["data"] if len(names) == 1 else [f"data{position}" for position in range(len(names))]
    records.meanings = dict(zip(numbered, names, strict=True))
