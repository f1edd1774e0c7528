"""The export's driver, with an ONNX graph as its source."""

from __future__ import annotations

import contextlib
import typing
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import onnx_ir as ir

from onnxport._commands.importing import forms
from onnxport._commands.importing.builder import ImportBuilder
from onnxport._commands.importing.calls import Call, Context, run_function
from onnxport._commands.importing.fallbacks import fallbacks, has_fallback
from onnxport._commands.importing.structure import STRUCTURAL, Items, run_structural
from onnxport._model.arrays import Array
from onnxport._model.capture import Capture, source_node
from onnxport._model.errors import InputError, PluginError, UnsupportedError
from onnxport._plugins.registry import Entry, Registry
from onnxport._translate.building.value import Value
from onnxport._translate.driver import NO_TRANSLATOR, Driver, blaming, declaration_of

MOST_NESTING = 48
MOST_CALLS = 1_000_000
_WRITTEN = "onnxport.written"


def can_import(registry: Registry, op_type: str) -> bool:
    """Whether the standard op has any way through."""
    if entry := registry.entries.get(f"onnx::{op_type}"):
        return not entry.translator.refusal
    return op_type in STRUCTURAL or op_type in forms.CHANGED or has_fallback(op_type)


def _convert_attribute(value: Any, annotation: Any) -> Any:
    if typing.get_origin(annotation) is Literal and value not in typing.get_args(annotation):
        raise UnsupportedError(f"the value {value!r} is not supported")
    return annotation(value) if annotation in (bool, ir.DataType) else value


class ImportDriver(Driver):
    """The inputs of `model` have fixed shapes. Translators write their nodes in the domain `framework`."""

    op: ImportBuilder
    verb = "imported"

    def __init__(self, model: ir.Model, framework: str, registry: Registry, given: Mapping[str, Array]) -> None:
        capture = Capture("onnx", model.graph, convert_attribute=_convert_attribute)
        super().__init__(capture, registry, ImportBuilder(framework, given))
        self.model = model
        self.op.translate = self.translate_call
        self.depth = self.calls = 0

    def imported_graph(self) -> ir.Graph:
        """Raises one `UnsupportedError` that lists every op that cannot be imported."""
        source, op = self.model.graph, self.op
        inputs = [op._parameter(*declaration_of(value), name=value.name) for value in source.inputs]
        env: dict[Any, Any] = {None: None, **self.environment(source, inputs)}
        for value, parameter in zip(source.inputs, inputs, strict=True):
            if 0 in parameter.dims:
                env[value] = op.tensor(np.empty(parameter.dims, parameter.dtype.numpy()))
        self.named.update(env.values())
        for node in source:
            if all(value in env for value in node.inputs):
                self.translate_layer(node, env)
            else:
                self.scan_node(node)
        self.raise_refusals()
        for value in source.outputs:
            if not isinstance(env[value], Value):
                raise UnsupportedError(f"the output '{value.name}' is not a tensor, and only those can be imported")
        return _needed_part(inputs, [env[value] for value in source.outputs], source.outputs, op._scope.nodes)

    def scan_node(self, outer: ir.Node) -> None:
        """Names what is missing behind a refused op, where no shapes are known."""
        for node in ir.traversal.RecursiveGraphIterator([outer]):  # type: ignore[arg-type]
            entry = self.registry.find(node)
            if entry and entry.translator.refusal:
                self.refuse(node, entry.translator.refusal)
            elif not (entry or node.op_identifier() in self.model.functions) and (
                node.domain or not can_import(self.registry, node.op_type)
            ):
                self.refuse(node, NO_TRANSLATOR)

    def translate_node(self, node: ir.Node, env: dict[ir.Value, Any]) -> str:
        for value in node.outputs:
            value.type = value.shape = None  # Old files declare wrong shapes, and others dynamic ones.
        with self.attempt(), blaming(node, self.registry.op_name(node), "onnxport"):
            call = Context(self.model.opset_imports, env).call_of(self.op, node)
            results = self.translate_call(call, node.outputs)
            if len(results) < len(node.outputs):
                raise UnsupportedError(f"only {len(results)} of its {len(node.outputs)} outputs can be imported")
        env.update(zip(node.outputs, results, strict=False))
        return ""

    def translate_call(self, call: Call, layer_outputs: Sequence[ir.Value] = ()) -> list[Any]:
        """`layer_outputs` learn their types, so that the search for unsupported ops can go on behind a refusal."""
        op, schema = self.op, call.schema
        with self.nested():
            if function := self.model.functions.get((call.domain, call.op_type, call.overload)):
                defaults = {name: each.value for name, each in function.attributes.items() if each.value is not None}
                return run_function(op, function, call, defaults)
            if schema is None:
                return self.by_translator(call, call, [ir.Value() for _ in call.outputs])
            forms.check_form(call, schema)
            if call.op_type in STRUCTURAL:
                return run_structural(op, call)
            if any(isinstance(value, Items) for value in call.inputs):
                raise UnsupportedError("it takes a sequence")
            below, upgrade = forms.CHANGED.get(call.op_type, (0, None))
            if upgrade and call.opset < below:
                return upgrade(op, call)

            newest = forms.in_newest_form(op, call, schema)
            fixed = forms.with_fixed_shapes(op, newest)
            expected = op._expected(fixed)
            for value, inferred in zip(layer_outputs, expected, strict=False):
                if isinstance(inferred.type, ir.TensorType):
                    value.type, value.shape = inferred.type, inferred.shape
            if all(value.shape is not None and 0 in value.shape for value in expected):
                return [op.tensor(np.empty(value.shape.numpy(), value.dtype.numpy())) for value in expected]  # type: ignore[union-attr]
            # An input that only this run fixes is not a constant: what follows from it is left to the framework.
            if all(value is None or value.const_value is not None for value in newest.inputs):
                arrays = op._computed(fixed, [value and value.array for value in fixed.inputs], expected)
                if arrays is not None:
                    return [op.tensor(array) for array in arrays]
            first_node = len(op._scope.nodes)
            results = self.by_translator(call, forms.with_explicit_windows(fixed, expected), expected)
            op._remember(fixed, expected, results, first_node)
            return results

    @contextlib.contextmanager
    def nested(self) -> Iterator[None]:
        self.calls += 1
        if self.depth >= MOST_NESTING:
            raise UnsupportedError(f"functions and bodies are nested more than {MOST_NESTING} deep")
        if self.calls > MOST_CALLS:
            raise InputError(f"the model unfolds into more than {MOST_CALLS:,} ops, which is the limit for an import")
        source, routes = vars(self.op).get("source"), self.routes
        self.depth += 1
        self.routes = routes if self.depth == 1 else Counter()  # Only the file's own nodes are reported.
        try:
            yield
        finally:
            self.depth -= 1
            self.op.source, self.routes = source, routes  # type: ignore[assignment]

    def by_translator(self, written: Call, call: Call, expected: Sequence[ir.Value]) -> list[Any]:
        # Stand-ins, since a node would count as a use of the translated values.
        env = {ir.Value(): value for value in call.inputs}
        outputs = [ir.Value(type=value.type, shape=value.shape) for value in expected]
        node = source_node(call.domain, call.op_type, list(env), call.attributes, name=self.op._layer, outputs=outputs)
        node.meta[_WRITTEN] = written, call
        try:
            super().translate_node(node, env)
        except InputError as error:  # The file's own layer gets named once, further out.
            raise InputError(
                str(error).removeprefix(f"layer '{node.name}' ({self.registry.op_name(node)}): ")
            ) from None
        results = [env[value] for value in outputs]
        if not all(result is None or isinstance(result, Value) for result in results):
            raise PluginError(f"the translator of {self.registry.op_name(node)} returned something other than tensors")
        return results

    def candidates(self, node: ir.Node) -> Iterator[Entry]:
        if entry := self.registry.find(node):
            yield entry
        if not node.domain and not (entry and entry.translator.refusal):
            yield from (Entry(translator, "core") for translator in fallbacks(*node.meta[_WRITTEN]))


def _needed_part(
    inputs: Sequence[Value], results: Sequence[Value], outputs: Sequence[ir.Value], nodes: Sequence[ir.Node]
) -> ir.Graph:
    """The graph of what `results` need. It ends in one `Identity` for each output, which bears that one's name."""
    ends = [
        ir.node("Identity", [result], outputs=[ir.Value(name=output.name, type=result.type, shape=result.shape)])
        for result, output in zip(results, outputs, strict=True)
    ]
    needed: dict[ir.Value | None, None] = dict.fromkeys(results)
    kept = []
    for node in reversed(nodes):
        if any(value in needed for value in node.outputs):
            kept.append(node)
            needed.update(dict.fromkeys(node.inputs))
        else:
            for index in range(len(node.inputs)):
                node.replace_input_with(index, None)
    constants = [value for value in reversed(needed) if value is not None and value.const_value is not None]
    return ir.Graph(inputs, [end.outputs[0] for end in ends], nodes=[*reversed(kept), *ends], initializers=constants)
