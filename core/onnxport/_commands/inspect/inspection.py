"""A model's layers, shapes and costs."""

from __future__ import annotations

import dataclasses
import json
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from onnxport._commands.inspect.cost import multiply_accumulates
from onnxport._commands.inspect.subject import Subject
from onnxport._model.errors import UnsupportedOp
from onnxport._model.graphs import SOURCE_LAYER, describe, real_inputs
from onnxport._model.sizes import Dim
from onnxport._model.tensor_info import TensorInfo

FORMAT_VERSION = 1
Count = int | str | None
"""A number, a formula of dynamic sizes, or None if unknown."""


@dataclass(frozen=True)
class Layer:
    name: str
    op: str
    outputs: list[TensorInfo]
    weights: list[TensorInfo]
    parameters: Count
    multiply_accumulates: Count


@dataclass(frozen=True)
class Inspection:
    framework: str
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    layers: list[Layer]
    parameters: Count
    multiply_accumulates: Count
    unsupported: list[UnsupportedOp]

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT_VERSION, **dataclasses.asdict(self)}, indent=2)

    def __str__(self) -> str:
        def types(tensors: Sequence[TensorInfo]) -> str:
            return "; ".join(str(tensor).rpartition(": ")[2] for tensor in tensors)

        def count(number: Count) -> str:
            return f"{number:,}" if isinstance(number, int) else number or "?"

        table = [["layer", "op", "output", "weights", "parameters", "multiply-accumulates"]]
        for layer in self.layers:
            counts = ("" if number == 0 else count(number) for number in (layer.parameters, layer.multiply_accumulates))
            shapes = " ".join(str(weight.shape or "?").replace(" ", "") for weight in layer.weights)
            table.append([layer.name, layer.op, types(layer.outputs), shapes, *counts])
        widths = [min(max(map(len, column)), 48) for column in zip(*table, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
        lines += ["", *(f"input   {each}" for each in self.inputs), *(f"output  {each}" for each in self.outputs)]
        lines += [f"{len(self.layers)} layers, {count(self.parameters)} parameters"]
        lines += [f"multiply-accumulates: {count(self.multiply_accumulates)}"]
        return "\n".join([*lines, *(f"cannot be exported: {op}" for op in self.unsupported)])


def _total(counts: Iterable[Dim | None]) -> Count:
    total: Dim = 0
    for each in counts:
        if each is None:
            return None
        total += each
    return total if isinstance(total, int) else str(total)


def inspect_model(subject: Subject) -> Inspection:
    capture, translation, onnx_graph = subject.capture, subject.translation, subject.model.graph
    graph = capture.graph if capture else onnx_graph
    costs: dict[object, list[Dim | None]] = defaultdict(list)
    for node in onnx_graph:
        costs[node.metadata_props.get(SOURCE_LAYER) if capture else node].append(multiply_accumulates(node))

    def typed(value: ir.Value) -> ir.Value:
        translated = translation.values.get(value) if translation else None
        known = translated if isinstance(translated, ir.Value) else value
        return ir.Value(name=value.name, type=known.type, shape=known.shape)

    def size(weight: ir.Value) -> int | None:
        shape = typed(weight).shape
        return None if shape is None else math.prod(shape.numpy())

    def is_weight(value: ir.Value | None) -> bool:
        # In an ONNX file, small integer constants are shapes and axes.
        is_axes = not capture and value is not None and value.dtype == ir.DataType.INT64
        return value is not None and value.is_initializer() and not is_axes

    layers, all_weights = [], set()
    all_costs: list[Dim | None] = []
    for node in graph:
        weights = [value for value in dict.fromkeys(node.inputs) if value is not None and is_weight(value)]
        translated = translation is None or node.name in translation.plugins
        cost = costs[node.name if capture else node] if translated else [None]
        outputs, described = (describe(list(map(typed, values))) for values in (node.outputs, weights))
        layers.append(
            Layer(node.name or "", node.op_type, outputs, described, _total(map(size, weights)), _total(cost))
        )
        all_weights.update(weights)
        all_costs += cost
    complete = len(onnx_graph.outputs) == len(graph.outputs)
    return Inspection(
        capture.framework if capture else "onnx",
        describe(real_inputs(onnx_graph)),
        describe(onnx_graph.outputs if complete else list(map(typed, graph.outputs))),
        layers,
        _total(map(size, all_weights)),
        _total(all_costs),
        translation.unsupported if translation else [],
    )


def graph_text(model: ir.Model) -> str:
    for node in model.graph.all_nodes():
        node.metadata_props.clear()
    return str(model.graph)
