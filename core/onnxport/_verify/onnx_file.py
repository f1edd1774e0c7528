"""An ONNX file to be verified, and how its inputs and outputs line up with the source's."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir
from google.protobuf.message import DecodeError

from onnxport._contracts import Session
from onnxport._errors import InputError
from onnxport._inputs import Dynamic, InputSpec
from onnxport._report import TensorInfo
from onnxport._translate.sizes import Size, dims_of
from onnxport._translate.value import Array


def is_onnx_file(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".onnx"


def load_model(path: Path) -> ir.Model:
    try:
        model = ir.load(path, format="protobuf")
    except OSError as error:
        raise InputError(f"cannot read '{path}': {error.strerror or error}") from None
    except (DecodeError, ir.serde.SerdeError, ValueError):
        model = None
    if model is None or not model.graph.outputs or not model.opset_imports:
        raise InputError(f"'{path}' is not an ONNX model, or is cut short; check the path and the download")
    return model


def real_inputs(graph: ir.Graph) -> list[ir.Value]:
    """Old exporters list the weights among the inputs."""
    return [value for value in graph.inputs if value.name not in graph.initializers]


def describe(values: Sequence[ir.Value]) -> list[TensorInfo]:
    return [
        TensorInfo(
            str(value.name),
            "?" if value.dtype is None else value.dtype.numpy().name,
            None if value.shape is None else [dim if isinstance(dim, int) else dim.value for dim in value.shape],
        )
        for value in values
    ]


def declared_specs(graph: ir.Graph) -> list[InputSpec]:
    """The inputs as the file declares them, or none if it leaves a rank open."""
    specs = []
    for value in real_inputs(graph):
        if value.shape is None:
            return []
        dims = [_free(value, axis) or value.shape[axis] for axis in range(len(value.shape))]
        specs.append(InputSpec(value.name, tuple(dim for dim in dims if isinstance(dim, int | Dynamic)), value.dtype))
    return specs


def _free(value: ir.Value, axis: int) -> Dynamic | None:
    assert value.shape is not None
    dim = value.shape[axis]
    if isinstance(dim, int) and dim >= 0:
        return None
    name = None if isinstance(dim, int) else dim.value
    return Dynamic(name or (f"{value.name}_dim{axis}" if axis else "batch"), optional=True)


@dataclass(frozen=True)
class Alignment:
    """Inputs and outputs pair up by name where all names agree, and otherwise by position."""

    inputs: Mapping[str, ir.Value]
    """The file's input for each of the source's input names. A file may drop inputs that nothing uses."""
    order: Sequence[int]

    @classmethod
    def of(cls, graph: ir.Graph, input_names: Sequence[str], output_names: Sequence[str]) -> Alignment | None:
        theirs = {str(value.name): value for value in real_inputs(graph)}
        if theirs.keys() <= set(input_names):
            inputs = theirs
        elif len(theirs) == len(input_names):
            inputs = dict(zip(input_names, theirs.values(), strict=True))
        else:
            return None
        names = [str(value.name) for value in graph.outputs]
        return cls(inputs, list(map(names.index, output_names)) if sorted(names) == sorted(output_names) else [])

    def take_over(self, graph: ir.Graph) -> Callable[[Session], Session]:
        """Gives the loaded graph the source's input names and output order, and returns what does so for a session."""
        file_names = {name: str(value.name) for name, value in self.inputs.items()}
        for name, value in self.inputs.items():
            value.name = name
        outputs = [graph.outputs[index] for index in self.order] or list(graph.outputs)
        graph.outputs.clear()
        graph.outputs.extend(outputs)

        def adapt(session: Session) -> Session:
            def run(inputs: Mapping[str, Array]) -> list[Array]:
                results = session({file_name: inputs[name] for name, file_name in file_names.items()})
                return [results[index] for index in self.order] or results

            return run

        return adapt

    def widened(
        self, inputs: Sequence[ir.Value], dynamic: Mapping[str, Dynamic], *, asked: bool
    ) -> tuple[list[ir.Value], dict[str, Dynamic]]:
        """The source's inputs, dynamic wherever the file claims to be. Unless `asked` for, others follow the file."""
        merged, dynamic = [], dict(dynamic)
        for value in inputs:
            assert value.shape is not None
            dims, theirs = list(dims_of(value.shape)), self.inputs.get(str(value.name))
            for axis, dim in enumerate(dims if theirs and theirs.shape and len(theirs.shape) == len(dims) else ()):
                assert theirs is not None and theirs.shape is not None
                free = _free(theirs, axis)
                if free and isinstance(dim, int):
                    known = dynamic.setdefault(free.name, dataclasses.replace(free, example=dim))
                    dims[axis] = Size.named(free.name) if known.example == dim else dim
                elif not free and not isinstance(dim, int) and not asked:
                    dims[axis] = dims_of(theirs.shape)[axis]
            merged.append(ir.Value(name=value.name, type=value.type, shape=ir.Shape(dims)))
        return merged, dynamic
