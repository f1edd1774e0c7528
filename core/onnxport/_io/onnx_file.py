"""Reads an ONNX file that may come from anywhere."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import onnx_ir as ir
from google.protobuf.message import DecodeError
from onnx_ir.passes.common import ShapeInferencePass

from onnxport._model.errors import InputError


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
    for tensor in stored_tensors(model.graph):
        if isinstance(tensor, ir.ExternalTensor):
            _check_external(tensor, path)
    return model


def with_shapes(model: ir.Model) -> ir.Model:
    """Gives the inner values the dtypes and shapes that ONNX can infer, unless the file already has them."""
    if any(value.type is None for node in model.graph for value in node.outputs if value.uses()):
        with contextlib.suppress(Exception):  # A damaged file is for ONNX's checker to describe.
            ShapeInferencePass(strict_mode=False, check_type=False)(model)
    return model


def load_sound_model(path: Path) -> ir.Model:
    """For the commands that follow a graph's edges without asking ONNX's checker first."""
    return check_sound(load_model(path), f"'{path}'")


def check_sound(model: ir.Model, name: str) -> ir.Model:
    graph = model.graph
    for value in (*(value for node in graph.all_nodes() for value in node.inputs), *graph.outputs):
        if value is not None and not (value.producer() or value.is_graph_input() or value.is_initializer()):
            raise InputError(f"{name} is damaged: nothing computes its value '{value.name}'; export it again")
    try:
        graph.sort()
    except ValueError:
        raise InputError(f"{name} is damaged: its graph has a cycle; export it again") from None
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
        or any(tensor.dtype is ir.DataType.UNDEFINED for tensor in stored_tensors(graph) if tensor is not None)
    )


def stored_tensors(graph: ir.Graph) -> Iterator[ir.TensorProtocol | None]:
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
