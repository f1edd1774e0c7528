"""MXNet's own gradients of a model as it runs for inference.

oneDNN keeps what its backward kernels need only in training mode. So the model runs in that mode, and each layer that
would then behave differently is told not to. A loss head would ignore the gradient that it is given, so it becomes the
plain op that it computes.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from onnxport.plugin import Array
from onnxport_mxnet._reference._graph import Entry, Graph
from onnxport_mxnet._reference._worker_autograd import OUTPUT_GRADIENT
from onnxport_mxnet._symbols.op_facts import LOSS_HEADS, LOSS_MARKERS, MOVING_STATISTICS, canonical_name

_ATTRIBUTE_KEYS = ("param", "attr", "attrs")
_PASSING = {*LOSS_HEADS, *LOSS_MARKERS, "Dropout", "IdentityAttachKLSparseReg"}


def _as_in_inference(graph: Graph) -> Graph:
    nodes = list(graph.nodes)

    def layer(name: str, op: str, *inputs: Sequence[int], **attributes: str) -> dict[str, Any]:
        return {"op": op, "name": name, "inputs": list(inputs), "attrs": attributes}

    def added(node: Mapping[str, Any]) -> list[int]:
        nodes.append(node)
        return [len(nodes) - 1, 0, 0]

    for index, node in enumerate(graph.nodes):
        op, name, inputs = canonical_name(node["op"]), node["name"], node["inputs"]
        given = {key: text for group in _ATTRIBUTE_KEYS for key, text in node.get(group, {}).items()}
        flags = {key for key, text in given.items() if str(text).lower() in ("1", "true")}
        if op == "SoftmaxOutput" and flags & {"multi_output", "preserve_shape"}:
            nodes[index] = layer(name, "softmax", inputs[0], axis="1" if "multi_output" in flags else "-1")
        elif op == "SoftmaxOutput":
            rows = added(layer(f"{name}/rows", "Flatten", inputs[0]))
            nodes[index] = layer(name, "reshape_like", added(layer(f"{name}/softmax", "softmax", rows)), inputs[0])
        elif op in _PASSING:
            nodes[index] = layer(name, "sigmoid" if op == "LogisticRegressionOutput" else "_copy", inputs[0])
        elif op == "Embedding":  # It refuses to be asked for the gradient of its indices, which is zero.
            nodes[index] = {**node, "inputs": [added(layer(f"{name}/indices", "BlockGrad", inputs[0])), *inputs[1:]]}
        elif op in MOVING_STATISTICS:
            group = next((group for group in _ATTRIBUTE_KEYS if group in node), "attrs")
            nodes[index] = {**node, group: {**node.get(group, {}), "use_global_stats": "True"}}
        elif op == "LeakyReLU" and given.get("act_type") == "selu":
            # MXNet's own backward kernel applies the scale to the result a second time.
            elu = added(layer(f"{name}/elu", op, inputs[0], act_type="elu", slope="1.6732632423543772"))
            nodes[index] = layer(name, "_mul_scalar", elu, scalar="1.0507009873554805")
        elif op == "LeakyReLU" and given.get("act_type") == "rrelu":
            slope = (float(given.get("lower_bound", 0.125)) + float(given.get("upper_bound", 0.334))) / 2
            nodes[index] = layer(name, op, inputs[0], act_type="leaky", slope=str(slope))
    return replace(graph, nodes=nodes)


@dataclass
class MXNetAutograd:
    graph: Graph
    values: Mapping[str, Entry]
    wrt: Sequence[str]
    execute: Callable[[Graph, Mapping[str, Array]], list[Array]]

    def __post_init__(self) -> None:
        reached, wanted = set(), set(self.wrt)
        for index, node in enumerate(self.graph.nodes):
            if (node["op"] == "null" and node["name"] in wanted) or any(each[0] in reached for each in node["inputs"]):
                reached.add(index)
        # MXNet refuses the gradient of an output that depends on none of `wrt`.
        self._dependent = [position for position, (index, _) in enumerate(self.graph.heads) if index in reached]
        self.graph = _as_in_inference(self.graph)

    def run(self, inputs: Mapping[str, Array], output_gradients: Sequence[Array | None]) -> list[Array]:
        given = {f"{OUTPUT_GRADIENT}{index}": output_gradients[index] for index in self._dependent}
        arrays = {name: array for name, array in given.items() if array is not None}
        return self.execute(replace(self.graph, wrt=self.wrt), {**inputs, **arrays})

    def trace(self, inputs: Mapping[str, Array], names: Sequence[str]) -> dict[str, Array]:
        known = [name for name in names if name in self.values]
        heads = [*(self.values[name] for name in known), *self.graph.heads]
        return dict(zip(known, self.execute(replace(self.graph, heads=heads, wrt=()), inputs), strict=False))
