"""The one vector in which MXNet keeps all parameters of a recurrent layer."""

from __future__ import annotations

from dataclasses import dataclass

from onnxport import Builder, Value
from onnxport.plugin import Dim
from onnxport_mxnet._ops._checks import require_rank


@dataclass(frozen=True)
class Layer:
    """A layer's parameters in ONNX's layout: the first axis of each is the direction."""

    input_weight: Value
    state_weight: Value
    bias: Value
    projection: Value | None

    def summed_bias(self, op: Builder, direction: int) -> Value:
        """The biases of the input and of the state, added up."""
        return op.ReduceSum(op.reshape(op.Gather(self.bias, direction), [2, -1]), [0], keepdims=0)


def unpack_layers(
    op: Builder, flat: Value, order: list[int], inputs: list[Dim], directions: int, hidden: int, projected: int | None
) -> list[Layer]:
    """`flat` holds the weights by layer and direction, then the biases likewise. `inputs` are the layers' widths."""
    rows = len(order) * hidden
    matrices = [[(rows, width), (rows, projected or hidden), (projected or 0, hidden)] for width in inputs]
    sizes = [directions * sum(height * width for height, width in layer) for layer in matrices]
    sizes += [directions * 2 * rows] * len(inputs)
    require_rank(flat, 1, "the parameters")
    op.require_equal(flat.dims[0], sum(sizes), "the number of parameters and what these sizes need")
    blocks = [op.reshape(block, [directions, -1]) for block in op.emit("Split", flat, sizes, outputs=len(sizes))]

    def reordered(gates: Value, copies: int, dims: list[Dim]) -> Value:
        if len(order) > 1:
            gates = op.Gather(op.reshape(gates, [copies, len(order), -1]), order, axis=1)
        return op.reshape(gates, [directions, *dims])

    layers = []
    for shapes, weights, bias in zip(matrices, blocks, blocks[len(inputs) :], strict=False):
        counts = [height * width for height, width in shapes if height]
        parts = op.emit("Split", weights, counts, axis=1, outputs=len(counts))
        input_weight, state_weight = (reordered(parts[index], directions, list(shapes[index])) for index in (0, 1))
        projection = op.reshape(parts[2], [directions, *shapes[2]]) if projected else None
        layers.append(Layer(input_weight, state_weight, reordered(bias, 2 * directions, [2 * rows]), projection))
    return layers
