"""What the model expects of the outputs of the node being translated."""

from __future__ import annotations

from onnxport import Builder, Value
from onnxport_torch._ops.promotion import result_dtype


def is_used(op: Builder, index: int) -> bool:
    """Whether anything reads this output. A translator may return None for one that nothing reads."""
    outputs = op.source.outputs
    return index < len(outputs) and (bool(outputs[index].uses()) or outputs[index].is_graph_output())


def nothing(op: Builder, index: int) -> Value:
    """The empty tensor that torch returns in place of an output that it did not compute."""
    return op.full([0], 0, result_dtype(op, index))
