"""Takes the Ifs and Loops out of a model, for one set of inputs, so that the layers inside them can be examined."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxport._model.arrays import Array
from onnxport._model.contracts import Runtime
from onnxport._verify.sides.layers import PASS, Layers
from onnxport._verify.sides.original import Original
from onnxport._verify.sides.traits import decides, with_bodies

# What all loops together may unroll to. A longer one stays, and counts as one layer.
_MOST_NODES = 5000


def has_paths(graph: ir.Graph) -> bool:
    return any(map(_is_removable, graph))


def straightened(model: ir.Model, original: Original, inputs: Mapping[str, Array], runtime: Runtime) -> Layers:
    """The layers of a copy of `model` that has only the path which it takes on the original's values.

    The path is the file's own choice, so a wrong condition or count still gives wrong results.
    """
    model, seen, room = model.clone(), set[ir.Node](), _MOST_NODES
    editor = _Editor(model.graph)
    while nodes := [node for node in model.graph if _is_removable(node) and node not in seen]:
        seen.update(nodes)
        questions = [editor.condition_of(node) if node.op_type == "If" else editor.passes_of(node) for node in nodes]
        part, values = Layers(model, original, inputs).isolate([str(each.name) for each in questions])
        answers = part.run(runtime, values)
        for node, question in zip(nodes, questions, strict=True):
            answer = answers[str(question.name)]
            if node.op_type == "If":
                editor.take_side(node, question, bool(answer.item()))
            elif 0 < (size := len(answer) * len(with_bodies(node))) <= room:
                editor.unroll(node, len(answer))
                room -= size
    return Layers(model, original, inputs, editor.sides)


def _is_removable(node: ir.Node) -> bool:
    """A loop is worth unrolling only if rounding can flip something in it."""
    return not node.domain and (node.op_type == "If" or (node.op_type == "Loop" and decides(node)))


def _made_in(graph: ir.Graph) -> Iterator[ir.Value]:
    yield from {*graph.inputs, *graph.initializers.values()}
    yield from (value for node in graph for value in node.outputs if value.name)


class _Editor:
    def __init__(self, graph: ir.Graph) -> None:
        self._graph, self._numbers = graph, itertools.count()
        self.sides: dict[str, bool] = {}
        # Two bodies may use the same name, and a body may use one that the main graph gives out later.
        inner = [value for body in graph.subgraphs() for value in _made_in(body)]
        counts = Counter(value.name for value in (*inner, *_made_in(graph)))
        for value in inner:
            if counts[value.name] > 1:
                value.name = self._name()

    def _name(self) -> str:
        return f"(path {next(self._numbers)})"

    def _add(self, before: ir.Node, op_type: str, *inputs: ir.Value | None, **attributes: Any) -> ir.Value:
        result, provenance = ir.Value(name=self._name()), dict(before.metadata_props)
        node = ir.node(op_type, inputs, attributes, outputs=[result], name=result.name, metadata_props=provenance)
        self._graph.insert_before(before, node)
        return result

    def _constant(self, before: ir.Node, number: int | bool) -> ir.Value:
        return self._add(before, "Constant", value=ir.tensor(np.array(number)))

    def condition_of(self, branch: ir.Node) -> ir.Value:
        """A value of its own, since the condition may be an input or a weight."""
        return self._add(branch, "Identity", branch.inputs[0])

    def passes_of(self, loop: ir.Node) -> ir.Value:
        """Makes the loop also give one number for each pass."""
        body, number = loop.attributes["body"].as_graph(), ir.val(self._name(), ir.DataType.INT64)
        body.append(ir.node("Identity", body.inputs[:1], outputs=[number], name=number.name))
        body.outputs.append(number)
        loop.resize_outputs(len(loop.outputs) + 1)
        loop.outputs[-1].name = self._name()
        return loop.outputs[-1]

    def take_side(self, branch: ir.Node, condition: ir.Value, side: bool) -> None:
        self.sides[str(condition.name)] = side
        self._replace(branch, self._inline(branch, branch.attributes["then_branch" if side else "else_branch"], []))

    def unroll(self, loop: ir.Node, passes: int) -> None:
        (limit, going, *state), collected = loop.inputs, []
        going = self._constant(loop, True) if going is None else going
        for number in range(passes + 1):
            index = self._constant(loop, number)
            is_left = going if limit is None else self._add(loop, "Less", index, limit)
            self.sides[str(self._add(loop, "And", going, is_left).name)] = number < passes
            if number < passes:
                going, *results = self._inline(loop, loop.attributes["body"], [index, going, *state], f"{PASS}{number}")
                state[:] = results[: len(state)]
                collected.append(results[len(state) :])
        rows = [self._add(loop, "SequenceConstruct", *each) for each in zip(*collected, strict=True)]
        self._replace(
            loop, [*state, *(self._add(loop, "ConcatFromSequence", each, axis=0, new_axis=1) for each in rows)]
        )

    def _inline(
        self, before: ir.Node, attribute: ir.Attr, inputs: Sequence[ir.Value | None], suffix: str = ""
    ) -> list[ir.Value]:
        """Copies a body into the main graph, with `suffix` on each name, and gives its results."""
        body = attribute.as_graph().clone(allow_outer_scope_values=True)
        for value in [value for each in (body, *body.subgraphs()) for value in _made_in(each)]:
            value.name = f"{value.name}{suffix}"
        for node in body.all_nodes():
            node.name = self._name()
        given = dict(zip(body.inputs, inputs, strict=True))
        nodes, results, weights = list(body), list(body.outputs), list(body.initializers.values())
        body.outputs.clear()
        body.initializers.clear()
        for parameter, argument in given.items():
            assert argument is not None
            parameter.replace_all_uses_with(argument)
        body.remove(nodes)
        for weight in weights:
            self._graph.register_initializer(weight)
        self._graph.insert_before(before, nodes)
        return [given.get(result) or result for result in results]

    def _replace(self, node: ir.Node, results: Sequence[ir.Value | None]) -> None:
        for old, result in zip(node.outputs, results, strict=True):
            new = self._add(node, "Identity", result)
            new.name, new.type, new.shape = old.name or new.name, old.type, old.shape
            old.replace_all_uses_with(new, replace_graph_outputs=True)
        for unused in with_bodies(node):
            for index in range(len(unused.inputs)):
                unused.replace_input_with(index, None)
        self._graph.remove(node)
