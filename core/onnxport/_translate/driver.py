"""The one loop that translates every framework's graph."""

from __future__ import annotations

import contextlib
import inspect
import keyword
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from onnxport._model.capture import Capture, arguments_of, map_leaves, output_names
from onnxport._model.edits import Edited, entered, inputs_of, layers_of, starts_inside
from onnxport._model.errors import InputError, PluginError, UnsupportedError, UnsupportedOp, all_unsupported
from onnxport._model.facts import Facts
from onnxport._model.graphs import SOURCE_LAYER, SOURCE_OP, bodies, describe, named_in_bodies
from onnxport._model.sizes import dims_of
from onnxport._model.translator import Translator
from onnxport._plugins.registry import Entry, Registry
from onnxport._translate.building.builder import Builder
from onnxport._translate.building.value import Value

NO_TRANSLATOR = "no translator; you can supply one with --plugin"


@dataclass
class Translation:
    model: ir.Model
    facts: Facts
    routes: Counter[tuple[str, str, str]]
    """How many nodes went each way, by op, route and plugin."""
    plugins: dict[str, str]
    """The plugin that translated each layer."""
    values: dict[ir.Value, Any]
    """What each of the source's values became."""
    unsupported: list[UnsupportedOp]


def translate(
    capture: Capture, registry: Registry, opset: int, domains: Collection[str] = (), *, partial: bool = False
) -> Translation:
    """Raises one `UnsupportedError` that lists every op that cannot be exported, or if `partial` leaves them out."""
    return Driver(capture, registry, Builder(opset, domains)).run(partial)


class Driver:
    verb = "exported"

    def __init__(self, capture: Capture, registry: Registry, op: Builder) -> None:
        self.capture, self.registry, self.op = capture, registry, op
        self.refusals: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
        self.routes: Counter[tuple[str, str, str]] = Counter()
        self.plugins: dict[str, str] = {}
        self.named: set[ir.Value | ir.Node] = set()
        self.unused_names = named_in_bodies(capture.graph)
        op.inline = self.inline
        # A constant that took a weight's name would take its place among the initializers.
        op._source_names = {*capture.graph.initializers, *(value.name for value in inputs_of(capture))}

    def run(self, partial: bool) -> Translation:
        source, op, layers = self.capture.graph, self.op, layers_of(self.capture)
        if self.capture.fallback is None:
            self.scan(layers)
        if not partial:
            self.raise_refusals()
        inputs = []
        for declared in inputs_of(self.capture):
            inputs.append(op._parameter(*declaration_of(declared), name=declared.name))
            inputs[-1].doc_string = declared.doc_string
        env = self.weights_of(source) | dict(entered(self.capture, op, {str(each.name): each for each in inputs}))
        self.named.update(env.values())
        try:
            for node in layers:
                self.translate_layer(node, env)
        except InputError as error:
            raise InputError(f"{error}{_inputs_used(self.capture)}") from None
        if not partial:
            self.raise_refusals()

        names = output_names(self.capture)
        outputs: dict[Value, None] = {}
        for name, value in (pair for pair in zip(names, source.outputs, strict=True) if pair[1] in env):
            op._layer, op._provenance = name, self.provenance(value.producer())
            output = op.tensor(env[value], value.dtype)
            if output.name != name or output in outputs or output.const_value is not None:
                output = op.Identity(output)
                output.name = name
            outputs[output] = None
        used = [value for value in op._initializers if value.uses()]
        name = source.name or "main"
        graph = ir.Graph(
            inputs, [*outputs], nodes=op._scope.nodes, initializers=used, opset_imports=op._imports, name=name
        )
        ir_version = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", op.opset)])
        model = ir.Model(graph, ir_version=ir_version)
        return Translation(model, op._facts, self.routes, self.plugins, env, self.unsupported())

    def scan(self, layers: Sequence[ir.Node]) -> None:
        """Finds what is missing before any shape is needed, since one missing op hides the shapes behind it."""
        inner = (node for layer in layers for body in bodies(layer) for node in body.all_nodes())
        for node in (*layers, *inner):
            try:
                entry = self.registry.find(node)
                if entry is None or entry.translator.refusal:
                    raise UnsupportedError(str(entry.translator.refusal) if entry else NO_TRANSLATOR)
                with blaming(node, self.registry.op_name(node), entry.plugin):
                    self.keywords(entry.translator, arguments_of(node)[1])
            except UnsupportedError as refusal:
                self.refuse(node, str(refusal))

    def refuse(self, node: ir.Node, reason: str) -> None:
        self.refusals[self.registry.op_name(node), reason][str(node.name)] = None

    def unsupported(self) -> list[UnsupportedOp]:
        return [UnsupportedOp(op, reason, tuple(nodes)) for (op, reason), nodes in sorted(self.refusals.items())]

    def raise_refusals(self) -> None:
        if ops := self.unsupported():
            raise all_unsupported(ops, self.verb)

    def environment(self, graph: ir.Graph, inputs: Sequence[Any]) -> dict[ir.Value, Any]:
        return dict(zip(graph.inputs, inputs, strict=True)) | self.weights_of(graph)

    def weights_of(self, graph: ir.Graph) -> dict[ir.Value, Any]:
        env: dict[ir.Value, Any] = {}
        for weight in graph.initializers.values():
            if weight.const_value is None:
                continue
            name = weight.name if graph is self.capture.graph else self.op._new_name(str(weight.name))
            env[weight] = self.op._initializer(weight.const_value, name)
        return env

    def provenance(self, node: ir.Node | None) -> dict[str, str]:
        return {} if node is None else {SOURCE_LAYER: str(node.name), SOURCE_OP: self.registry.op_name(node)}

    def translate_layer(self, node: ir.Node, env: dict[ir.Value, Any]) -> None:
        op = self.op
        self.fill_blank_weights(node, env)
        if any(value not in env for value in node.inputs):
            return  # It follows a refused node whose shapes are unknown.
        op._layer, op._provenance = str(node.name), self.provenance(node)
        try:
            self.plugins[op._layer] = self.translate_node(node, env)
        except UnsupportedError as refusal:
            self.refuse(node, str(refusal))
            for value in node.outputs:
                if value.dtype is not None and value.shape is not None:
                    env[value] = op._parameter(*declaration_of(value))
            return
        for shortfall in dict.fromkeys(op._opset_shortfalls):
            self.refuse(node, shortfall)
        op._opset_shortfalls.clear()
        layer_named = False
        for value in node.outputs:
            result = env[value]
            if isinstance(result, Value) and result in self.named and result.const_value is None:
                # A layer that changes nothing still gets a value of its own, so that it can be checked by itself.
                env[value] = op.Identity(result)
                env[value].contents, result = result.contents, env[value]
            if isinstance(result, Value) and result not in self.named and (producer := result.producer()):
                result.name = value.name
                self.named.add(result)
                if not layer_named and producer not in self.named:
                    producer.name, layer_named = node.name, True
                    self.named.add(producer)

    def fill_blank_weights(self, node: ir.Node, env: dict[ir.Value, Any]) -> None:
        first = env.get(node.inputs[0]) if node.inputs and node.inputs[0] else None
        for position, value in enumerate(node.inputs if self.capture.weight_shape else ()):
            if value is not None and value not in env and value.producer() is None and not value.is_graph_input():
                assert self.capture.weight_shape is not None
                with blaming(node, self.registry.op_name(node), self.capture.framework):
                    shape = self.capture.weight_shape(node, position, first)
                if shape is not None:
                    dtype = first.dtype if first is not None and first.dtype.is_floating_point() else ir.DataType.FLOAT
                    zeros = np.broadcast_to(np.zeros((), dtype.numpy()), shape)
                    env[value] = self.op._initializer(ir.Tensor(zeros), value.name)

    def inline(self, graph: ir.Graph, inputs: Sequence[Any]) -> list[Any]:
        op, env = self.op, self.environment(graph, inputs)
        outer = op.source, op._provenance
        try:
            for node in graph:
                # A body that is inlined again, as a loop's condition is, can give its names only once.
                gives_names = op._scope.parent is not None and not self.unused_names.isdisjoint(node.outputs)
                op._provenance = self.provenance(node) if gives_names else outer[1]
                first_new = len(op._scope.nodes)
                try:
                    self.translate_node(node, env)
                except UnsupportedError as refusal:
                    raise UnsupportedError(f"inside it, {self.registry.op_name(node)}: {refusal}") from None
                if gives_names:
                    self.name_results(node, env, op._scope.nodes[first_new:])
        finally:
            op.source, op._provenance = outer
        return [env[value] for value in graph.outputs]

    def name_results(self, node: ir.Node, env: dict[ir.Value, Any], made: Collection[ir.Node]) -> None:
        """Lets verification pair the values inside a body with the source's."""
        for value in [each for each in node.outputs if each in self.unused_names]:
            self.unused_names.remove(value)
            if isinstance(result := env[value], Value) and result not in self.named and result.producer() in made:
                result.name = value.name
                self.named.add(result)

    def candidates(self, node: ir.Node) -> Iterator[Entry]:
        if entry := self.registry.find(node):
            yield entry
        if self.capture.fallback:
            for translator in self.capture.fallback(node, self.op.opset):
                yield Entry(translator, self.capture.framework)

    def translate_node(self, node: ir.Node, env: dict[ir.Value, Any]) -> str:
        """Binds the node's outputs in `env` by the first translator that accepts it, and returns that one's plugin."""
        args, kwargs = map_leaves(lambda leaf: env[leaf] if isinstance(leaf, ir.Value) else leaf, arguments_of(node))
        name, reasons = self.registry.op_name(node), []
        for entry in self.candidates(node):
            try:
                with self.attempt(), blaming(node, name, entry.plugin):
                    self.op.source = node
                    returned = self.call(entry, args, self.keywords(entry.translator, kwargs))
                    env.update(self.bind(node, returned))
            except UnsupportedError as refusal:
                reasons.append(str(refusal))
            else:
                self.routes[name, entry.translator.route, entry.plugin] += 1
                return entry.plugin
        raise UnsupportedError(reasons[0] if reasons else NO_TRANSLATOR)

    def call(self, entry: Entry, inputs: Sequence[Any], keywords: dict[str, Any]) -> Any:
        try:
            return entry.translator.function(self.op, *inputs, **keywords)
        except TypeError:
            try:
                entry.translator.signature.bind(self.op, *inputs, **keywords)
            except TypeError as misfit:
                if entry.plugin == self.capture.framework:  # It knows its own ops, so the model is at fault.
                    raise InputError(f"it cannot take {len(inputs)} inputs ({misfit})") from None
            raise

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        """Takes back what a translator built before it refused."""
        op, scope = self.op, self.op._scope
        lists: list[list[Any]] = [scope.nodes, op._opset_shortfalls, *vars(op._facts).values()]
        tables: list[dict[Any, Any]] = [scope.measurable, scope.computed]
        lengths, table_sizes = list(map(len, lists)), list(map(len, tables))
        routes = self.routes.copy() if self.capture.fallback else self.routes
        try:
            yield
        except UnsupportedError:
            for node in scope.nodes[lengths[0] :]:
                for inner in (node, *(inner for body in bodies(node) for inner in body.all_nodes())):
                    for index in range(len(inner.inputs)):
                        inner.replace_input_with(index, None)
            for items, length in zip(lists, lengths, strict=True):
                del items[length:]
            for table, size in zip(tables, table_sizes, strict=True):
                while len(table) > size:
                    table.popitem()
            self.routes = routes
            raise

    def keywords(self, translator: Translator, given: dict[str, Any]) -> dict[str, Any]:
        parameters = translator.signature.parameters
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        keywords = {}
        for name, value in given.items():
            if name in translator.ignores:
                continue
            parameter = parameters.get(f"{name}_" if keyword.iskeyword(name) else name)
            if parameter is None and not takes_any:
                raise UnsupportedError(f"its attribute '{name}' is not supported")
            if parameter and parameter.annotation is not inspect.Parameter.empty and self.capture.convert_attribute:
                try:
                    value = self.capture.convert_attribute(value, parameter.annotation)
                except (InputError, UnsupportedError) as error:
                    raise type(error)(f"attribute '{name}': {error}") from None
            keywords[parameter.name if parameter else name] = value
        for parameter in parameters.values():
            required = parameter.kind is parameter.KEYWORD_ONLY and parameter.default is parameter.empty
            if required and parameter.name not in keywords:
                raise InputError(f"the attribute '{parameter.name}' is missing")
        return keywords

    def bind(self, node: ir.Node, returned: Any) -> dict[ir.Value, Any]:
        """Pairs results with the node's outputs. A framework may leave out trailing outputs that nothing uses."""
        results = list(returned) if isinstance(returned, list | tuple) else [returned]
        if len(results) < len(node.outputs):
            raise UnsupportedError(
                f"its output {len(node.outputs) - 1} is used, but only {len(results)} can be exported"
            )
        for value, result in zip(node.outputs, results, strict=False):
            if isinstance(result, Value):
                self.adopt_declaration(value, result)
        return dict(zip(node.outputs, results, strict=False))

    def adopt_declaration(self, value: ir.Value, result: Value) -> None:
        if value.dtype not in (None, result.dtype):
            raise UnsupportedError(f"its translation gives {result.dtype} where the model has {value.dtype}")
        if value.shape is None:
            return
        declared = dims_of(value.shape)
        own = declared if result.shape is None else result.dims
        pairs = list(zip(own, declared, strict=False))
        if len(own) != len(declared) or any(a != b for a, b in pairs if isinstance(a, int) and isinstance(b, int)):
            raise UnsupportedError(f"its translation gives the shape {result.shape} where the model has {value.shape}")
        for axis, size in enumerate(declared):
            if not isinstance(size, int):
                self.op._scope.measurable.setdefault(size, (result, axis))
        if result.producer() is not None:
            self.op.declare(result, [ours if isinstance(ours, int) else theirs for ours, theirs in pairs])


def _inputs_used(capture: Capture) -> str:
    """For the error of a layer, whose cause is most often a wrong size far before it."""
    inputs = capture.inputs if starts_inside(capture) else capture.graph.inputs
    if not inputs:
        return ""
    shown = f"; the model was given {', '.join(map(str, describe(inputs)))}"
    if starts_inside(capture):
        return f"{shown}, which --input and --start-after set"
    return f"{shown}, which --input sets" + " (what the model takes, not the file)" * isinstance(capture, Edited)


def declaration_of(value: ir.Value) -> tuple[ir.DataType, Sequence[Any]]:
    if value.dtype is None or value.shape is None:
        raise PluginError(f"the captured input '{value.name}' has no dtype or no shape")
    return value.dtype, dims_of(value.shape)


@contextlib.contextmanager
def blaming(node: ir.Node, op: str, plugin: str) -> Iterator[None]:
    """Names the layer in whatever goes wrong while it is translated."""
    where = f"layer '{node.name}' ({op})"
    try:
        yield
    except (UnsupportedError, PluginError, MemoryError):
        raise
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    except Exception as error:
        message = f"{where}: the translator from '{plugin}' failed: {type(error).__name__}: {error}"
        raise PluginError(message.splitlines()[0]) from error
