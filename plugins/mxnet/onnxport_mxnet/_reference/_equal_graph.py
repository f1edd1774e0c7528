"""Replaces the layers that MXNet cannot run on a CPU by others of its ops that compute the same.

A layer's last op takes the layer's own index, so that its result stays where it was.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from onnxport_mxnet._reference._graph import Editor, Graph, Node, attribute, is_set
from onnxport_mxnet._symbols.op_facts import canonical_name

_TABLE_SIZES = ("input_dim", "output_dim")
_WITH_BODIES = ("_foreach", "_while_loop", "_cond")
_INDEXING = ("take", "pick", "batch_take", "gather_nd", "SequenceLast", "SequenceMask", "SequenceReverse")
_CONVOLUTIONS = ("Convolution", "Convolution_v1", "Deconvolution")
_ATTENTION = ("selfatt_qk", "selfatt_valatt", "encdec_qk", "encdec_valatt")
# On a CPU, these have no float16 kernel. On a GPU, they too add up in float32 and round the result.
_WITHOUT_FLOAT16 = {
    *_CONVOLUTIONS,
    *(f"_contrib_interleaved_matmul_{part}" for part in _ATTENTION),
    *("FullyConnected", "RNN", "dot", "batch_dot", "khatri_rao", "_linalg_gemm", "_linalg_gemm2"),
    *("_np_dot", "_npi_dot", "_npi_matmul", "_npi_tensordot", "_npi_tensordot_int_axes", "_npi_norm"),
    *("InstanceNorm", "LRN", "SoftmaxActivation", "sort", "Crop", "GridGenerator", "SpatialTransformer"),
    *("_contrib_DeformableConvolution", "_contrib_ModulatedDeformableConvolution"),
    *("_npx_deformable_convolution", "_npx_modulated_deformable_convolution"),
    *("BatchNorm_v1", "_contrib_SyncBatchNorm"),
}


class EqualGraph(Editor):
    """`finish` gives a graph that MXNet can run, and `changes` has a phrase for each kind of change."""

    def __init__(self, graph: Graph, float16_variables: Collection[str]) -> None:
        super().__init__(graph)
        self.changes: dict[str, None] = {}
        self._halves = _float16_nodes(graph, float16_variables)
        rewrites: dict[Callable[[int], Node | None], str] = {
            self._in_float32: "float16 layers computed in float32",
            self._dense: "sparse arrays as dense ones",
            self._softmax: "WarpCTC as a softmax",
            self._channels_first: "convolutions in channels-first order",
            self._padding_as_zeros: "zeros for ROIAlign's padding regions",
        }
        for rewrite, change in rewrites.items():
            for index in range(len(self.nodes)):
                if replacement := rewrite(index):
                    self.nodes[index] = {**replacement, "name": self.nodes[index]["name"]}
                    self.changes[change] = None
        for index, node in enumerate(self.nodes):
            if node["op"] in _WITH_BODIES:
                node["subgraphs"] = [self._body(body, index in self._halves) for body in node.get("subgraphs", ())]

    def _body(self, body: Mapping[str, Any], is_float16: bool) -> Mapping[str, Any]:
        nodes = [{**node, "inputs": node.get("inputs", [])} for node in body["nodes"]]
        equal = EqualGraph(Graph(nodes, body["heads"], {}), {node["name"] for node in nodes if is_float16})
        if not equal.changes:
            return body
        self.changes |= equal.changes
        graph = equal.finish()
        return {"nodes": graph.nodes, "arg_nodes": body.get("arg_nodes", []), "heads": [[*at, 0] for at in graph.heads]}

    def _op(self, index: int) -> str:
        return canonical_name(self.nodes[index]["op"])

    def _copied(self, index: int, inputs: Sequence[Sequence[int]], without: str = "") -> list[int]:
        """Add a copy of a layer that has other inputs. It keeps the name, which MXNet's errors then show."""
        node = self.nodes[index]
        attributes = {name: text for name, text in node.get("attrs", {}).items() if name != without}
        return self.append({**node, "inputs": inputs, "attrs": attributes})

    def _dense(self, index: int) -> Node | None:
        node = self.nodes[index]
        match self._op(index), node["inputs"]:
            case "_square_sum", [x]:
                return {**node, "op": "sum", "inputs": [self.add("square", x)]}
            case "_contrib_SparseEmbedding", inputs:
                return _layer("Embedding", *inputs, **{size: attribute(node, size) for size in _TABLE_SIZES})
            case "_sparse_retain", [x, rows]:
                kept = self._copied(index, [self.add("cast_storage", x, stype="row_sparse"), rows])
                return _layer("cast_storage", kept, stype="default")
        return None

    def _softmax(self, index: int) -> Node | None:
        """WarpCTC is a plugin of MXNet, which the official builds lack."""
        return _layer("softmax", self.nodes[index]["inputs"][0]) if self._op(index) == "WarpCTC" else None

    def _channels_first(self, index: int) -> Node | None:
        layout = attribute(self.nodes[index], "layout")
        if self._op(index) not in _CONVOLUTIONS or not layout.endswith("C"):
            return None
        inputs, last = self.nodes[index]["inputs"], len(layout) - 1
        moved = [self.add("transpose", each, axes=(0, last, *range(1, last))) for each in inputs[:2]]
        result = self._copied(index, [*moved, *inputs[2:]], without="layout")
        return _layer("transpose", result, axes=(0, *range(2, last + 1), 1))

    def _padding_as_zeros(self, index: int) -> Node | None:
        """A negative batch index marks a region as padding. The GPU's kernel gives zeros, the CPU's garbage."""
        if self._op(index) != "_contrib_ROIAlign":
            return None
        x, regions = self.nodes[index]["inputs"]
        images, boxes = (self.add("slice_axis", regions, axis=1, begin=at, end=end) for at, end in ((0, 1), (1, None)))
        pooled = self._copied(index, [x, self.add("Concat", self.add("relu", images), boxes, num_args=2, dim=1)])
        is_real = self.add("_greater_scalar", images, scalar=-1)
        # The data is reached before the regions, as it was: a loop's body takes its variables in that order.
        zeros = self.add("zeros_like", pooled)
        is_real = self.add("broadcast_add", zeros, self.add("Reshape", is_real, shape=(-1, 1, 1, 1)))
        return _layer("where", is_real, pooled, zeros)

    def _in_float32(self, index: int) -> Node | None:
        if index not in self._halves or self._op(index) not in _WITHOUT_FLOAT16:
            return None
        node = self.nodes[index]
        wide, *_ = self._copied(index, [self.add("Cast", each, dtype="float32") for each in node["inputs"]])
        has_states = self._op(index) == "RNN" and is_set(node, "state_outputs")
        for output in range(1, 2 + (attribute(node, "mode") == "lstm")) if has_states else ():
            self.moved[index, output] = (self.add("Cast", [wide, output, 0], dtype="float16")[0], 0)
        return _layer("Cast", [wide, 0, 0], dtype="float16")


def without_float16(graph: Graph, float16_variables: Collection[str]) -> Graph | None:
    """The model with nothing rounded to float16, or None if nothing is."""
    if not float16_variables and '"float16"' not in graph.text:
        return None
    editor = Editor(replace(graph, nodes=json.loads(in_float32(json.dumps(graph.nodes)))))
    for index, node in enumerate(list(editor.nodes)):
        if node["op"] == "null" and node["name"] in float16_variables:
            cast = _layer("Cast", editor.append(node), dtype="float32")
            editor.nodes[index] = {**cast, "name": f"__onnxport_{index}__"}
    return EqualGraph(editor.finish(), ()).finish()


def in_float32(text: str) -> str:
    """The JSON of nodes, with float32 wherever they ask for float16."""
    return text.replace('"dtype": "float16"', '"dtype": "float32"').replace('"__dtype__": "2"', '"__dtype__": "0"')


def _float16_nodes(graph: Graph, variables: Collection[str]) -> set[int]:
    """The nodes whose results are float16. A file has each node after its inputs."""
    halves: set[int] = set()
    for index, node in enumerate(graph.nodes):
        op, inputs = canonical_name(node["op"]), [each[0] in halves for each in node["inputs"]]
        if op == "null":
            is_half = node["name"] in variables
        elif "Embedding" in op:
            is_half = inputs[1]
        elif (dtype := attribute(node, "dtype")) != "None":
            is_half = dtype == "float16"
        elif op == "amp_multicast" and not is_set(node, "cast_narrow"):
            is_half = all(inputs)
        else:
            is_half = inputs[0] if op in _INDEXING else any(inputs)
        if is_half:
            halves.add(index)
    return halves


def _layer(op: str, *inputs: Sequence[int], **attributes: object) -> Node:
    return {"op": op, "inputs": inputs, "attrs": {name: str(value) for name, value in attributes.items()}}
