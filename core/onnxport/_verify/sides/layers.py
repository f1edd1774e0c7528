"""Pairs the values inside an ONNX model with those inside the original."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

import onnx_ir as ir

from onnxport._model.arrays import Array
from onnxport._model.graphs import named_in_bodies
from onnxport._verify.sides.original import Original
from onnxport._verify.sides.surgery import Part, values_by_name
from onnxport._verify.sides.traits import with_bodies

PASS = "#"
"""A value in the body of a loop is asked for as `name#3` for the fourth pass, and as `name#3#0` in a nested loop."""
_PASSES = re.compile(rf"(?:{PASS}\d+)+$")


def match_values(source: ir.Graph, graph: ir.Graph) -> dict[str, ir.Value]:
    """The source value behind each ONNX value that bears its name or its layer's, in the source's order."""
    ours = values_by_name(graph)
    by_node = {node.name: node.outputs[0].name for node in graph if node.outputs}
    inner = named_in_bodies(source)
    exact = {value.name for node in source for value in node.outputs} | {value.name for value in inner}
    in_passes: dict[str | None, list[str]] = {}
    for each in ours.keys() - exact:
        if passes := _PASSES.search(each):
            in_passes.setdefault(each[: passes.start()], []).append(each)
    matched: dict[str, ir.Value] = {}
    for node in _in_order(source):
        for index, value in enumerate(node.outputs):
            if node.graph is not source and value not in inner:
                continue
            by_layer = [node.name, by_node.get(node.name)] if len(node.outputs) == 1 else [f"{node.name}{index}"]
            guesses = [name for name in (*value.meta.get("aliases", ()), *by_layer) if name not in exact]
            if name := next((name for name in (value.name, *guesses) if name in ours and name not in matched), None):
                matched[name] = value
            matched.update(dict.fromkeys(sorted(in_passes.get(value.name, ())), value))
    return matched


def _in_order(graph: ir.Graph) -> Iterator[ir.Node]:
    """A layer with bodies comes after the layers in them, whose results it passes on."""
    for node in graph:
        for attribute in node.attributes.values():
            for body in attribute.as_graphs() if attribute.type is ir.AttributeType.GRAPHS else ():
                yield from _in_order(body)
        yield node


class Layers:
    """The values that `model` and the original both have, on one set of inputs."""

    def __init__(
        self, model: ir.Model, original: Original, inputs: Mapping[str, Array], sides: Mapping[str, bool] = {}
    ) -> None:
        self.model, self.original, self.inputs = model, original, inputs
        self.sides = sides
        """The conditions of the Ifs and Loops that were taken out of `model`, and the value that each must have."""
        self.matched = match_values(original.graph, model.graph) if original.graph is not None else {}

    def layer(self, name: str) -> ir.Node:
        """The original's layer that gives the ONNX value `name`."""
        layer = self.matched[name].producer()
        assert layer is not None
        return layer

    def trace(self, names: Sequence[str], inputs: Mapping[str, Array] | None = None) -> dict[str, Array]:
        """The inputs, and those of the original's values that it yields, by their ONNX names."""
        inputs = self.inputs if inputs is None else inputs
        wanted = {name: self._source_name(name) for name in names if name in self.matched}
        traced = self.original.trace(inputs, list(wanted.values()))
        return {**inputs, **{name: traced[theirs] for name, theirs in wanted.items() if theirs in traced}}

    def _source_name(self, name: str) -> str:
        theirs = str(self.matched[name].name)
        return name if _PASSES.sub("", name) == theirs else theirs

    def isolate(self, wanted: Sequence[str]) -> tuple[Part, dict[str, Array]]:
        """The part that computes `wanted` from the nearest values that the original yields, and those values."""
        while True:
            part = Part(self.model, wanted, self.matched)
            needed = [*part.sources.values(), *wanted]
            values = self.trace(needed)
            missing = [name for name in needed if name in self.matched and name not in values]
            if not missing:
                return part, values
            for name in set(missing):
                del self.matched[name]
            wanted = [name for name in wanted if name not in missing]

    def upstream(self, nodes: Sequence[ir.Node]) -> tuple[list[ir.Node], list[str]]:
        """`nodes` and those before them, up to the nearest values that the original has too; and those values."""
        found, seen, names = list(nodes), set(nodes), []
        for node in found:
            for value in (value for inner in with_bodies(node) for value in inner.inputs if value is not None):
                producer = value.producer()
                if value.name in self.matched or (value.is_graph_input() and value.graph is node.graph):
                    names.append(str(value.name))
                elif producer and producer.graph is node.graph and producer.op_type != "Shape" and producer not in seen:
                    seen.add(producer)
                    found.append(producer)
        return found, list(dict.fromkeys(names))
