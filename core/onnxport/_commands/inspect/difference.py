"""Whether two graphs are the same up to naming.

Each value gets a number that stands for all that computes it. The first node whose number the other graph lacks
therefore has inputs that both graphs share: it is where they part.
"""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from onnxport._commands.inspect.subject import load_subject
from onnxport._commands.stages.building import BuildOptions
from onnxport._io.onnx_file import is_onnx_file, load_model
from onnxport._model.graphs import SOURCE_LAYER, SOURCE_OP, describe, real_inputs
from onnxport._translate.building import schemas
from onnxport._translate.building.value import SMALL_CONSTANT
from onnxport._verify.sides.alignment import declared_specs

# The opset in which an op changed its meaning but not its form.
_REDEFINED_IN = {"Softmax": 13, "LogSoftmax": 13, "Hardmax": 13}


@dataclass(frozen=True)
class Difference:
    kind: Literal["inputs", "structure", "weights"] | None
    first: str | None = None
    second: str | None = None
    weights_compared: bool = True

    def __str__(self) -> str:
        if self.kind is None:
            return "The graphs are the same up to naming" + (
                ", and so are the weights." if self.weights_compared else "."
            )
        heading = {
            "inputs": "The inputs differ:",
            "structure": "The graphs first differ at:",
            "weights": "The graphs are the same up to naming, but the weights first differ at:",
        }
        return f"{heading[self.kind]}\n  A: {self.first}\n  B: {self.second}"


def _is_setting(tensor: ir.TensorProtocol) -> bool:
    """Scalars, shapes and axes belong to the structure; other constants are weights."""
    return tensor.size == 1 or (tensor.size <= SMALL_CONSTANT and not tensor.dtype.is_floating_point())


class _Numbering:
    def __init__(self, with_weights: bool) -> None:
        self._with_weights = with_weights
        self._known: dict[Hashable, int] = {}
        self.of: dict[ir.Value | None, int] = {None: -1}

    def _number(self, key: Hashable) -> int:
        return self._known.setdefault(key, len(self._known))

    def _tensor(self, tensor: ir.TensorProtocol) -> int:
        digest = None
        if _is_setting(tensor) or self._with_weights:
            digest = hashlib.sha256(np.ascontiguousarray(tensor.numpy()).reshape(-1).view(np.uint8).data).digest()
        return self._number((tensor.dtype, tensor.shape.numpy(), digest))

    def graph(self, graph: ir.Graph, opset: int, depth: int = 0) -> tuple[int, ...]:
        self.of |= {value: self._number(("input", depth, index)) for index, value in enumerate(real_inputs(graph))}
        self.of |= {
            value: self._tensor(value.const_value) for value in graph.initializers.values() if value.const_value
        }
        for node in graph:
            constant = ir.convenience.get_const_tensor(node.outputs[0]) if node.op_type == "Constant" else None
            if constant is not None:
                self.of[node.outputs[0]] = self._tensor(constant)
            elif node.op_type == "Identity":
                self.of[node.outputs[0]] = self.of[node.inputs[0]]
            else:
                attributes = sorted(
                    (each.name, self._attribute(each, opset, depth)) for each in _set_attributes(node, opset)
                )
                op = (node.domain, node.op_type, opset < _REDEFINED_IN.get(node.op_type, 0))
                key = (op, tuple(attributes), tuple(self.of[value] for value in node.inputs))
                self.of |= {value: self._number((key, index)) for index, value in enumerate(node.outputs)}
        return tuple(self.of[value] for value in graph.outputs)

    def _attribute(self, attribute: ir.Attr, opset: int, depth: int) -> Hashable:
        if attribute.type is ir.AttributeType.GRAPH:
            return self.graph(attribute.as_graph(), opset, depth + 1)
        if attribute.type is ir.AttributeType.TENSOR:
            return self._tensor(attribute.as_tensor())
        return bytes(ir.serde.serialize_attribute(attribute).SerializeToString())


def _set_attributes(node: ir.Node, opset: int) -> list[ir.Attr]:
    """Those that do not merely repeat the default."""
    signature = None if node.domain else schemas.signature(node.op_type, opset)

    def is_default(attribute: ir.Attr) -> bool:
        if signature is None or attribute.name not in signature.attribute_types:
            return False
        if attribute.name in ("pads", "strides", "dilations"):
            return set(attribute.value) <= {int(attribute.name != "pads")}
        value = float(np.float32(attribute.value)) if attribute.type is ir.AttributeType.FLOAT else attribute.value
        return bool(value == signature.default(attribute.name))

    return [attribute for attribute in node.attributes.values() if not is_default(attribute)]


def _describe_node(node: ir.Node, opset: int) -> str:
    parts = [
        str(value.const_value.numpy()) if _is_setting(value.const_value) else f"weights{value.const_value.shape}"
        for value in node.inputs
        if value is not None and value.const_value is not None
    ]
    parts += [
        f"{each.name}={each.value:{'g' * isinstance(each.value, float)}}"
        for each in _set_attributes(node, opset)
        if each.type is not ir.AttributeType.GRAPH
    ]
    layer = node.metadata_props.get(SOURCE_LAYER, node.name)
    origin = f" ({node.metadata_props[SOURCE_OP]})" if SOURCE_OP in node.metadata_props else ""
    return f"layer '{layer}'{origin}: {node.op_type}({', '.join(parts)})"


def _input_types(graph: ir.Graph) -> list[object]:
    return [
        (each.dtype, each.shape and [dim if isinstance(dim, int) else None for dim in each.shape])
        for each in describe(real_inputs(graph))
    ]


def diff_graphs(first: ir.Model, second: ir.Model, *, with_weights: bool = True) -> Difference:
    models = (first, second)
    if _input_types(first.graph) != _input_types(second.graph):
        first_inputs, second_inputs = ("; ".join(map(str, describe(real_inputs(model.graph)))) for model in models)
        return Difference("inputs", first_inputs, second_inputs)
    opsets = [model.opset_imports.get("", schemas.DEFAULT_OPSET) for model in models]
    for weights in (False, True)[: 1 + with_weights]:
        numbering = _Numbering(weights)
        outputs = [numbering.graph(model.graph, opset) for model, opset in zip(models, opsets, strict=True)]
        if outputs[0] == outputs[1]:
            continue
        places = []
        for model, other, opset in zip(models, reversed(models), opsets, strict=True):
            shared = {numbering.of[value] for node in other.graph for value in node.outputs}
            computing = (node for node in model.graph if node.op_type not in ("Constant", "Identity"))
            node = next((node for node in computing if numbering.of[node.outputs[0]] not in shared), None)
            names = ", ".join(str(value.name) for value in model.graph.outputs)
            places.append(_describe_node(node, opset) if node else f"no further layer; its outputs are {names}")
        return Difference("weights" if weights else "structure", places[0], places[1])
    return Difference(None, weights_compared=with_weights)


def diff_models(
    first: Any,
    second: Any,
    inputs: Any,
    plugins: Iterable[object],
    first_options: Mapping[str, Any],
    second_options: Mapping[str, Any],
) -> Difference:
    """Sources are compared as translated, so that spelling and defaults do not count; beside a file, as exported."""
    file = next((load_model(Path(source)) for source in (first, second) if is_onnx_file(source)), None)
    settings = BuildOptions(file.opset_imports.get("", schemas.DEFAULT_OPSET)) if file else None
    subjects = [
        load_subject(source, inputs, plugins, options, implied=file and declared_specs(file.graph), settings=settings)
        for source, options in ((first, first_options), (second, second_options))
    ]
    for subject in subjects:
        if subject.model.functions:  # Functions of the same name may differ inside.
            InlinePass()(subject.model)
    lacks_weights = any(subject.capture and subject.capture.weight_shape for subject in subjects)
    return diff_graphs(subjects[0].model, subjects[1].model, with_weights=not lacks_weights)
