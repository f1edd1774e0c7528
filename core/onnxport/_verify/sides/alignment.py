"""How the inputs and outputs that an ONNX file declares line up with the source's."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from onnxport._model.arrays import Array
from onnxport._model.contracts import Session
from onnxport._model.graphs import is_fixed, real_inputs
from onnxport._model.inputs import Dynamic, InputSpec
from onnxport._model.sizes import Size, dims_of
from onnxport._verify.sides.candidate import Staged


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
    return Dynamic(name or (f"{value.name}_dim{axis}" if axis else "batch"), optional=True, named=False)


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
        if lacking := [f"'{name}'" for name in input_names if name not in inputs]:
            notes.append(f"the file has no input {', '.join(lacking)}, which the source takes")
        return cls(inputs, order, notes + ([] if order else _by_position("outputs", names, output_names)))

    def staged(self, path: Path, model: ir.Model) -> Staged:
        """The file under the source's input names and in its order of outputs. This renames within `model`."""
        graph = model.graph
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

        return Staged(path, model, adapt)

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


def misfit(graph: ir.Graph, input_names: Sequence[str]) -> str:
    """Why the inputs of the file and of the source cannot be paired."""
    theirs = [str(value.name) for value in real_inputs(graph)]
    extra, lacking = (
        [f"'{name}'" for name in one if name not in other]
        for one, other in ((theirs, input_names), (input_names, theirs))
    )
    reason = f"the file has {len(theirs)} inputs, but the source takes: {', '.join(input_names)}"
    return f"{reason}; the source lacks {', '.join(extra)}" + f", and the file lacks {', '.join(lacking)}" * bool(
        lacking
    )


def _freed(free: Dynamic, size: int, own_name: str, dynamic: dict[str, Dynamic]) -> Size:
    """Enters in `dynamic` an axis that was fixed at `size`. Axes share a name only if they had the same size."""
    known = dynamic.setdefault(free.name, dataclasses.replace(free, example=size))
    if known.example not in (size, None):
        known = dynamic.setdefault(own_name, Dynamic(own_name, size, optional=True, named=False))
    return Size.named(known.name)


def _by_position(kind: str, file_names: Sequence[str], names: Sequence[str]) -> list[str]:
    """A note, where a pairing by position could be another than the user expects."""
    if len(names) < 2 or len(file_names) != len(names) or list(file_names) == list(names):
        return []
    pairs = ", ".join(f"'{theirs}' is '{ours}'" for theirs, ours in zip(file_names, names, strict=True))
    return [f"the {kind} pair up by position: the file's {pairs}"]
