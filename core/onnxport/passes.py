"""What the built-in passes edit graphs with. These keep each name on the value that it stands for, so that a mismatch
can still be traced to its layer."""

from onnxport._model.graphs import bodies, layer_of
from onnxport._optimise.constants import fold_constants
from onnxport._optimise.editing import (
    apply_rules,
    attributes_of,
    discard,
    forward,
    is_used,
    known_dims,
    new_constant,
    node_like,
    only_user,
    operand,
    optional,
    record_merge,
    same_shape,
    set_input,
    small_array,
    source_of,
    standard_nodes,
    substitute,
    take_over,
)
from onnxport._optimise.legalise import expand_node, refuse_nodes
from onnxport._translate.replace import replace_node

__all__ = [
    "apply_rules",
    "attributes_of",
    "bodies",
    "discard",
    "expand_node",
    "fold_constants",
    "forward",
    "is_used",
    "known_dims",
    "layer_of",
    "new_constant",
    "node_like",
    "only_user",
    "operand",
    "optional",
    "record_merge",
    "refuse_nodes",
    "replace_node",
    "same_shape",
    "set_input",
    "small_array",
    "source_of",
    "standard_nodes",
    "substitute",
    "take_over",
]
