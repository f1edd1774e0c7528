"""An FX graph as a graph of source nodes."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import onnx_ir as ir
import torch
from torch import fx
from torch.export import ExportedProgram

from onnxport import InputError, UnsupportedError
from onnxport.plugin import Size, source_node
from onnxport_torch._base import private
from onnxport_torch._base.private import tree_leaves
from onnxport_torch._base.tensors import identity_of, lazy_weight, onnx_dtype
from onnxport_torch._capture import recurrent
from onnxport_torch._capture.grad_mode import ends_gradient
from onnxport_torch._capture.locations import module_path, source_line, without_wrapper
from onnxport_torch._capture.mutation import HARMLESS, functional_twin, is_op, writes
from onnxport_torch._capture.programs import arguments_for
from onnxport_torch._capture.sizes import Sizes

# Keys of `meta`: a source node's FX node, its op and its `OpCall`, and whether a value is complex in torch.
FX_NODE, TORCH_OP, CALL, COMPLEX = "torch.node", "torch.op", "torch.call", "complex"
_PLACEMENT = {"layout", "device", "pin_memory", "memory_format", "non_blocking"}
# Ops that only set a mode around a body, with the position of that body among their arguments.
WRAPPERS = {"wrap_with_set_grad_enabled": 1, "wrap_with_autocast": 4}
_SCALAR_DTYPES: dict[Any, ir.DataType] = {
    bool | torch.SymBool: ir.DataType.BOOL,
    int | torch.SymInt: ir.DataType.INT64,
    float | torch.SymFloat: ir.DataType.DOUBLE,
}


@dataclass(frozen=True)
class OpCall:
    """A source node as torch would call it."""

    op: Any
    arguments: tuple[Sequence[Any], dict[str, Any]]
    """The `args` and `kwargs`, with values and sizes in them."""
    node: fx.Node

    @property
    def examples(self) -> Any:
        """Like `arguments`, with torch's stand-ins for tensors and sizes."""
        return fx.node.map_arg((self.node.args, self.node.kwargs), lambda argument: argument.meta.get("val"))


class Names:
    """Hands out names that no other value has."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._counts = dict.fromkeys(taken, 1)

    def new(self, stem: str) -> str:
        name = stem
        while name in self._counts:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self._counts[name] = 1
        return name


class Converter:
    """Builds one graph. Integers that follow from the inputs' shapes become sizes, and need no node."""

    def __init__(self, sizes: Sizes, names: Names) -> None:
        self.sizes, self.names = sizes, names
        self.nodes: list[ir.Node] = []
        self.weights: dict[object, ir.Value] = {}
        self.tensors: dict[str, torch.Tensor] = {}
        """The tensor behind each weight, by the weight's name."""
        self.origins: dict[ir.Value, tuple[fx.Node, int]] = {}
        """For each result, the FX node and the position among that node's flattened results."""

    def value(self, name: str, example: Any) -> ir.Value:
        """A value that is declared like `example`, a tensor or a number."""
        if not isinstance(example, torch.Tensor):
            dtypes = [dtype for kind, dtype in _SCALAR_DTYPES.items() if isinstance(example, kind)]
            return ir.val(name, dtypes[0], []) if dtypes else ir.Value(name=name)
        if example.layout != torch.strided or example.is_nested:
            raise UnsupportedError(f"'{name}' is a sparse or nested tensor, which ONNX cannot hold; use a dense one")
        dims = [*map(self.sizes.declare, example.shape), *[2] * example.is_complex()]
        value = ir.val(name, onnx_dtype(example.dtype.to_real()), ir.Shape(dims))
        if example.is_complex():
            value.meta[COMPLEX] = True
        return value

    def weight(self, name: str, tensor: torch.Tensor) -> ir.Value:
        """An initializer, which tied weights share."""
        if tensor.is_meta:
            raise InputError(f"the weight '{name}' is on the meta device and has no data; load the weights first")
        value = self.value(name, tensor)
        key = identity_of(tensor)
        if key not in self.weights:
            value.name = self.names.new(name)
            value.const_value = lazy_weight(tensor, value.name)
            self.weights[key], self.tensors[value.name] = value, tensor
        return self.weights[key]

    def add(self, op: str, args: Sequence[Any], example: Any, name: str) -> ir.Value:
        """A node of Python's own, with one result."""
        value = self.value(self.names.new(name), example)
        self.nodes.append(source_node("python", op, args, {}, name=str(value.name), outputs=[value]))
        return value

    def as_value(self, result: Any, name: str) -> ir.Value:
        """`result` as a tensor, if it is a number or a size."""
        if isinstance(result, ir.Value):
            return result
        return self.add("tensor", [result], 0 if isinstance(result, Size) else result, name)

    def finish(self, inputs: Sequence[ir.Value], results: Sequence[Any], name: str) -> ir.Graph:
        outputs = [self.as_value(result, "number") for result in results]
        weights = [weight for weight in self.weights.values() if weight.uses() or weight in outputs]
        return ir.Graph(inputs, outputs, nodes=self.nodes, initializers=weights, name=name)

    def run(self, module: fx.GraphModule, arguments: Sequence[Any], wanted: Sequence[Any] | None = None) -> list[Any]:
        """Adds the nodes that `wanted`, by default all outputs, depend on, and returns what those have become."""
        graph = module.graph
        wanted = tree_leaves(graph.output_node().args[0]) if wanted is None else wanted
        env: dict[fx.Node, Any] = dict(zip(graph.find_nodes(op="placeholder"), arguments, strict=True))
        for node in _live(graph, wanted):
            if node.op == "get_attr":
                attribute = operator.attrgetter(str(node.target))(module)
                env[node] = self.weight(node.name, attribute) if isinstance(attribute, torch.Tensor) else attribute
            elif node.op == "call_function":
                args, kwargs = fx.node.map_arg((node.args, node.kwargs), env.__getitem__)
                env[node] = self._call(node, args, kwargs)
                if ends_gradient(node):
                    env[node] = fx.node.map_aggregate(env[node], self._detached)
        return [env[leaf] if isinstance(leaf, fx.Node) else leaf for leaf in wanted]

    def run_program(self, program: ExportedProgram, inputs: Sequence[Any]) -> list[Any]:
        """Like `run`, given only the user's inputs, and for only the user's outputs."""

        def weight(name: str, tensor: torch.Tensor) -> ir.Value | None:
            # A sparse one has been read by its stand-in.
            return self.weight(without_wrapper(name), tensor) if tensor.layout == torch.strided else None

        arguments = arguments_for(program, inputs, weight)
        outputs = zip(program.graph_signature.output_specs, tree_leaves(program.graph.output_node().args), strict=True)
        wanted = [leaf for spec, leaf in outputs if spec.kind.name == "USER_OUTPUT" and leaf is not None]
        return self.run(program.graph_module, arguments, wanted)

    def _call(self, node: fx.Node, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        target: Any = node.target
        example = node.meta.get("val")
        if target is operator.getitem:
            return args[0][args[1]]
        if isinstance(example, bool | int | float):
            return example
        if isinstance(example, torch.SymInt) and (dim := self.sizes.find(example)) is not None:
            return dim
        if isinstance(target, private.HigherOrderOperator) and target.__name__ in WRAPPERS:
            body, *operands = args[WRAPPERS[target.__name__] :]
            return self.run(body, operands)
        if not is_op(target):
            domain = "higher_order" if isinstance(target, private.HigherOrderOperator) else "python"
            args = [self._body(arg) if isinstance(arg, fx.GraphModule) else _plain(arg) for arg in args]
            return self._node(node, domain, target.__name__, args, kwargs, example)
        return self._op(node, args, kwargs)

    def _detached(self, value: Any) -> Any:
        if not isinstance(value, ir.Value) or not (value.dtype and value.dtype.is_floating_point()):
            return value
        name = self.names.new(f"{value.name}/detach")
        result = ir.Value(name=name, type=value.type, shape=value.shape)
        result.meta.update(value.meta)
        self.nodes.append(source_node("aten", "detach", [value], {}, name=name, outputs=[result], overload="default"))
        return result

    def _op(self, node: fx.Node, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        op: Any = node.target
        if op in HARMLESS:
            return args[0]
        positional, keywords = _by_schema(private.schema_of(op), args, kwargs)
        if op.namespace == recurrent.NAMESPACE:
            op = getattr(torch.ops.aten, op.overloadpacket.__name__).input
        call = OpCall(functional_twin(op) if writes(node) else op, (args, kwargs), node)
        declared = node.meta.get("val")
        computed = _before_the_cast(call) if writes(node) else declared
        kept = {name: value for name, value in keywords.items() if name not in _PLACEMENT or op.namespace != "aten"}
        name = call.op.overloadpacket.__name__
        result = self._node(node, op.namespace, name, positional, kept, computed, call)
        if computed is not declared:
            dtype = node.meta["val"].dtype
            conversion = OpCall(private.TO_COPY, ([result], {"dtype": dtype}), node)
            result = self._node(node, "aten", "_to_copy", [result], {"dtype": onnx_dtype(dtype)}, declared, conversion)
        return result

    def _node(
        self, node: fx.Node, domain: str, op: str, args: Any, kwargs: Any, example: Any, call: OpCall | None = None
    ) -> Any:
        path = module_path(node)
        name = self.names.new(f"{path}/{op}" if path else op)
        several = isinstance(example, list | tuple)
        examples = tree_leaves(example)
        outputs = [
            self.value(self.names.new(f"{name}:{index}") if several else name, leaf)
            for index, leaf in enumerate(examples)
        ]
        values = [leaf for leaf in tree_leaves((args, kwargs, outputs)) if isinstance(leaf, ir.Value | complex)]
        if domain == "aten" and any(isinstance(value, complex) or value.meta.get(COMPLEX) for value in values):
            domain = "aten_complex"
        overload = private.overload_name(call.op) if call else ""
        source = source_node(domain, op, args, kwargs, name=name, outputs=outputs, overload=overload)
        source.doc_string = source_line(node)
        source.meta.update({FX_NODE: node, TORCH_OP: call and call.op, CALL: call})
        self.nodes.append(source)
        if example is node.meta.get("val"):
            self.origins.update((value, (node, index)) for index, value in enumerate(outputs))
        results = iter([self._as_size(value, leaf) for value, leaf in zip(outputs, examples, strict=True)])
        return fx.node.map_aggregate(example, lambda _: next(results))

    def _as_size(self, value: ir.Value, example: Any) -> Any:
        """An integer that a node has computed becomes a size, which shapes can then be made of."""
        if not isinstance(example, torch.SymInt):
            return None if example is None else value
        if (dim := self.sizes.find(example)) is None:
            dim = self.sizes.known[example.node.expr] = Size.unknown(signed=True)
            self.add("name_size", [value, dim], None, f"{value.name}/size")
        return dim

    def _body(self, module: fx.GraphModule) -> ir.Graph:
        inner = Converter(Sizes(self.sizes.known), self.names)
        inner.origins = self.origins
        inputs, arguments = [], []
        for placeholder in module.graph.find_nodes(op="placeholder"):
            example = placeholder.meta.get("val")
            inputs.append(inner.value(self.names.new(placeholder.name), example))
            arguments.append(inner._as_size(inputs[-1], example))
        return inner.finish(inputs, inner.run(module, arguments), self.names.new("body"))


def _before_the_cast(call: OpCall) -> torch.Tensor:
    """What the twin of an in-place op gives, which may have a wider dtype than the tensor that is written to."""
    written: Any = call.node.meta["val"]
    args, kwargs = examples = call.examples
    dtypes = {leaf.dtype for leaf in tree_leaves(examples) if isinstance(leaf, torch.Tensor)}
    if dtypes != {written.dtype}:
        with written.fake_mode:
            computed: torch.Tensor = call.op(*args, **kwargs)
        if computed.dtype != written.dtype:
            return computed
    return cast(torch.Tensor, written)


def _live(graph: fx.Graph, wanted: Sequence[Any]) -> list[fx.Node]:
    """The nodes that `wanted` needs. Assertions are not among them: ONNX has none."""
    live = {leaf for leaf in wanted if isinstance(leaf, fx.Node)}
    for node in reversed(graph.nodes):
        # A size that depends on data may stand in shapes that have no other tie to the node.
        if node in live or node.meta.get("unbacked_bindings"):
            live.update((node, *node.all_input_nodes))
    return [node for node in graph.nodes if node in live]


def _plain(argument: Any) -> Any:
    if isinstance(argument, list | tuple):
        return [_plain(item) for item in argument]
    return onnx_dtype(argument) if isinstance(argument, torch.dtype) else argument


def _by_schema(schema: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """All positional arguments, with their defaults, and the keyword-only ones that were given."""
    positional, keywords = [], {}
    for index, parameter in enumerate(schema.arguments):
        if parameter.kwarg_only and parameter.name not in kwargs:
            continue
        given = args[index] if index < len(args) else kwargs.get(parameter.name, parameter.default_value)
        if parameter.N and isinstance(given, int | Size):
            given = [given] * parameter.N
        if parameter.kwarg_only:
            keywords[parameter.name] = _plain(given)
        else:
            positional.append(_plain(given))
    return positional, keywords
