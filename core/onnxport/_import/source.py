"""Makes an ONNX model ready for import: its inputs get fixed shapes, and what no output needs goes."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from onnxport._errors import InputError, UnsupportedError
from onnxport._import.calls import NEWEST_FORM
from onnxport._inputs import Dynamic, InputSpec
from onnxport._translate.value import Array
from onnxport._verify.onnx_file import is_fixed, real_inputs


def prepare(model: ir.Model, specs: Sequence[InputSpec]) -> dict[str, Array]:
    """Changes `model` in place. Returns the example of each input that has one."""
    graph = model.graph
    if (opset := model.opset_imports.get("", 1)) > NEWEST_FORM:
        raise InputError(f"the model has opset {opset}, and the installed onnx ends at {NEWEST_FORM}; upgrade onnx")
    inputs = real_inputs(graph)
    for value in inputs:
        if not isinstance(value.type, ir.TensorType) or value.dtype in (ir.DataType.STRING, ir.DataType.UNDEFINED):
            raise UnsupportedError(f"the input '{value.name}' is not a tensor of numbers, so it cannot be imported")
    given = _by_name(inputs, specs)
    sizes: dict[str, int] = {}
    for value in inputs:
        if spec := given.get(str(value.name)):
            _fix(value, spec, sizes)
    for value in inputs:
        if value.shape is not None:
            value.shape = ir.Shape([sizes.get(str(dim), dim) for dim in value.shape])
    if open_inputs := [value for value in inputs if value.shape is None or not all(map(is_fixed, value.shape))]:
        shapes = ", ".join(f"'{value.name}' has the shape {value.shape or 'of any rank'}" for value in open_inputs)
        flags = " ".join(f"--input {value.name}:{_example(value)}" for value in open_inputs)
        raise InputError(f"an import needs fixed sizes, but {shapes}; give the sizes that you will run, as in {flags}")
    graph.inputs.clear()
    graph.inputs.extend(inputs)
    for node in reversed(graph):
        if not any(value.uses() or value.is_graph_output() for value in node.outputs):
            graph.remove(node, safe=True)
    for node in graph:
        node.name = node.name or next((value.name for value in node.outputs if value.name), node.op_type)
    return {name: spec.example for name, spec in given.items() if spec.example is not None}


def _by_name(inputs: Sequence[ir.Value], specs: Sequence[InputSpec]) -> dict[str, InputSpec]:
    names = [str(value.name) for value in inputs]
    given = {spec.name: spec for spec in specs if spec.name}
    if unknown := given.keys() - set(names):
        raise InputError(f"the model has no input '{min(unknown)}'; its inputs are: {', '.join(names) or 'none'}")
    unnamed, rest = [spec for spec in specs if not spec.name], [name for name in names if name not in given]
    if unnamed and len(unnamed) != len(rest):
        raise InputError(f"{len(unnamed)} shapes were given for the inputs {', '.join(rest)}; name each shape's input")
    return given | dict(zip(rest, unnamed, strict=False))


def _fix(value: ir.Value, spec: InputSpec, sizes: dict[str, int]) -> None:
    """`sizes` collects what the file's named dimensions are, for the inputs that the user leaves out."""
    dims = [(dim.example or dim.name) if isinstance(dim, Dynamic) else dim for dim in spec.dims]
    declared = dims if value.shape is None else list(value.shape)
    if len(dims) != len(declared) or any(
        is_fixed(theirs) and is_fixed(ours) and ours != theirs for ours, theirs in zip(dims, declared, strict=True)
    ):
        raise InputError(f"the input '{value.name}' has the shape {value.shape}, which {ir.Shape(dims)} does not fit")
    if spec.dtype not in (None, value.dtype):
        raise InputError(f"the input '{value.name}' is {value.dtype}, not {spec.dtype}; give the model's own dtype")
    for ours, theirs in zip(dims, declared, strict=True):
        if isinstance(ours, int) and isinstance(theirs, ir.SymbolicDim) and theirs.value:
            sizes.setdefault(theirs.value, ours)
    value.shape = ir.Shape([ours if is_fixed(ours) else theirs for ours, theirs in zip(dims, declared, strict=True)])


def _example(value: ir.Value) -> str:
    return "SHAPE" if value.shape is None else ",".join(str(dim) if is_fixed(dim) else "1" for dim in value.shape)
