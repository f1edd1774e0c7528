"""What a layer stores beside its weights: the ONNX models for the two directions."""

from __future__ import annotations

import dataclasses
import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx
import srsly
from google.protobuf.message import Error as ProtobufError

from onnxport import GradientProgram, InputError, Program, UnsupportedError
from onnxport.plugin import Array

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Graphs:
    forward: bytes = b""
    """From the model's inputs and then `weights`, to its outputs. It is empty until the layer is loaded."""
    gradient: bytes = b""
    wrt: Sequence[str] = ()
    weights: Sequence[str] = ()
    why_no_gradient: str = ""

    def to_bytes(self) -> bytes:
        return bytes(srsly.msgpack_dumps({"format": FORMAT_VERSION, **vars(self)}))

    @classmethod
    def from_bytes(cls, data: bytes) -> Graphs:
        try:
            stored = srsly.msgpack_loads(data)
            is_newer = stored["format"] > FORMAT_VERSION
            graphs = None if is_newer else cls(**{each.name: stored[each.name] for each in dataclasses.fields(cls)})
        except (ValueError, KeyError, TypeError):
            raise InputError(
                "the data is not that of a ProgramWrapper; "
                "load data that a ProgramWrapper saved with to_disk or to_bytes"
            ) from None
        if graphs is None:
            raise InputError(f"the layer was saved in format {stored['format']}; upgrade onnxport to read it")
        return graphs


def graphs_of(program: Program | str | os.PathLike[str] | None) -> tuple[Graphs, Mapping[str, Array]]:
    """The graphs, and the first values of their weights. A model that has no gradient can still predict."""
    if program is None:
        return Graphs(), {}
    if isinstance(program, str | os.PathLike):
        return Graphs(
            _read(program), why_no_gradient="an ONNX file has no gradient; wrap the result of onnxport.export"
        ), {}
    if not isinstance(program, Program):
        raise InputError(f"cannot wrap a {type(program).__name__}; wrap the result of onnxport.export(model, inputs)")
    try:
        gradient = program if isinstance(program, GradientProgram) else program.gradient()
    except (UnsupportedError, InputError) as error:
        return Graphs(_serialised(program), why_no_gradient=str(error)), {}
    graphs = Graphs(_serialised(gradient.forward), _serialised(gradient), gradient.wrt, list(gradient.weights))
    return graphs, gradient.weights


def _serialised(program: Program) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        return program.save(Path(folder, "model.onnx"), external_data=False).read_bytes()


def _read(path: str | os.PathLike[str]) -> bytes:
    try:
        model = onnx.load(path, format="protobuf")
        if not model.graph.output:
            raise ValueError("it has no outputs")
        return bytes(model.SerializeToString())
    except (OSError, ValueError, ProtobufError, onnx.checker.ValidationError) as error:
        raise InputError(f"cannot read '{path}' as an ONNX model of under 2 GB: {error}") from None
