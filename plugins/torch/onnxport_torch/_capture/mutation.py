"""In-place ops: which can simply become their functional twins, and what those are."""

from __future__ import annotations

import functools
from collections import defaultdict
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.multiprocessing.reductions import StorageWeakRef

from onnxport_torch._base import private

_RENAMED = {f"__i{name}__": f"__{name}__" for name in ("and", "or", "xor", "lshift", "rshift")}
# They change only what autograd knows.
HARMLESS = (torch.ops.aten.detach_.default, torch.ops.aten.requires_grad_.default)
WRITTEN = "onnxport.written"
"""In the `meta` of a graph module whose writes are already dealt with: the placeholders that it wrote to."""


def is_op(target: Any) -> bool:
    return isinstance(target, private.OpOverload)


def writes(node: fx.Node) -> bool:
    return is_op(node.target) and private.schema_of(node.target).is_mutable and node.target not in HARMLESS


@functools.cache
def functional_twin(op: Any) -> Any:
    """The op that returns what `op` writes to its first argument, or None."""
    schema, name = private.schema_of(op), op.overloadpacket.__name__
    written = [argument.name for argument in schema.arguments if argument.alias_info and argument.alias_info.is_write]
    if op.namespace != "aten" or written != [schema.arguments[0].name] or len(schema.returns) != 1:
        return None
    if torch.Tag.inplace_view in op.tags:
        return None
    packet = getattr(torch.ops.aten, _RENAMED.get(name, name.removesuffix("_")), None)
    wanted = _parameters(schema)
    for overload in packet.overloads() if packet else ():
        twin = getattr(packet, overload)
        if not private.schema_of(twin).is_mutable and _parameters(private.schema_of(twin)) == wanted:
            return twin
    return None


def _parameters(schema: Any) -> list[tuple[str, bool]]:
    return [(str(argument.type), argument.kwarg_only) for argument in schema.arguments]


def storages_of(node: fx.Node) -> set[StorageWeakRef]:
    tensors = [leaf for leaf in private.tree_leaves(node.meta.get("val")) if isinstance(leaf, torch.Tensor)]
    return set(map(StorageWeakRef, (each.untyped_storage() for each in tensors if each.layout == torch.strided)))


def is_idle_dropout(node: fx.Node) -> bool:
    """It returns its very input, though torch traces it as a copy."""
    is_dropout = is_op(node.target) and node.target.__name__.endswith("dropout.default")  # type: ignore[union-attr]
    return is_dropout and "native" not in node.name and not all(node.args[1:3])


def _written_inputs(graph: fx.Graph) -> list[fx.Node] | None:
    """The placeholders that `graph` writes to, or None if twins would not do since a write shows through an alias."""
    if not any(map(writes, graph.nodes)):
        return []
    position = {node: index for index, node in enumerate(graph.nodes)}
    last_read: dict[StorageWeakRef, int] = defaultdict(int)
    owners: dict[StorageWeakRef, fx.Node] = {}
    written: dict[fx.Node, None] = {}
    same: dict[StorageWeakRef, StorageWeakRef] = {}

    def storages(node: Any) -> set[StorageWeakRef]:
        return {same.get(storage, storage) for storage in storages_of(node)}

    for node in filter(is_idle_dropout, graph.nodes):
        same.update(zip(storages_of(node), storages(node.args[0]), strict=True))
    for node in graph.nodes:
        if writes(node):
            target = node.args[0] if node.args else None
            if not isinstance(target, fx.Node) or functional_twin(node.target) is None:
                return None
            for storage in storages(target):
                if last_read[storage] > position[node]:
                    return None
                if storage in owners:
                    written[owners[storage]] = None
        for storage in storages(node):
            last_read[storage] = max([last_read[storage], *(position[user] for user in node.users)])
            if node.op == "placeholder":
                owners[storage] = node
    return list(written)


def graphs_in(module: fx.GraphModule) -> list[fx.Graph]:
    """The module's graph, then those of all bodies within it."""
    return [each.graph for each in module.modules() if isinstance(each, fx.GraphModule)]


def casts_by_itself(node: fx.Node) -> bool:
    return node.target is torch.ops.higher_order.wrap_with_autocast and bool(node.args[2])


def _undeclared_views(nodes: list[fx.Node]) -> dict[Any, Any]:
    """How to decompose the ops, such as `type_as`, that gave a view unknown to their schema and to functionalising."""
    ops: set[Any] = {
        node.target
        for node in nodes
        if is_op(node.target) and any(storages_of(node) & storages_of(each) for each in node.all_input_nodes)
    }
    ops = {op for op in ops if private.can_decompose(op)}
    ops = {op for op in ops if not any(result.alias_info for result in private.schema_of(op).returns)}
    table = torch.export.default_decompositions() if ops else {}
    return {op: table[op] for op in ops if op in table}


def without_hidden_writes(program: ExportedProgram, *, is_ours: bool = True) -> tuple[ExportedProgram, set[str]]:
    """A program whose in-place ops can all become their twins, and the names of the placeholders that it writes to.

    Functionalising costs as much as a second capture, so it is the last resort. It also spells out autocast's casts.
    A program that we did not capture ourselves may have forgotten which tensors share memory.
    """
    if WRITTEN in program.graph_module.meta:
        return program, program.graph_module.meta[WRITTEN]
    main, *bodies = graphs = graphs_in(program.graph_module)
    nodes = [node for graph in graphs for node in graph.nodes]
    written = _written_inputs(main) if is_ours or not any(map(writes, nodes)) else None
    if written is None or any(_written_inputs(body) != [] for body in bodies) or any(map(casts_by_itself, nodes)):
        decompositions = _undeclared_views(nodes)
        for node in filter(is_idle_dropout, main.nodes) if is_ours else ():
            node.replace_all_uses_with(node.all_input_nodes[0])
        program.graph_module.recompile()
        program, written = program.run_decompositions(decompositions), []
    signature = program.graph_signature
    targets = {spec.target for spec in signature.output_specs if spec.kind.name.endswith("MUTATION")}
    names = {spec.arg.name for spec in signature.input_specs if (spec.target or spec.arg.name) in targets}
    return program, names | {node.name for node in written}
