"""Runs an op in torch, once, if all that it takes follows from the weights. A parametrisation is such a case."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import fx

from onnxport import UnsupportedError
from onnxport.plugin import Array
from onnxport_torch._base import private
from onnxport_torch._base.constants import constant_value
from onnxport_torch._base.tensors import to_array


def fold(node: fx.Node, weights: Mapping[fx.Node, torch.Tensor]) -> list[Array]:
    """The results of `node`. A custom op may count its calls or draw numbers, so it is run twice."""
    first, second = (private.tree_leaves(constant_value(node, weights.get)) for _ in range(2))
    if not all(map(torch.is_tensor, first)):
        raise UnsupportedError("it depends on an input")
    results = list(map(to_array, first))
    if [each.tobytes() for each in results] != [to_array(each).tobytes() for each in second]:
        raise UnsupportedError("its result differs from call to call")
    return results
