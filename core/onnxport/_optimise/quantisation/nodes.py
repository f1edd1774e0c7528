"""Adds nodes in front of one, as parts of the same layer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from onnxport._optimise.editing import new_constant, node_like


class Inserter:
    def __init__(self, model: ir.Model, node: ir.Node) -> None:
        self.model, self.node = model, node

    def __call__(self, op_type: str, *inputs: ir.Value | None, **attributes: Any) -> ir.Value:
        node = node_like(self.node, op_type, inputs, attributes, dtype=None, shape=None)
        self.node.prepend(node)
        return node.outputs[0]

    def constant(self, name: str, data: Any, dtype: Any = None) -> ir.Value:
        tensor = data if isinstance(data, ir.TensorProtocol) else np.asarray(data, dtype)
        return new_constant(self.model, f"{self.node.name}/{name}", tensor)

    def cast(self, value: ir.Value, source: DataType | None, dtype: DataType | None) -> ir.Value:
        return value if dtype is None or source == dtype else self("Cast", value, to=int(dtype))

    def reshape(self, value: ir.Value, dims: Sequence[int]) -> ir.Value:
        return self("Reshape", value, self.constant("shape", dims, np.int64))
