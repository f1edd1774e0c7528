"""Moves the nodes of each region into bodies, and leaves out all that no output needs."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram

from onnxport_torch._base import private
from onnxport_torch._capture.locations import source_line
from onnxport_torch._capture.mutation import WRITTEN, is_op
from onnxport_torch._flow.graphs import calls
from onnxport_torch._flow.graphs.flattening import Flattener, spoilt
from onnxport_torch._flow.graphs.scopes import CROSSING, SCOPE, Region, Scope, scope_of
from onnxport_torch._flow.places.refusal import RefusalError
from onnxport_torch._flow.recording import markers
from onnxport_torch._flow.recording.lists import SYMBOLIC

_BINDINGS = "unbacked_bindings"


def nest(program: ExportedProgram) -> None:
    """Gives `program` a graph in which each marked region is one call."""
    flat = Flattener(program.graph_module)
    main = Body(flat.main, _needed(flat), flat.attributes)
    for node in flat.graph.find_nodes(op="placeholder"):
        main.parameter(node)
    main.fill(flat.outputs)
    for name, _ in list(program.graph_module.named_children()):
        delattr(program.graph_module, name)
    for name, attribute in main.attributes.items():
        setattr(program.graph_module, name, attribute)
    program.graph_module.graph = main.graph
    program.graph_module.meta[WRITTEN] = flat.written


def _symbols(node: fx.Node) -> Iterator[Any]:
    for leaf in private.tree_leaves(node.meta.get("val")):
        for size in leaf.shape if isinstance(leaf, torch.Tensor) else [leaf]:
            if isinstance(size, torch.SymInt):
                yield from size.node.expr.free_symbols


def _needed(flat: Flattener) -> dict[Scope, list[fx.Node]]:
    """The nodes of each scope that the outputs need, for their values or for sizes."""
    binders = {symbol: node for node in reversed(flat.graph.nodes) for symbol in node.meta.get(_BINDINGS) or ()}
    needed: set[fx.Node] = set()
    waiting = [each for each in flat.outputs if isinstance(each, fx.Node)]
    while waiting:
        node = waiting.pop()
        if node in needed:
            continue
        needed.add(node)
        waiting += [*node.all_input_nodes, *(binders[symbol] for symbol in _symbols(node) if symbol in binders)]
        role, region = node.meta.get(CROSSING, (None, None))
        if region:
            waiting += region.controls
            waiting += [result for result in region.results if role == markers.CARRIED and result.args[0] is node]
    by_scope: dict[Scope, list[fx.Node]] = {}
    for node in filter(needed.__contains__, flat.graph.nodes):
        by_scope.setdefault(scope_of(node), []).append(node)
    return by_scope


class Body:
    """The graph of one scope."""

    def __init__(self, scope: Scope, needed: dict[Scope, list[fx.Node]], stored: dict[str, Any]) -> None:
        self._scope, self._needed, self._stored = scope, needed, stored
        self._own: dict[fx.Node, fx.Node] = {}
        self.graph = fx.Graph()
        self.attributes: dict[str, Any] = {}
        self.operands: list[fx.Node] = []
        """What it takes from the scopes around it, after its other parameters."""

    def parameter(self, node: fx.Node) -> None:
        first = next((each for each in self.graph.nodes if each.op != "placeholder"), None)
        with self.graph.inserting_before(first) if first else self.graph.inserting_after(_last(self.graph)):
            self._own[node] = self.graph.placeholder(node.name)
        self._own[node].meta = {"val": node.meta.get("val")}

    def fill(self, outputs: Sequence[Any]) -> None:
        nodes = self._needed.get(self._scope, [])
        wanted = set(nodes)
        for node in nodes:
            if _is_result(node) and node not in self._own:
                region = node.meta[CROSSING][1]
                self._call(region, [each for each in region.results if each in wanted])
            elif CROSSING not in node.meta and not _is_arithmetic(node) and node not in self._own:
                self._copy(node)
        self.graph.output(fx.node.map_arg(tuple(outputs), self._find))

    def module(self) -> fx.GraphModule:
        return fx.GraphModule(self.attributes, self.graph)

    def _copy(self, node: fx.Node) -> None:
        if node.target is spoilt:
            feature = "a write to a tensor that is another one too, but only on some paths"
            raise RefusalError(feature, "compute a new tensor in place of the write", place=source_line(node))
        if node.op == "get_attr":
            self.attributes[str(node.target)] = self._stored[str(node.target)]
        self._own[node] = self.graph.node_copy(node, self._find)
        del self._own[node].meta[SCOPE]

    def _find(self, node: fx.Node) -> fx.Node:
        if node in self._own:
            return self._own[node]
        # torch records arithmetic on sizes where it is first used, which may be in any region. A list cannot cross.
        if _is_arithmetic(node) or isinstance(node.meta.get("val"), list | tuple):
            self._copy(node)
        elif scope_of(node) is not self._scope and self._scope.sees(scope_of(node)):
            self.operands.append(node)
            self.parameter(node)
        elif isinstance(node.meta.get("val"), torch.SymInt):
            self._own[node] = self.graph.call_function(calls.known_size)
            self._own[node].meta = {"val": node.meta["val"]}
        else:
            advice = "keep it in a variable, a list, a dict or an attribute"
            raise RefusalError("a value that leaves a branch or a loop unseen", advice, place=source_line(node))
        return self._own[node]

    def _call(self, region: Region, results: list[fx.Node]) -> None:
        bodies = [Body(part, self._needed, self._stored) for part in region.parts]
        if region.is_loop:
            arguments, results = self._loop(region, bodies[0], results)
        else:
            for side, body in enumerate(bodies):
                body.fill([result.args[side] for result in results])
            arguments = [self._find(region.controls[0])]
        for body in bodies:
            self.attributes[name := f"body_{len(self.attributes)}"] = body.module()
            arguments += [self.graph.create_node("get_attr", name), list(map(self._find, body.operands))]
        call = self.graph.call_function(calls.loop if region.is_loop else calls.branch, tuple(arguments))
        call.meta = {**region.meta, "val": [result.meta["val"] for result in results], _BINDINGS: True}
        for position, result in enumerate(results):
            self._own[result] = self.graph.call_function(operator.getitem, (call, position))
            self._own[result].meta = {"val": result.meta["val"]}

    def _loop(self, region: Region, body: Body, results: list[Any]) -> tuple[list[Any], list[fx.Node]]:
        """Fills `body`. Gives the first arguments of the call, and the results in the call's order."""
        count, going, again = region.controls
        assert region.index is not None
        needed = set(self._needed[region.parts[0]])
        gathered = {result: piece for result in results if (piece := _appended(result, needed))}
        carried: list[Any] = [result for result in results if result not in gathered]
        skipped = {node for result in gathered for node in result.args}
        self._needed[region.parts[0]] = [node for node in self._needed[region.parts[0]] if node not in skipped]
        for parameter in (region.index, *(result.args[0] for result in carried)):
            body.parameter(parameter)
        body.fill([again, *(result.args[1] for result in carried), *gathered.values()])
        starts = [[self._find(result.args[0].args[0]) for result in each] for each in (carried, gathered)]
        return [self._find(count), self._find(going), *starts], [*carried, *gathered]


def _last(graph: fx.Graph) -> fx.Node | None:
    return next(iter(reversed(graph.nodes)), None)


def _is_result(node: fx.Node) -> bool:
    return node.meta.get(CROSSING, [None])[0] in (markers.CHOSEN, markers.FINAL)


def _is_arithmetic(node: fx.Node) -> bool:
    is_python = node.op == "call_function" and not is_op(node.target) and node.target is not operator.getitem
    return is_python and isinstance(node.meta.get("val"), (*SYMBOLIC, int, float))


def _appended(result: Any, needed: set[fx.Node]) -> fx.Node | None:
    """The rows that each pass adds to a carried tensor, if nothing else reads it. They need not be copied each time."""
    carried, grown = result.args
    if grown.target is not torch.ops.aten.cat.default or grown.args[1:] not in ((), (0,)) or len(grown.args[0]) != 2:
        return None
    first, piece = grown.args[0]
    if first is not carried or piece is carried or needed & {*carried.users, *grown.users} != {grown}:
        return None
    # Another carried value may take its next state from one of the two.
    if sum(CROSSING in user.meta for user in (*carried.users, *grown.users)) > 2:
        return None
    rows, whole = piece.meta["val"], result.meta["val"]
    if not isinstance(rows.shape[0], int) or (rows.dtype, str(rows.shape[1:])) != (whole.dtype, str(whole.shape[1:])):
        return None
    length = set(_symbols(carried)) - set(_symbols(piece))
    is_measured = any(length.intersection(_symbols(node)) for node in needed - {carried, grown})
    return None if is_measured else piece
