"""Replaces the layers that MXNet cannot run on a CPU by others of its ops that compute the same.

A layer's last op takes the layer's own index, so that its outputs stay where they were.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from onnxport_mxnet._reference._graph import Editor, Entry, Graph, Node, attribute
from onnxport_mxnet._symbols.op_facts import canonical_name

_TABLE_SIZES = ("input_dim", "output_dim")
_WITH_BODIES = ("_foreach", "_while_loop", "_cond")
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


def equal_graph(graph: Graph, traced: Iterable[Entry], has_float16: bool) -> tuple[Graph, list[str]]:
    """Return a graph that MXNet can run, and a phrase for each kind of change. `traced` are further values in use."""
    rewriter = _Rewriter(graph, traced, has_float16)
    return rewriter.finish(), list(rewriter.changes)


class _Rewriter(Editor):
    def __init__(self, graph: Graph, traced: Iterable[Entry], has_float16: bool) -> None:
        super().__init__(graph)
        self.changes: dict[str, None] = {}
        self._has_float16 = has_float16
        self._outputs_used: dict[int, int] = {}
        for index, output, *_ in [*traced, *graph.heads, *(each for node in graph.nodes for each in node["inputs"])]:
            self._outputs_used[index] = max(self._outputs_used.get(index, 1), output + 1)
        rewrites: dict[Callable[[int], Node | None], str] = {
            self._dense: "sparse arrays as dense ones",
            self._softmax: "WarpCTC as a softmax",
            self._channels_first: "convolutions in channels-first order",
            self._padding_as_zeros: "zeros for ROIAlign's padding regions",
            self._in_float32: "float16 layers computed in float32",
        }
        for rewrite, change in rewrites.items():
            for index in range(len(self.nodes)):
                if replacement := rewrite(index):
                    self.nodes[index] = {**replacement, "name": self.nodes[index]["name"]}
                    self.changes[change] = None
        for node in self.nodes:
            if node["op"] in _WITH_BODIES:
                node["subgraphs"] = [self._body(body) for body in node.get("subgraphs", ())]

    def _body(self, body: Mapping[str, Any]) -> Mapping[str, Any]:
        nodes = [{**node, "inputs": node.get("inputs", [])} for node in body["nodes"]]
        graph, changes = equal_graph(Graph(nodes, body["heads"], {}), (), self._has_float16)
        self.changes |= dict.fromkeys(changes)
        return {"nodes": graph.nodes, "arg_nodes": body.get("arg_nodes", []), "heads": graph.heads} if changes else body

    def _op(self, index: int) -> str:
        return canonical_name(self.nodes[index]["op"])

    def _moved(self, index: int, inputs: Sequence[Sequence[int]], without: str = "") -> list[int]:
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
                kept = self._moved(index, [self.add("cast_storage", x, stype="row_sparse"), rows])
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
        result = self._moved(index, [*moved, *inputs[2:]], without="layout")
        return _layer("transpose", result, axes=(0, *range(2, last + 1), 1))

    def _padding_as_zeros(self, index: int) -> Node | None:
        """A negative batch index marks a region as padding. The GPU's kernel gives zeros, the CPU's garbage."""
        if self._op(index) != "_contrib_ROIAlign":
            return None
        x, regions = self.nodes[index]["inputs"]
        images, boxes = (self.add("slice_axis", regions, axis=1, begin=at, end=end) for at, end in ((0, 1), (1, None)))
        pooled = self._moved(index, [x, self.add("Concat", self.add("relu", images), boxes, num_args=2, dim=1)])
        is_real = self.add("_greater_scalar", images, scalar=-1)
        # The data is reached before the regions, as it was: a loop's body takes its variables in that order.
        zeros = self.add("zeros_like", pooled)
        is_real = self.add("broadcast_add", zeros, self.add("Reshape", is_real, shape=(-1, 1, 1, 1)))
        return _layer("where", is_real, pooled, zeros)

    def _in_float32(self, index: int) -> Node | None:
        if not self._has_float16 or self._op(index) not in _WITHOUT_FLOAT16:
            return None
        inputs = self.nodes[index]["inputs"]
        wide, *_ = self._moved(index, [self.add("amp_cast", each, dtype="float32") for each in inputs])
        results = [[wide, output, 0] for output in range(self._outputs_used.get(index, 1))]
        # This rounds the results only if the layer's data is float16.
        return _layer("amp_multicast", *results, inputs[0], num_outputs=len(results) + 1, cast_narrow=True)


def _layer(op: str, *inputs: Sequence[int], **attributes: object) -> Node:
    return {"op": op, "inputs": inputs, "attrs": {name: str(value) for name, value in attributes.items()}}
