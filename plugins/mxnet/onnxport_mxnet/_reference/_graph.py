"""A symbol as the worker runs it. This reads the file's JSON afresh, so that it shares no mistake with the exporter."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from onnxport_mxnet._symbols.op_facts import RENAMED

Entry = tuple[int, int]
"""A value of the graph: the index of a node in the file, and which of its outputs."""

Node = Mapping[str, Any]

# One more variable and output of every graph: MXNet 1.x takes its device from the first input and needs one.
ANCHOR = "__onnxport_anchor__"

# These ignore their label at inference, and accept one that has the shape of their data.
_LOSS_HEADS = {"SoftmaxOutput", "Softmax", "LinearRegressionOutput", "LogisticRegressionOutput", "MAERegressionOutput"}


@dataclass(frozen=True)
class Graph:
    nodes: Sequence[Node]
    heads: Sequence[Entry]
    attributes: Mapping[str, Any]
    wrt: Sequence[str] | None = None
    """If set, the graph runs in training mode. If not empty, it gives the gradients of these variables."""

    @classmethod
    def parse(cls, symbol_json: str | bytes | Mapping[str, Any]) -> Graph:
        document = symbol_json if isinstance(symbol_json, Mapping) else json.loads(symbol_json)
        nodes = [dict(node) for node in document["nodes"]]
        # Variables of one name are one array, and MXNet's shape inference wants each name once.
        first_by_name: dict[str, int] = {}
        merged = [
            first_by_name.setdefault(node["name"], index) if node["op"] == "null" else index
            for index, node in enumerate(nodes)
        ]
        for node in nodes:
            node["op"] = RENAMED.get(node["op"], node["op"])
            node["inputs"] = [[merged[source], *rest] for source, *rest in node.get("inputs", ())]
            for key in node.keys() & {"attr", "attrs"}:
                # A hint holds the batch size of training, which would clash with that of a run.
                node[key] = {name: value for name, value in node[key].items() if name != "__shape__"}
            if node["op"] in _LOSS_HEADS:
                # A real label may have a shape that cannot be inferred, or a branch of training ops behind it.
                node["inputs"] = node["inputs"][:1] * 2
        heads = [(merged[head[0]], head[1]) for head in document["heads"]]
        return cls(nodes, heads, document.get("attrs", {}))

    @property
    def needs_mxnet_2(self) -> bool:
        # Builds on the way to 2.0 stamped that version on ordinary 1.x models, GluonCV's among them.
        return self._attribute("mxnet_version") >= 20000 and self.numpy_shapes

    @property
    def numpy_shapes(self) -> bool:
        return self._attribute("is_np_shape") != 0

    def _attribute(self, name: str) -> int:
        return int(self.attributes.get(name, ("int", 0))[1])

    def with_heads(self, heads: Sequence[Entry]) -> Graph:
        return replace(self, heads=heads)

    def layers(self) -> list[int]:
        """Return the indices of the ops that the outputs depend on, in the order of the file."""
        reached, pending = set(), [node for node, _ in self.heads]
        while pending:
            if (index := pending.pop()) not in reached:
                reached.add(index)
                pending += [source[0] for source in self.nodes[index]["inputs"]]
        return sorted(index for index in reached if self.nodes[index]["op"] != "null")

    def has(self, op: str) -> bool:
        """Whether the file has that op anywhere, also in the body of a loop."""
        return f'"op": "{op}"' in self.text

    def running_only(self, layers: Sequence[int]) -> Graph:
        """Return the graph that runs the given leading layers, with as few outputs as that takes."""
        consumed = {source[0] for index in layers for source in self.nodes[index]["inputs"]}
        return self.with_heads([(index, 0) for index in layers if index not in consumed])

    @cached_property
    def text(self) -> str:
        nodes = [*self.nodes, {"op": "null", "name": ANCHOR, "inputs": []}]
        document = {
            "nodes": nodes,
            "arg_nodes": [index for index, node in enumerate(nodes) if node["op"] == "null"],
            "heads": [[node, output, 0] for node, output in (*self.heads, (len(self.nodes), 0))],
            "attrs": self.attributes,
        }
        return json.dumps(document, ensure_ascii=False)  # MXNet's parser has no \u escapes.


class Editor:
    """Adds nodes to a copy of a graph. MXNet does not mind their order, so the others keep their indices."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.nodes = [dict(node) for node in graph.nodes]
        self.moved: dict[Entry, Entry] = {}
        """The values that another node gives now."""

    def add(self, op: str, *inputs: Sequence[int], **attributes: object) -> list[int]:
        texts = {name: str(value) for name, value in attributes.items()}
        return self.append({"op": op, "name": f"__onnxport_{len(self.nodes)}__", "inputs": inputs, "attrs": texts})

    def append(self, node: Node) -> list[int]:
        self.nodes.append(dict(node))
        return [len(self.nodes) - 1, 0, 0]

    def finish(self) -> Graph:
        def place(entry: Sequence[int]) -> Entry:
            return self.moved.get((entry[0], entry[1]), (entry[0], entry[1]))

        for node in self.nodes if self.moved else ():
            node["inputs"] = [[*place(entry), 0] for entry in node["inputs"]]
        return replace(self._graph, nodes=self.nodes, heads=list(map(place, self._graph.heads)))


def attribute(node: Node, name: str, default: object = None) -> str:
    return str(node.get("attrs", {}).get(name, default))


def is_set(node: Node, name: str, default: bool = False) -> bool:
    return attribute(node, name, default).lower() in ("true", "1")
