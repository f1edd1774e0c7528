"""Makes an ONNX model ready for import: its inputs get fixed shapes, and what no output needs goes."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from onnxport._commands.importing.calls import NEWEST_FORM
from onnxport._io.onnx_file import stored_tensors
from onnxport._model.arrays import Array
from onnxport._model.errors import InputError, UnsupportedError
from onnxport._model.graphs import is_fixed, real_inputs
from onnxport._model.inputs import Dynamic, InputSpec

_SOFTMAX_ALONG_ONE_AXIS = 13


def prepare(model: ir.Model, specs: Sequence[InputSpec]) -> dict[str, Array]:
    """Changes `model` in place. Returns the example of each input that has one."""
    graph = model.graph
    if (opset := model.opset_imports.get("", 1)) > NEWEST_FORM:
        raise InputError(
            f"the model has opset {opset}, but the installed onnx knows opsets only up to {NEWEST_FORM}; upgrade onnx"
        )
    for tensor in stored_tensors(graph):
        try:
            if tensor is not None and not isinstance(tensor, ir.LazyTensor):
                tensor.numpy()
        except (ValueError, TypeError):
            raise InputError(
                f"the tensor '{tensor and tensor.name}' is damaged: its data do not fit its shape"
            ) from None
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
    for node in graph:
        _restore_log_softmax(node, opset)
    for node in reversed(graph):
        if not any(value.uses() or value.is_graph_output() for value in node.outputs):
            graph.remove(node, safe=True)
    for node in graph:
        node.name = node.name or next((value.name for value in node.outputs if value.name), node.op_type)
    return {name: spec.example for name, spec in given.items() if spec.example is not None}


def _restore_log_softmax(last: ir.Node, opset: int) -> None:
    """Spelt out as in its function body, LogSoftmax loses all digits of a result near 0."""
    chain = [last]
    for op_type, position in (("Log", 1), ("ReduceSum", 0), ("Exp", 0), ("Sub", 0), ("ReduceMax", 1)):
        value = (*chain[-1].inputs, None, None)[position]
        if value is None or (node := value.producer()) is None or (node.domain, node.op_type) != ("", op_type):
            return
        chain.append(node)
    _, _, total, _, shifted, largest = chain
    axes = _kept_axes(total)
    is_wired = last.inputs[0] is shifted.outputs[0] and shifted.inputs[0] is (*largest.inputs, None)[0]
    is_whole = (last.domain, last.op_type) == ("", "Sub") and is_wired and len(axes) == 1
    if is_whole and axes == _kept_axes(largest) and opset >= _SOFTMAX_ALONG_ONE_AXIS:
        last.op_type, last.attributes["axis"] = "LogSoftmax", ir.AttrInt64("axis", axes[0])
        last.replace_input_with(0, shifted.inputs[0])
        last.resize_inputs(1)


def _kept_axes(reduction: ir.Node) -> list[int]:
    if not reduction.attributes.get_int("keepdims", 1):
        return []
    given = (*reduction.inputs, None, None)[1]
    if given is None:
        return list(reduction.attributes.get_ints("axes", ()))
    tensor = ir.convenience.get_const_tensor(given)
    return [] if tensor is None else tensor.numpy().ravel().tolist()


def _by_name(inputs: Sequence[ir.Value], specs: Sequence[InputSpec]) -> dict[str, InputSpec]:
    names = [str(value.name) for value in inputs]
    given = {spec.name: spec for spec in specs if spec.name}
    if unknown := given.keys() - set(names):
        raise InputError(f"the model has no input '{min(unknown)}'; its inputs are: {', '.join(names) or 'none'}")
    unnamed, rest = [spec for spec in specs if not spec.name], [name for name in names if name not in given]
    if unnamed and len(unnamed) != len(rest):
        raise InputError(
            f"{len(unnamed)} shapes were given for the inputs {', '.join(rest)}; "
            "say which input each is for, as in --input NAME:SHAPE"
        )
    return given | dict(zip(rest, unnamed, strict=False))


def _fix(value: ir.Value, spec: InputSpec, sizes: dict[str, int]) -> None:
    """`sizes` collects what the file's named dimensions are, for the inputs that the user leaves out."""
    dims = [(dim.example or dim.name) if isinstance(dim, Dynamic) else dim for dim in spec.dims]
    declared = dims if value.shape is None else list(value.shape)
    if len(dims) != len(declared) or any(
        is_fixed(theirs) and is_fixed(ours) and ours != theirs for ours, theirs in zip(dims, declared, strict=True)
    ):
        raise InputError(
            f"the input '{value.name}' has the shape {value.shape}, which {ir.Shape(dims)} does not fit; "
            "give a shape that fits"
        )
    if spec.dtype not in (None, value.dtype):
        raise InputError(f"the input '{value.name}' is {value.dtype}, not {spec.dtype}; give the model's own dtype")
    for ours, theirs in zip(dims, declared, strict=True):
        if isinstance(ours, int) and isinstance(theirs, ir.SymbolicDim) and theirs.value:
            sizes.setdefault(theirs.value, ours)
    value.shape = ir.Shape([ours if is_fixed(ours) else theirs for ours, theirs in zip(dims, declared, strict=True)])


def _example(value: ir.Value) -> str:
    return "SHAPE" if value.shape is None else ",".join(str(dim) if is_fixed(dim) else "1" for dim in value.shape)
