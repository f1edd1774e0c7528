"""Writes out branches and loops, which OpenCV 4 lacks."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from onnxport import Builder, UnsupportedError, Value, passes

_MOST_NODES = 20_000


def unroll(model: ir.Model, op_types: Sequence[str]) -> tuple[bool, dict[ir.Node, str]]:
    """One round, as `Table.apply`."""
    writers = {"If": _Writer.branches, "Loop": _Writer.loop, "Scan": _Writer.scan}
    changed, refused = False, {}
    for node in [node for node in model.graph if node.op_type in op_types and not node.domain]:
        try:
            results = writers[node.op_type](_Writer(model, node))
        except UnsupportedError as error:
            refused[node] = str(error)
            continue
        for old, new in zip(list(node.outputs), results, strict=True):
            if passes.is_used(old):
                passes.substitute(node, "Identity", [new], output=old)
        changed = True
    return changed, refused


class _Writer:
    """Each method refuses before it adds any node."""

    def __init__(self, model: ir.Model, node: ir.Node) -> None:
        self._model, self._node = model, node

    def branches(self) -> list[ir.Value]:
        then, otherwise = (self._body(name) for name in ("then_branch", "else_branch"))
        condition = passes.operand(self._node)
        if (known := passes.small_array(condition)) is not None:
            return self._inline(then if known.item() else otherwise, [], "taken")
        if not all(map(passes.same_shape, then.outputs, otherwise.outputs)):
            raise UnsupportedError("it has no branches, and the two sides differ in shape")
        pairs = zip(self._inline(then, [], "then"), self._inline(otherwise, [], "else"), strict=True)
        return [self._build(_choose, condition, *pair) for pair in pairs]

    def loop(self) -> list[ir.Value]:
        body, (limit, running, *state) = self._body("body"), self._node.inputs
        if (count := passes.small_array(limit)) is None:
            raise UnsupportedError("it has no loops, and the number of steps is not known before the run")
        self._check_size(body, int(count.item()))
        running = running or self._constant(True)
        runs_out = _is_true(running) and (_is_true(body.outputs[0]) or _origin(body.outputs[0]) is body.inputs[1])
        carried = list(zip(body.inputs[2:], body.outputs[1:], strict=False))
        collected = [value for value in self._node.outputs[len(state) :] if passes.is_used(value)]
        is_padded = all(_padded_to(int(count.item()), value) for value in collected)
        if not runs_out and not (is_padded and all(passes.same_shape(*pair) for pair in carried)):
            raise UnsupportedError("it has no loops, and the shape of this one's result depends on when it stops")
        values, steps = [value for value in state if value is not None], []
        for index in range(int(count.item())):
            goes_on, *results = self._inline(body, [self._constant(np.int64(index)), running, *values], f"step_{index}")
            rows = results[len(values) :]
            if runs_out:
                values = results[: len(values)]
            else:
                rows = [self._build(_choose, running, row) for row in rows]
                values = [self._build(_choose, running, *pair) for pair in zip(results, values, strict=False)]
                running = self._build(lambda op, a, b: a & b, running, goes_on)
            steps.append(rows)
        # The steps after the last give zeros, which is the padding.
        for value in () if runs_out else collected:
            padding = _padded_to(int(count.item()), value)
            assert padding is not None
            passes.substitute(padding, "Identity", [value])
        return [*values, *(self._build(_stack, *each) for each in zip(*steps, strict=True))]

    def scan(self) -> list[ir.Value]:
        body, inputs = self._body("body"), [value for value in self._node.inputs if value is not None]
        first = len(inputs) - self._node.attributes.get_int("num_scan_inputs", 0)
        state, sequences = inputs[:first], inputs[first:]
        count = (passes.known_dims(sequences[0]) or [""])[0]
        if not isinstance(count, int) or self._node.attributes.keys() - {"body", "num_scan_inputs"}:
            raise UnsupportedError("it has no loops, and the number of steps is not known before the run")
        self._check_size(body, count)
        steps = []
        for index in range(count):
            at = self._constant(np.int64(index))
            items = [self._build(lambda op, x, at: op.Gather(x, at), each, at) for each in sequences]
            results = self._inline(body, [*state, *items], f"step_{index}")
            state = results[:first]
            steps.append(results[first:])
        return [*state, *(self._build(_stack, *each) for each in zip(*steps, strict=True))]

    def _body(self, name: str) -> ir.Graph:
        return self._node.attributes[name].as_graph()

    def _check_size(self, body: ir.Graph, count: int) -> None:
        if not 0 < count * len(body) <= _MOST_NODES:
            raise UnsupportedError(f"it has no loops, and {count} steps cannot be written out in {_MOST_NODES} nodes")

    def _constant(self, value: object) -> ir.Value:
        return passes.new_constant(self._model, f"{self._node.name}/{value}", np.array(value))

    def _inline(self, body: ir.Graph, arguments: Sequence[ir.Value], label: str) -> list[ir.Value]:
        copy = body.clone(allow_outer_scope_values=True)
        given = dict(zip(copy.inputs, arguments, strict=True))
        given |= {
            value: passes.new_constant(self._model, value.name, value.const_value)
            for value in copy.initializers.values()
            if value.const_value is not None
        }
        nodes, results = list(copy), [given.get(value, value) for value in copy.outputs]
        for node in copy.all_nodes():
            node.name = f"{node.name}/{label}"
            for value in node.outputs:
                value.name = value.name and f"{value.name}/{label}"
        copy.outputs.clear()
        for old, new in given.items():
            old.replace_all_uses_with(new)
        copy.remove(nodes)
        self._node.prepend(nodes)
        return results

    def _build(self, function: Callable[..., Value], *inputs: ir.Value) -> ir.Value:
        """The builder only replaces nodes, so it is given one to replace."""
        placeholder = passes.node_like(self._node, "Sum", inputs, dtype=None, shape=None)
        reader = passes.node_like(self._node, "Identity", placeholder.outputs, dtype=None, shape=None)
        self._node.prepend([placeholder, reader])
        passes.replace_node(self._model, placeholder, function)
        result = passes.operand(reader)
        self._model.graph.remove(reader, safe=True)
        return result


def _choose(op: Builder, condition: Value, first: Value, second: Value | None = None) -> Value:
    return op.Where(op.reshape(condition, []), first, 0 if second is None else second)


def _padded_to(count: int, rows: ir.Value) -> ir.Node | None:
    """The node that fills up a loop's rows with zeros, if nothing else reads the rows or their number."""
    users = {user.op_type: user for user in rows.consumers()}
    join = users.get("Concat")
    if (
        join is None
        or rows.is_graph_output()
        or len(rows.consumers()) > len(users)
        or users.keys() - {"Concat", "Shape"}
    ):
        return None
    zeros = passes.source_of(join.inputs[-1], "Expand")
    fill = passes.small_array(zeros.inputs[0]) if zeros else None
    is_whole = (passes.known_dims(join.outputs[0]) or [""])[0] == count and join.attributes.get_int("axis") == 0
    only_pads = "Shape" not in users or only_feeds(users["Shape"], join)
    return join if len(join.inputs) == 2 and fill is not None and not fill.any() and is_whole and only_pads else None


def only_feeds(node: ir.Node, end: ir.Node) -> bool:
    if node is end:
        return True
    is_inner = not any(value.is_graph_output() for value in node.outputs)
    return is_inner and all(only_feeds(user, end) for user in node.successors())


def _stack(op: Builder, *values: Value) -> Value:
    return op.Concat(*(op.Unsqueeze(value, [0]) for value in values), axis=0)


def _origin(value: ir.Value) -> ir.Value:
    while copy := passes.source_of(value, "Identity"):
        value = passes.operand(copy)
    return value


def _is_true(value: ir.Value) -> bool:
    known = passes.small_array(_origin(value))
    return known is not None and bool(known.all())
