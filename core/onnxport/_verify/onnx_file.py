"""An ONNX file to be verified, and how its inputs and outputs line up with the source's."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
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
    except (DecodeError, ir.serde.SerdeError, ValueError, TypeError):
        model = None
    if model is None or not model.graph.outputs or not model.opset_imports or _is_garbled(model.graph):
        raise InputError(f"'{path}' is not an ONNX model, or is cut short; check the path and the download")
    for tensor in _tensors(model.graph):
        if isinstance(tensor, ir.ExternalTensor):
            _check_external(tensor, path)
    return model


def load_sound_model(path: Path) -> ir.Model:
    """For the commands that follow a graph's edges without asking ONNX's checker first."""
    model = load_model(path)
    graph = model.graph
    for value in (*(value for node in graph.all_nodes() for value in node.inputs), *graph.outputs):
        if value is not None and not (value.producer() or value.is_graph_input() or value.is_initializer()):
            raise InputError(f"'{path}' is damaged: nothing computes its value '{value.name}'; export it again")
    try:
        graph.sort()
    except ValueError:
        raise InputError(f"'{path}' is damaged: its graph has a cycle; export it again") from None
    return model


def _is_garbled(graph: ir.Graph) -> bool:
    """Protobuf accepts what ONNX cannot: names that are not text, and tensors or attributes without a type."""
    nodes = list(graph.all_nodes())
    attributes = [attribute for node in nodes for attribute in node.attributes.values()]
    values = [*graph.inputs, *graph.outputs, *(value for node in nodes for value in node.outputs)]
    names = [each.name for group in (nodes, attributes, values) for each in group] + [node.op_type for node in nodes]
    return (
        any(isinstance(name, bytes) for name in names)
        or any(attribute.type is ir.AttributeType.UNDEFINED for attribute in attributes)
        or any(tensor.dtype is ir.DataType.UNDEFINED for tensor in _tensors(graph) if tensor is not None)
    )


def _tensors(graph: ir.Graph) -> Iterator[ir.TensorProtocol | None]:
    yield from (value.const_value for each in (graph, *graph.subgraphs()) for value in each.initializers.values())
    attributes = (attribute for node in graph.all_nodes() for attribute in node.attributes.values())
    yield from (attribute.value for attribute in attributes if attribute.type is ir.AttributeType.TENSOR)


def _check_external(tensor: ir.ExternalTensor, path: Path) -> None:
    where = f"'{path}' keeps weights in '{tensor.location}'"
    data = Path(os.path.realpath(path.parent / tensor.location))
    if not data.is_relative_to(path.parent.resolve()):
        raise InputError(f"{where}, which is outside its folder; save the model with its data beside it")
    if not data.is_file():
        raise InputError(f"{where}, which is missing; copy that file beside it")
    if data.stat().st_size < (tensor.offset or 0) + (tensor.length or 0):
        raise InputError(f"{where}, which is cut short; copy that file again")


def is_fixed(dim: object) -> bool:
    """Some exporters write -1 for a dynamic size."""
    return isinstance(dim, int) and dim >= 0


def has_shape(value: ir.Value, array: Array) -> bool:
    """Whether `array` has the rank and the fixed sizes that `value` declares."""
    if value.shape is None:
        return True
    pairs = zip(value.shape, array.shape, strict=False)
    return len(value.shape) == array.ndim and all(dim == size for dim, size in pairs if is_fixed(dim))


def real_inputs(graph: ir.Graph) -> list[ir.Value]:
    """Old exporters list the weights among the inputs."""
    return [value for value in graph.inputs if value.name not in graph.initializers]


def describe(values: Sequence[ir.Value]) -> list[TensorInfo]:
    return [
        TensorInfo(
            str(value.name),
            value.dtype.numpy().name if value.dtype else "?",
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
    if is_fixed(dim):
        return None
    name = None if isinstance(dim, int) else dim.value
    return Dynamic(name or (f"{value.name}_dim{axis}" if axis else "batch"), optional=True)


@dataclass(frozen=True)
class Alignment:
    """Inputs and outputs pair up by name where all names agree, and otherwise by position."""

    inputs: Mapping[str, ir.Value]
    """The file's input for each of the source's input names. A file may drop inputs that nothing uses."""
    order: Sequence[int] = ()
    notes: Sequence[str] = ()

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
        order = list(map(names.index, output_names)) if sorted(names) == sorted(output_names) else []
        notes = _by_position("inputs", [str(value.name) for value in inputs.values()], list(inputs))
        return cls(inputs, order, notes + ([] if order else _by_position("outputs", names, output_names)))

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
            if theirs is not None and theirs.shape is not None and len(theirs.shape) == len(dims):
                for axis, (dim, declared) in enumerate(zip(tuple(dims), theirs.shape, strict=True)):
                    free = _free(theirs, axis)
                    if free and isinstance(dim, int):
                        dims[axis] = _freed(free, dim, f"{value.name}_dim{axis}", dynamic)
                    elif isinstance(declared, int) and not free and not isinstance(dim, int) and not asked:
                        dims[axis] = declared
            merged.append(ir.Value(name=value.name, type=value.type, shape=ir.Shape(dims)))
        return merged, dynamic


def _freed(free: Dynamic, size: int, own_name: str, dynamic: dict[str, Dynamic]) -> Size:
    """Enters in `dynamic` an axis that was fixed at `size`. Axes share a name only if they had the same size."""
    known = dynamic.setdefault(free.name, dataclasses.replace(free, example=size))
    if known.example not in (size, None):
        known = dynamic.setdefault(own_name, Dynamic(own_name, size, optional=True))
    return Size.named(known.name)


def _by_position(kind: str, file_names: Sequence[str], names: Sequence[str]) -> list[str]:
    """A note, where a pairing by position could be another than the user expects."""
    if len(names) < 2 or len(file_names) != len(names) or list(file_names) == list(names):
        return []
    pairs = ", ".join(f"'{theirs}' is '{ours}'" for theirs, ours in zip(file_names, names, strict=True))
    return [f"the {kind} pair up by position: the file's {pairs}"]
