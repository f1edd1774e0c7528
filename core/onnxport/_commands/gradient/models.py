"""Translates a capture with its weights as inputs, and builds the gradient on that translation."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import onnx_ir as ir

from onnxport._commands.gradient.backward import SURROGATE, backward, is_differentiable
from onnxport._commands.stages.building import BuildOptions, Built, optimise
from onnxport._model.capture import Capture, Training, arguments_of, map_leaves
from onnxport._model.errors import InputError, UnsupportedError
from onnxport._model.facts import Facts
from onnxport._model.memory import paused_garbage_collection
from onnxport._model.translator import Translator
from onnxport._plugins.manager import Plugins
from onnxport._plugins.registry import Entry, Registry
from onnxport._translate.building.builder import Builder
from onnxport._translate.building.value import Value
from onnxport._translate.driver import Driver, Translation, blaming

SUFFIX = "_grad"


@dataclass(frozen=True)
class Gradient:
    built: Built
    output_gradients: Sequence[str | None]
    """For each output of the source, the input that takes its gradient. Only floats have one."""
    constant: Collection[str]
    """The outputs that are zero, since nothing differentiable connects their values to the source's outputs."""


class _TrainingDriver(Driver):
    """Weights are inputs from the start, so no translator can fold one, and no pass can merge or transpose it."""

    def __init__(
        self, capture: Capture, registry: Registry, op: Builder, wrt: Sequence[str], surrogates: Iterable[Translator]
    ) -> None:
        super().__init__(capture, registry, op)
        self.surrogates = Registry(capture.framework, (Entry(each, capture.framework) for each in surrogates))
        self.weights = {
            weight: op._parameter(weight.const_value.dtype, weight.const_value.shape.numpy(), name)
            for name in wrt
            if (weight := capture.graph.initializers.get(name)) and weight.const_value is not None
        }

    def translated(self) -> Translation:
        translation = self.run(partial=False)
        translation.model.graph.inputs.extend(self.weights.values())
        return translation

    def weights_of(self, graph: ir.Graph) -> dict[ir.Value, Any]:
        return super().weights_of(graph) | (self.weights if graph is self.capture.graph else {})

    def translate_node(self, node: ir.Node, env: dict[ir.Value, Any]) -> str:
        plugin, entry = super().translate_node(node, env), self.surrogates.find(node)
        result = env[node.outputs[0]] if entry else None
        if entry is None or not isinstance(result, Value) or not is_differentiable(result):
            return plugin
        args, kwargs = map_leaves(lambda leaf: env[leaf] if isinstance(leaf, ir.Value) else leaf, arguments_of(node))
        try:
            with self.attempt(), blaming(node, self.registry.op_name(node), entry.plugin):
                surrogate = entry.translator.function(self.op, *args, **self.keywords(entry.translator, kwargs))
        except UnsupportedError as refusal:
            surrogate = refusal  # It counts only if a gradient must pass here.
        if surrogate is not NotImplemented:
            if isinstance(surrogate, Value):
                surrogate = _like(self.op, surrogate, result)
            env[node.outputs[0]] = marked = self.op.Identity(result)
            cast("ir.Node", marked.producer()).meta[SURROGATE] = surrogate
        return plugin


def _like(op: Builder, surrogate: Value, result: Value) -> Value:
    """A surrogate may differ from its result in its dtype, and by axes of size 1."""
    fitted = surrogate if surrogate.rank == result.rank else op.reshape(surrogate, result.dims)
    return op.declare(op.Identity(op.cast(fitted, result.dtype)), result.dims)


def chosen_names(capture: Capture, training: Training, wrt: Sequence[str] | None) -> list[str]:
    """`wrt` in the names of the captured graph, each once. The default is all float inputs and trainable weights."""
    inputs, weights = {str(value.name): value for value in capture.graph.inputs}, capture.graph.initializers
    known = inputs | dict(weights)
    if wrt is None:
        wrt = [name for name in known if is_differentiable(known[name]) and name not in training.frozen]
    names = list(dict.fromkeys(name if name in known else training.aliases.get(name, name) for name in wrt))
    for name in names:
        if name not in known:
            near = difflib.get_close_matches(name, [*known, *training.aliases])
            hint = f"did you mean {', '.join(near)}?" if near else f"it has {', '.join(list(known)[:6])}"
            raise InputError(f"the model reads no input or weight named '{name}'; {hint}")
        if not is_differentiable(known[name]):
            raise InputError(f"'{name}' does not hold floats, so it has no gradient; leave it out")
    if not names:
        raise InputError(
            "there is nothing to differentiate by; use --wrt to name an input or a weight that holds floats"
        )
    return names


def build_forward(capture: Capture, plugins: Plugins, options: BuildOptions, wrt: Sequence[str]) -> Built:
    def translated() -> Translation:
        op = Builder(options.opset, options.allow_domains)
        return _TrainingDriver(capture, plugins.registry(capture.framework), op, wrt, ()).translated()

    return optimise(translated, capture.framework, plugins, options)


@paused_garbage_collection()
def build_gradient(
    capture: Capture, plugins: Plugins, options: BuildOptions, wrt: Sequence[str], surrogates: Iterable[Translator]
) -> Gradient:
    op = Builder(options.opset, options.allow_domains)
    driver = _TrainingDriver(capture, plugins.registry(capture.framework), op, wrt, surrogates)
    translation = driver.translated()
    graph, translated = translation.model.graph, len(op._scope.nodes)
    op._facts = Facts()  # Only the source's own layers may say which inputs are valid.
    by_name = {str(value.name): cast("Value", value) for value in graph.inputs}
    taken = {*by_name, *graph.initializers, *(str(value.name) for node in graph for value in node.outputs)}

    def name_for(value: ir.Value) -> str:
        name = f"{value.name}{SUFFIX}"
        while name in taken:
            name += "_"
        taken.add(name)
        return name

    outputs = cast("list[Value]", list(graph.outputs))
    seeds = {y: op._parameter(y.dtype, y.dims, name_for(y)) for y in outputs if is_differentiable(y)}
    if not seeds:
        raise InputError(
            "no output of the model holds floats, so it has no gradient; export an earlier layer that gives floats"
        )
    found = backward(op, seeds, [by_name[name] for name in wrt])

    op._layer, op._provenance = "gradient", {}
    results, zeros = [], []
    for value in (by_name[name] for name in wrt):
        results.append(op.declare(op.Identity(found.get(value) or op.full(value.dims, 0, value.dtype)), value.dims))
        results[-1].name = name_for(value)
        zeros += [str(results[-1].name)] * (value not in found)
    graph.extend(op._scope.nodes[translated:])
    for constant in op._initializers:
        if constant.uses() and not constant.is_initializer():
            graph.initializers.add(constant)
    inputs = [*list(graph.inputs)[: len(capture.graph.inputs)], *seeds.values(), *driver.weights.values()]
    for slots, values in ((graph.inputs, inputs), (graph.outputs, results)):
        slots.clear()
        slots.extend(values)
    built = optimise(lambda: translation, capture.framework, plugins, options)
    return Gradient(built, [seeds[y].name if y in seeds else None for y in outputs], zeros)
