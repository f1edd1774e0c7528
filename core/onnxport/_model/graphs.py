"""Small facts about ONNX graphs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import onnx_ir as ir

from onnxport._model.arrays import Array
from onnxport._model.tensor_info import TensorInfo

# Keys of each ONNX node's metadata: the name and the op of the layer that it came from.
SOURCE_LAYER, SOURCE_OP = "onnxport.layer", "onnxport.op"
# Key of a model's metadata. It is there if each cache may be one long buffer that is both input and output.
CACHE_IN_PLACE = "onnxport.cache_in_place"


def layer_of(node: ir.Node) -> str:
    return node.metadata_props.get(SOURCE_LAYER) or str(node.name)


def bodies(node: ir.Node) -> list[ir.Graph]:
    return [attribute.value for attribute in node.attributes.values() if attribute.type is ir.AttributeType.GRAPH]


def named_in_bodies(graph: ir.Graph) -> set[ir.Value]:
    """The results of the nodes in bodies whose names no other value has. Some frameworks start afresh in each body."""
    inner = [value for body in graph.subgraphs() for node in body for value in node.outputs]
    outer = [*graph.inputs, *graph.initializers.values(), *(value for node in graph for value in node.outputs)]
    counts = Counter(value.name for value in (*inner, *outer))
    return {value for value in inner if value.name and counts[value.name] == 1}


def names_of(values: Sequence[ir.Value]) -> list[str]:
    return [str(value.name) for value in values]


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


def shapes_of(values: Sequence[ir.Value]) -> dict[str, list[int | str]]:
    return {each.name: [dim for dim in each.shape or () if dim is not None] for each in describe(values)}


def describe(values: Sequence[ir.Value]) -> list[TensorInfo]:
    return [
        TensorInfo(
            str(value.name),
            value.dtype.numpy().name if value.dtype else "?",
            None if value.shape is None else [dim if isinstance(dim, int) else dim.value for dim in value.shape],
        )
        for value in values
    ]
