"""Writes MXNet symbol files, and runs them in real MXNet, without MXNet's Python package."""

import functools
import itertools
import json
from dataclasses import dataclass, field

import numpy as np

from onnxport_mxnet._reference._engine import NATIVE, USUAL, Engine
from onnxport_mxnet._reference._graph import Graph
from onnxport_mxnet._reference._library import MXNET_1, MXNET_2, official_library

VERSIONS = {"1.9": MXNET_1, "2.0": MXNET_2}
_VERSION_NUMBERS = {"1.9": 10901, "2.0": 20000}


@dataclass(frozen=True, eq=False)
class _Node:
    op: str
    name: str | None
    inputs: tuple = ()
    attributes: dict = field(default_factory=dict)
    subgraphs: tuple = ()


@dataclass(frozen=True)
class Symbol:
    """One output of a node. `symbol[1]` is the same node's second output."""

    node: _Node
    index: int = 0

    def __getitem__(self, index):
        return Symbol(self.node, index)

    __iter__ = None


def var(name, /, **attributes):
    return Symbol(_Node("null", name, attributes=attributes))


def node(op, /, *inputs, name=None, subgraphs=(), **attributes):
    """An op. An input is a symbol or a variable's name; a subgraph is a list of its output symbols."""
    inputs = tuple(var(source) if isinstance(source, str) else source for source in inputs)
    return Symbol(_Node(op, name, inputs, attributes, tuple(subgraphs)))


def variables(outputs):
    """The names of a graph's variables in MXNet's order, which the `*_locs` of control-flow ops refer to."""
    return [entry["name"] for entry in symbol_document(outputs)["nodes"] if entry["op"] == "null"]


def attribute_text(value):
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return np.dtype(value).name
    if isinstance(value, tuple | list):
        return "(" + ", ".join(map(attribute_text, value)) + ("," if len(value) == 1 else "") + ")"
    return str(value)


def symbol_document(outputs, counter=None):
    """The JSON of the graph with these outputs. Variables of one name are one variable."""
    counter = counter or itertools.count()
    nodes, positions = [], {}

    def entry_of(symbol):
        source = symbol.node
        key = source.name if source.op == "null" else source
        if key not in positions:
            inputs = [entry_of(item) for item in source.inputs]
            written = {"op": source.op, "name": source.name or f"layer{next(counter)}", "inputs": inputs}
            if source.attributes:
                written["attrs"] = {name: attribute_text(value) for name, value in source.attributes.items()}
            if source.subgraphs:
                written["subgraphs"] = [symbol_document(body, counter) for body in source.subgraphs]
            positions[key] = len(nodes)
            nodes.append(written)
        return [positions[key], symbol.index, 0]

    heads = [entry_of(symbol) for symbol in ([outputs] if isinstance(outputs, Symbol) else outputs)]
    arguments = [index for index, entry in enumerate(nodes) if entry["op"] == "null"]
    return {"nodes": nodes, "arg_nodes": arguments, "heads": heads}


def ops_in(document):
    """The names of a graph's ops, those of its subgraphs included."""
    nested = (ops_in(body) for entry in document["nodes"] for body in entry.get("subgraphs", ()))
    return {entry["op"] for entry in document["nodes"]}.union(*nested) - {"null"}


def symbol_json(outputs, version="1.9", numpy=False):
    """The text of a symbol file, from output symbols or from a document."""
    document = outputs if isinstance(outputs, dict) else symbol_document(outputs)
    attributes = {"mxnet_version": ["int", _VERSION_NUMBERS[version]]} | ({"is_np_shape": ["int", 1]} if numpy else {})
    return json.dumps({**document, "attrs": attributes})


@functools.cache
def _engine(version):
    return Engine(official_library(VERSIONS[version]).path, time_limit=60)


@functools.cache
def registered_ops(version):
    """For each op name that this MXNet registers: its canonical `name` and the types of its `arguments`."""
    return _engine(version).worker(USUAL).operators()


def run_in_mxnet(text, arrays, version="1.9", *, native=False, seed=None):
    """Runs a symbol file's text in the one engine that all tests of this version share."""
    return _engine(version).run(Graph.parse(text), arrays, kernels=NATIVE if native else None, seed=seed)[0]
