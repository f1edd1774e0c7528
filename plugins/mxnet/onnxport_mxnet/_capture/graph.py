"""Builds the core's source graph from a symbol."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from onnxport.plugin import InputSpec, source_node
from onnxport_mxnet._symbols.names import UniqueNames, suffix_of
from onnxport_mxnet._symbols.op_facts import onnx_output_name
from onnxport_mxnet._symbols.symbol import Entry, Symbol
from onnxport_mxnet._symbols.training import inference_inputs, variables_in

DOMAIN = "mxnet"


@dataclass
class SourceGraph:
    graph: ir.Graph
    output_names: list[str]
    layer_names: dict[int, str]
    """By node index, as is `entries`."""
    entries: dict[str, Entry]
    """Where each layer's output is in the symbol, by the name of its value."""


def build_graph(
    symbol: Symbol, heads: Sequence[Entry], inputs: Mapping[str, InputSpec], weights: Mapping[str, ir.TensorProtocol]
) -> SourceGraph:
    order = symbol.walk(heads, inference_inputs)
    variables = {name: _variable(name, inputs, weights) for name in variables_in(symbol, order)}
    values = {Entry(index): variables[symbol.nodes[index].name] for index in order if symbol.nodes[index].is_variable}
    value_names = UniqueNames(variables)
    nodes, layer_names = _layers(symbol, heads, order, values, value_names)

    output_names, listed = [], set()
    for head in heads:
        name = str(values[head].name)
        if symbol.nodes[head.node].is_variable:
            name = value_names.claim(f"{name}_output")
        output_names.append(value_names.claim(name) if name in listed else name)
        listed.add(name)
    graph = ir.Graph(
        [variables[name] for name in inputs],
        [values[head] for head in heads],
        nodes=nodes,
        initializers=[value for name, value in variables.items() if name not in inputs],
        name="main",
    )
    entries = {str(value.name): entry for entry, value in values.items() if entry.node in layer_names}
    return SourceGraph(graph, output_names, layer_names, entries)


def _variable(name: str, inputs: Mapping[str, InputSpec], weights: Mapping[str, ir.TensorProtocol]) -> ir.Value:
    if spec := inputs.get(name):
        assert spec.dtype is not None
        return ir.Value(name=name, type=ir.TensorType(spec.dtype), shape=spec.shape)
    if (weight := weights.get(name)) is None:
        return ir.Value(name=name)
    return ir.Value(
        name=name, type=ir.TensorType(weight.dtype), shape=ir.Shape(weight.shape.numpy()), const_value=weight
    )


def body_graph(symbol: Symbol) -> ir.Graph:
    """A body takes its variables by position, in MXNet's argument order, whatever their names."""
    order = symbol.walk(symbol.heads)
    value_names = UniqueNames()
    values = {
        Entry(index): ir.Value(name=value_names.claim(symbol.nodes[index].name or "variable"))
        for index in order
        if symbol.nodes[index].is_variable
    }
    inputs = list(values.values())
    nodes, _ = _layers(symbol, symbol.heads, order, values, value_names)
    return ir.Graph(inputs, [values[head] for head in symbol.heads], nodes=nodes)


def _layers(
    symbol: Symbol,
    heads: Sequence[Entry],
    order: Sequence[int],
    values: dict[Entry, ir.Value],
    value_names: UniqueNames,
) -> tuple[list[ir.Node], dict[int, str]]:
    """The nodes in `order` and their names. Their outputs are added to `values`."""
    # Outputs come first, so that they are the ones to keep a name that is used twice.
    layers = [index for index in dict.fromkeys([*(head.node for head in heads), *order]) if Entry(index) not in values]
    wanted = (symbol.nodes[index].name or symbol.nodes[index].op or "layer" for index in layers)
    layer_names = dict(zip(layers, UniqueNames().claim_all(wanted), strict=True))

    used_outputs = dict.fromkeys(layers, 1)
    for entry in [*heads, *(entry for index in layers for entry in inference_inputs(symbol.nodes[index]))]:
        if entry.node in used_outputs:
            used_outputs[entry.node] = max(used_outputs[entry.node], entry.output + 1)
    outputs = [Entry(index, output) for index in layers for output in range(used_outputs[index])]
    names = value_names.claim_all(
        onnx_output_name(layer_names[entry.node], suffix_of(symbol, entry)) for entry in outputs
    )
    values.update({entry: ir.Value(name=name) for entry, name in zip(outputs, names, strict=True)})

    nodes = []
    for index in (index for index in order if index in layer_names):
        layer = symbol.nodes[index]
        keywords: dict[str, Any] = dict(layer.attributes)
        if layer.subgraphs:
            keywords["subgraphs"] = [body_graph(subgraph) for subgraph in layer.subgraphs]
        node = source_node(
            DOMAIN,
            layer.op,
            [values[entry] for entry in inference_inputs(layer)],
            keywords,
            name=layer_names[index],
            overload=layer.attributes.get("op_type", "") if layer.op == "Custom" else "",
            outputs=[values[Entry(index, output)] for output in range(used_outputs[index])],
        )
        node.meta["numpy_shapes"] = symbol.numpy_shapes
        node.meta["mxnet_version"] = symbol.mxnet_version
        nodes.append(node)
    return nodes, layer_names
