"""Rewrites a quantized graph so that MXNet's own int8 layers add up exactly on any processor.

On x86 without VNNI, oneDNN adds pairs of products in 16 bits. With unsigned data those sums overflow, and with signed
data it drops each weight's last bit to keep them small. Neither happens with unsigned data of at most 128. So each
layer gets its data as several such parts, side by side as further channels, and its weights repeated to match.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from onnxport.plugin import Array
from onnxport_mxnet._reference._engine import INT8_LSTM
from onnxport_mxnet._reference._graph import Editor, Entry, Graph, Node, attribute, is_set

_FUSED = {f"_sg_{library}_{layer}" for library in ("mkldnn", "onednn") for layer in ("conv", "fully_connected")}
_PLAIN = {"_contrib_quantized_conv", "_contrib_quantized_fully_connected"}
_ALWAYS_INT8 = {*_PLAIN, INT8_LSTM}
_SIGNED_LEVELS, _UNSIGNED_LEVELS = 127.5, 255.5


def summing_layers(graph: Graph) -> dict[int, Entry]:
    """Return the int8 convolutions, dense layers and LSTMs, each with the value that is its data."""
    return {
        index: (node["inputs"][0][0], node["inputs"][0][1])
        for index in graph.layers()
        if (node := graph.nodes[index])["op"] in _ALWAYS_INT8 or (node["op"] in _FUSED and is_set(node, "quantized"))
    }


class ExactSums:
    """The rewritten `graph`, the further `weights` that it reads, and the values that `moved` to other nodes."""

    def __init__(self, graph: Graph, weights: Mapping[str, Any], data: Mapping[int, Array]) -> None:
        """`data` has an example of each summing layer's data."""
        editor, self._stored = Editor(graph), weights
        self._nodes, self._add = editor.nodes, editor.add
        self.weights: dict[str, Array] = {}
        self.moved = editor.moved
        for index, example in data.items():
            if self._nodes[index]["op"] == INT8_LSTM:
                self._space_out(index, example.shape[-1])
            else:
                self._rewrite(index, example.dtype == np.int8)
        self.graph = editor.finish()

    def _space_out(self, index: int, width: int) -> None:
        """Put an idle unit after each of an LSTM's, so that one of each pair of products is zero."""
        node = self._nodes[index]
        size, layers = int(attribute(node, "state_size")), int(attribute(node, "num_layers"))
        directions = 1 + is_set(node, "bidirectional")
        if directions > 1 and layers > 1:
            return  # MXNet would take the weights' scales from other places than it did.
        x, parameters, *states, scale, shift = node["inputs"]
        places = self._add("null")
        self.weights[self._nodes[-1]["name"]] = _spaced_places(width, size, layers, directions)
        padded = self._add("Concat", self._add("_zeros", shape=(1,), dtype="float32"), parameters, num_args=2, dim=0)

        def doubled(value: list[int]) -> list[int]:
            return self._add("repeat", value, repeats=2, axis=2)

        inputs = [doubled(x), self._add("take", padded, places), *map(doubled, states), scale, shift]
        attributes = {**node["attrs"], "state_size": 2 * size}
        wide, *_ = self._add(INT8_LSTM, *inputs, **attributes)
        for output in range(3 if is_set(node, "state_outputs") else 1):
            every_other = {"begin": (None,) * 3, "end": (None,) * 3, "step": (1, 1, 2)}
            self.moved[index, output] = (self._add("slice", [wide, output, 0], **every_other)[0], 0)

    def _rewrite(self, index: int, signed: bool) -> None:
        node = self._nodes[index]
        body = node["subgraphs"][0]["nodes"] if "subgraphs" in node else [node]
        layer, *following = [each for each in body if each["op"] != "null"]
        inputs, is_dense = list(node["inputs"]), "conv" not in node["op"]
        weight, groups = self._weight(inputs[1]), int(layer["attrs"].get("num_group", 1))
        # Depthwise kernels are exact as they are.
        if weight is None or 1 < groups == len(weight) or (signed and (groups > 1 or node["op"] in _PLAIN)):
            return
        x = self._add("Cast", inputs[0], dtype="float32")
        if is_dense and is_set(layer, "flatten", True):
            x = self._add("Flatten", x)
        if groups > 1:
            x = self._add("Reshape", x, shape=(0, -4, groups, -1, -2))
        if signed:
            at = sum(each["op"] == "null" for each in body)  # The data's range follows the subgraph's own inputs.
            by_row = "min_calib_range" in node["attrs"] or is_set(node, "enable_float_output")
            by_row = is_set(node, "channel_wise_quantize") if is_dense else by_row
            norm = [each for each in following[:1] if each["op"] == "BatchNorm"]
            gain = self._gain(norm[0], inputs[len(layer["inputs"]) :]) if norm else np.ones(1, np.float32)
            parts, filters = [x, *[self._add("negative", x)] * 2], [weight, -weight, _shortfall(weight, gain, by_row)]
            # The same step between levels, now that there are twice as many.
            reach = self._add("broadcast_maximum", *(self._add("abs", each) for each in inputs[at : at + 2]))
            factors = (0, _UNSIGNED_LEVELS / _SIGNED_LEVELS)
            inputs[at : at + 2] = [self._add("_mul_scalar", reach, scalar=factor) for factor in factors]
            if "min_calib_range" not in node["attrs"] and not is_set(node, "enable_float_output"):
                # The range of raw sums depends on the data's dtype, so the layer as it was still supplies that.
                self._nodes.append({**node, "name": f"{node['name']}__onnxport_range__"})
                self.moved |= {(index, output): (len(self._nodes) - 1, output) for output in (1, 2)}
        else:
            parts, filters = [x, self._add("_minus_scalar", x, scalar=128)], [weight, weight]
        parts = [self._add("clip", part, a_min=0, a_max=128) for part in parts]
        x = self._add("Concat", *parts, num_args=len(parts), dim=-1 if is_dense else 1 + (groups > 1))
        if groups > 1:
            x = self._add("Reshape", x, shape=(0, -3, -2))
        inputs[:2] = self._add("Cast", x, dtype="uint8"), self._add("null")
        self.weights[self._nodes[-1]["name"]] = np.concatenate(filters, axis=1)
        node["inputs"] = inputs
        if "subgraphs" in node:
            node["subgraphs"] = [{**node["subgraphs"][0], "nodes": list(map(_without_shape, body))}]

    def _weight(self, entry: list[int]) -> Array | None:
        node = self._nodes[entry[0]]
        stored = self._stored.get(node["name"]) if node["op"] == "null" else None
        return None if stored is None else np.asarray(stored)

    def _gain(self, norm: Node, inputs: list[list[int]]) -> Array:
        """What a fused BatchNorm multiplies each filter by."""
        gamma, variance = (np.asarray(self._weight(inputs[at]), np.float64) for at in (0, 3))
        deviation = np.sqrt(variance + float(norm.get("attrs", {}).get("eps", np.float32(1e-3))))
        return np.asarray((1 if is_set(norm, "fix_gamma", True) else gamma) / deviation, np.float32)


def _spaced_places(width: int, size: int, layers: int, directions: int) -> Array:
    """For each parameter of the LSTM with idle units, its place among the original's, counted from 1, or else 0."""
    widths = [width, *[size] * (layers - 1)]
    matrices = [(4 * size, columns) for each in widths for _ in range(directions) for columns in (each, size)]
    parts, start = [], 1
    for shape in [*matrices, (8 * size * layers * directions,)]:
        spaced, count = np.zeros([2 * each for each in shape], np.int32), math.prod(shape)
        spaced[(slice(None, None, 2),) * len(shape)] = np.arange(start, start + count).reshape(shape)
        parts.append(spaced.ravel())
        start += count
    return np.concatenate(parts)


def _without_shape(node: Node) -> Node:
    return {**node, "attrs": {name: value for name, value in node.get("attrs", {}).items() if name != "__shape__"}}


def _shortfall(weight: Array, gain: Array, by_row: bool) -> Array:
    """One level for each weight that rounds to 128 in size: int8 holds it as -128 or 127, which do not cancel."""
    if weight.dtype.kind != "f":
        return np.zeros_like(weight)
    gain = gain.reshape(-1, *[1] * (weight.ndim - 1))
    sizes = np.abs(weight * gain)
    with np.errstate(all="ignore"):
        scale = np.float32(_SIGNED_LEVELS) / sizes.max(tuple(range(by_row, weight.ndim)), keepdims=True)
        return np.where(sizes * scale >= _SIGNED_LEVELS, 1 / scale / gain, 0).astype(weight.dtype)
