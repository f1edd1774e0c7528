"""What a framework plugin hands to the core."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from onnxport._model.arrays import Array
from onnxport._model.inputs import Dynamic
from onnxport._model.translator import Translator

_CALL = "onnxport.call"


@dataclass(frozen=True)
class Training:
    """What a gradient needs to know of a model, beyond what the model computes."""

    frozen: Collection[str] = ()
    """The weights that training leaves alone, such as moving statistics."""
    aliases: Mapping[str, str] = field(default_factory=dict)
    """For each further name of a tied weight, its name in the graph."""
    surrogates: Sequence[Translator] = ()
    """For the ops that the framework does not differentiate as their translations would be. Each returns a value that
    gets the gradient of the op's first result in its place, None to stop the gradient, or `NotImplemented`."""
    notes: Sequence[str] = ()


@dataclass
class Capture:
    """A model as a graph of its framework's own ops."""

    framework: str
    graph: ir.Graph
    """Nodes made by `source_node`, in order. Inputs have a dtype and a shape of ints and `Size`s; weights are
    initializers. Names of nodes, and of values, are unique and pass to the ONNX model. Where another value has a dtype
    or shape, the translation is checked against it and takes over its dynamic sizes."""
    source: Any = None
    """Whatever the plugin needs to build its reference."""
    output_names: Sequence[str] | None = None
    """Distinct names for the outputs, if not those of their values."""
    dynamic: Mapping[str, Dynamic] = field(default_factory=dict)
    """What is known of the dynamic dimensions, by name."""
    example: Mapping[str, Array] = field(default_factory=dict)
    """Valid values of the inputs, by name, where the user gave any."""
    files: Sequence[str] = ()
    """The files that the model was read from. No output may replace one."""
    convert_attribute: Callable[[Any, Any], Any] | None = None
    """Turns a keyword argument into what the translator's annotation asks for: `(value, annotation) -> value`."""
    fallback: Callable[[ir.Node, int], Iterable[Translator]] | None = None
    """Further translators to try in turn, given a node that has none or was refused, and the opset."""
    flatten_inputs: Callable[..., Sequence[Array]] | None = None
    """Turns the arguments of a call to the model into one array per graph input."""
    weight_shape: Callable[[ir.Node, int, Any], Sequence[int] | None] | None = None
    """Set only if weights are absent, which `structure_only` allows; they are then initializers without data. Gives
    the shape of the node's input at a position, from its translated first input, a `Value` or None."""
    notes: list[str] = field(default_factory=list)
    doubtful_sizes: Callable[[], Iterable[Mapping[str, int]]] = list
    """Sizes of dynamic dimensions that verification must also try, since the capture may not hold there."""
    training: Callable[[], Training] | None = None
    """Called only for a gradient."""


def output_names(capture: Capture) -> list[str]:
    return list(capture.output_names or (str(value.name) for value in capture.graph.outputs))


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, list | tuple):
        return (list if isinstance(tree, list) else tuple)(map_leaves(function, item) for item in tree)
    if isinstance(tree, dict):
        return {key: map_leaves(function, item) for key, item in tree.items()}
    return function(tree)


def source_node(
    domain: str,
    op: str,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    *,
    name: str,
    outputs: Sequence[ir.Value],
    overload: str = "",
) -> ir.Node:
    """A node of a captured graph, whose translator gets `args` and `kwargs` with each value in them translated.

    Arguments may nest in lists, and may be any object; a `Graph` among them is a body for `op.inline`, which may use
    values of the graphs around it only through its own inputs. The node's `doc_string`, if set, says where in the
    user's code it comes from.
    """
    call = (tuple(args), dict(kwargs))
    leaves: list[Any] = []
    map_leaves(leaves.append, call)
    inputs = [leaf for leaf in leaves if isinstance(leaf, ir.Value)]
    bodies = [leaf for leaf in leaves if isinstance(leaf, ir.Graph)]
    attributes = [ir.AttrGraphs("bodies", bodies)] if bodies else []
    node = ir.Node(domain, op, inputs, attributes, overload=overload, outputs=outputs, name=name)
    node.meta[_CALL] = call
    return node


def is_source_node(node: ir.Node) -> bool:
    return _CALL in node.meta


def arguments_of(node: ir.Node) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The `args` and `kwargs` that `source_node` was given."""
    call: tuple[tuple[Any, ...], dict[str, Any]] = node.meta[_CALL]
    return call
