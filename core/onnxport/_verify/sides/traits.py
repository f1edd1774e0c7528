"""What a model's ops imply for comparing its outputs."""

from __future__ import annotations

import math
from collections.abc import Collection

import onnx_ir as ir

from onnxport._model.graphs import bodies

COMPARISONS = frozenset({"Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal"})
_DECIDING = COMPARISONS | (
    {"ArgMax", "ArgMin", "TopK", "Hardmax", "NonMaxSuppression", "NonZero", "Unique", "MaxRoiPool", "QuantizeLinear"}
    | {"Round", "Floor", "Ceil", "Sign", "Mod"}
)
RANDOM_OPS = frozenset(
    {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Multinomial", "Bernoulli"}
)
_SHAPE_ONLY = frozenset({"Shape", "Size", "EyeLike"})


def with_bodies(node: ir.Node) -> list[ir.Node]:
    return [node, *(inner for body in bodies(node) for inner in body.all_nodes())]


def constant_of(value: ir.Value | None) -> ir.TensorProtocol | None:
    """An initializer's data, or a Constant's, also behind ops that keep its numbers."""
    while value is not None and (node := value.producer()):
        if node.op_type == "Constant":
            return ir.convenience.get_const_tensor(value)
        if node.op_type not in ("Cast", "CastLike", "Expand", "Identity", "Reshape", "Unsqueeze"):
            return None
        value = node.inputs[0]
    return None if value is None else value.const_value


def _is_infinite(value: ir.Value | None) -> bool:
    constant = constant_of(value)
    return constant is not None and constant.size == 1 and math.isinf(constant.numpy().item())


def decides(node: ir.Node) -> bool:
    """Whether an ulp more or less in a float can change the node's result by a lot."""

    def jumps(inner: ir.Node) -> bool:
        first = inner.inputs[0] if inner.inputs else None
        if inner.op_type == "TopK":
            return True  # Equal integers tie too.
        if first is None or (first.dtype is not None and not first.dtype.is_floating_point()):
            return False
        if inner.op_type == "Cast":
            return not ir.DataType(inner.attributes["to"].as_int()).is_floating_point()
        if inner.op_type in COMPARISONS and any(map(_is_infinite, inner.inputs)):
            return False  # As where attention looks for a row that is all masked.
        return inner.op_type in _DECIDING or (inner.op_type == "MaxPool" and len(inner.outputs) > 1)

    return any(map(jumps, with_bodies(node)))


def random_values(graph: ir.Graph) -> set[ir.Value]:
    """The values that depend on a random draw."""
    draws = [node for node in graph if any(each.op_type in RANDOM_OPS for each in with_bodies(node))]
    return downstream(graph, [value for node in draws for value in node.outputs])


def values_from_inputs(graph: ir.Graph) -> set[ir.Value]:
    """The values that depend on what the inputs hold, and not only on their shapes."""
    return downstream(graph, [value for value in graph.inputs if not value.is_initializer()], _SHAPE_ONLY)


def downstream(graph: ir.Graph, start: Collection[ir.Value], barriers: Collection[str] = ()) -> set[ir.Value]:
    """`start`, and the main graph's values that depend on it other than through the ops in `barriers`."""
    found = set(start)
    for node in graph if found else ():
        if any(each.op_type not in barriers and not found.isdisjoint(each.inputs) for each in with_bodies(node)):
            found.update(node.outputs)
    return found
