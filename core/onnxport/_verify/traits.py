"""What a model's ops imply for comparing its outputs."""

from __future__ import annotations

import onnx_ir as ir

_SATURATING = frozenset({"Sigmoid", "Tanh", "Erf", "Gelu", "Softplus", "Mish", "Swish", "Elu", "LSTM", "GRU", "RNN"})
_DECIDING = frozenset(
    {"ArgMax", "ArgMin", "TopK", "Hardmax", "NonMaxSuppression", "NonZero", "Unique", "MaxRoiPool", "QuantizeLinear"}
    | {"Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal", "Round", "Floor", "Ceil", "Sign", "Mod"}
)
RANDOM_OPS = frozenset(
    {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Multinomial", "Bernoulli"}
)
_SHAPE_ONLY = frozenset({"Shape", "Size", "EyeLike"})


def with_bodies(node: ir.Node) -> list[ir.Node]:
    bodies = (each.as_graph() for each in node.attributes.values() if each.type is ir.AttributeType.GRAPH)
    return [node, *(inner for body in bodies for inner in body.all_nodes())]


def saturates(graph: ir.Graph) -> bool:
    return any(node.op_type in _SATURATING for node in graph.all_nodes())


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
        return inner.op_type in _DECIDING or (inner.op_type == "MaxPool" and len(inner.outputs) > 1)

    return any(map(jumps, with_bodies(node)))


def random_values(graph: ir.Graph) -> set[ir.Value]:
    """The values that depend on a random draw."""
    found: set[ir.Value] = set()
    for node in graph:
        inner = with_bodies(node)
        if any(each.op_type in RANDOM_OPS or (found and not found.isdisjoint(each.inputs)) for each in inner):
            found.update(node.outputs)
    return found


def values_from_inputs(graph: ir.Graph) -> set[ir.Value]:
    """The values that depend on what the inputs hold, and not only on their shapes."""
    found = {value for value in graph.inputs if not value.is_initializer()}
    for node in graph:
        if any(each.op_type not in _SHAPE_ONLY and not found.isdisjoint(each.inputs) for each in with_bodies(node)):
            found.update(node.outputs)
    return found
