"""Non-maximum suppression with fixed sizes, for boxes that come best first and whose survivors are only marked.

The op itself lists the survivors, and OpenCV 4 has no tensor whose size depends on the data.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from onnxport import Builder, Value, passes
from onnxport_opencv._flow import only_feeds

_MOST_BOXES = 1000
_CLASS_BY_CLASS = frozenset({"And", "Cast", "Equal", "Reshape", "Unsqueeze", "Where"})


def mark_survivors(model: ir.Model) -> bool:
    """Returns whether anything changed."""
    for marking in [node for node in model.graph if node.op_type == "ScatterND"]:
        if (suppression := _marked_by(marking)) is None or not _is_best_first(suppression):
            continue
        if classes := _classes_of(suppression):
            # A class that comes twice marks the same boxes twice. The sizes follow in the next round.
            passes.forward(classes.outputs[0], passes.operand(classes))
            return True
        sizes = passes.known_dims(passes.operand(suppression, 1)) or [""]
        if all(isinstance(size, int) and size <= _MOST_BOXES for size in sizes):
            settings = list(suppression.inputs)
            marking.resize_inputs(len(settings))
            for index, value in enumerate(settings):
                marking.replace_input_with(index, value)
            passes.replace_node(model, marking, _marks)
            return True
    return False


def _marked_by(marking: ir.Node) -> ir.Node | None:
    """The suppression for whose (image, box) pairs this scatter writes 1 among zeros."""
    blank, columns = passes.operand(marking).const_value, passes.source_of(marking.inputs[1], "Gather")
    ones = passes.source_of(marking.inputs[2], "Expand")
    if blank is None or blank.dtype != DataType.FLOAT or blank.numpy().any() or columns is None or ones is None:
        return None
    suppression = passes.source_of(columns.inputs[0], "NonMaxSuppression")
    if suppression is None or suppression.attributes.get_int("center_point_box") or len(suppression.inputs) != 5:
        return None
    picks_boxes = columns.attributes.get_int("axis") == 1 and _listed(columns.inputs[1]) == [0, 2]
    is_plain = all(len(_listed(each)) == 1 for each in suppression.inputs[2:]) and _listed(ones.inputs[0]) == [1]
    fits = (passes.known_dims(passes.operand(suppression)) or [])[:2] == list(blank.shape)
    return suppression if picks_boxes and is_plain and fits and only_feeds(suppression, marking) else None


def _listed(value: ir.Value | None) -> list[float]:
    array = passes.small_array(value)
    return [] if array is None else array.ravel().tolist()


def _is_best_first(suppression: ir.Node) -> bool:
    """Whether the scores fall from box to box, but for those that are masked out."""
    scores = passes.operand(suppression, 1)
    if masking := passes.source_of(scores, "Where"):
        fill = _listed(masking.inputs[2])
        if len(fill) != 1 or fill[0] > _listed(suppression.inputs[4])[0]:
            return False
        scores = passes.operand(masking, 1)
    return scores.const_value is not None and bool((np.diff(np.atleast_1d(scores.const_value.numpy())) < 0).all())


def _classes_of(suppression: ir.Node) -> ir.Node | None:
    """The Unique that lists the classes, if nothing but the scores depends on it."""
    pending = [passes.operand(suppression, 1)]
    while pending:
        value = pending.pop()
        if (node := value.producer()) is None or passes.only_user(value) is None:
            continue
        if node.op_type == "Unique" and len(node.outputs) == 1 and len(passes.operand(node).shape or ()) == 1:
            return node
        pending += filter(None, node.inputs) if node.op_type in _CLASS_BY_CLASS else []
    return None


def _marks(op: Builder, boxes: Value, scores: Value, most: Value, overlap: Value, least: Value) -> Value:
    count = boxes.dims[1]
    assert isinstance(count, int) and most.array is not None
    later = np.triu(np.ones((count, count), np.float32), 1)
    covers = op.cast(_overlaps(op, boxes) > overlap, DataType.FLOAT) * later
    alive = op.cast(scores > least, DataType.FLOAT)
    for index in range(count - 1):
        suppressed = op.slice(alive, 2, index, index + 1) * op.slice(covers, 1, index, index + 1)
        alive = op.Relu(alive - suppressed)
    if most.array.item() < count:
        alive *= op.cast(op.CumSum(alive, 2) < most.array.item() + 0.5, DataType.FLOAT)
    return op.ReduceMax(alive, [1], keepdims=0)


def _overlaps(op: Builder, boxes: Value) -> Value:
    """[image, box, box]: the intersection over the union, or NaN for two empty boxes."""
    shared, areas = [], []
    for axis in (0, 1):
        ends = [op.slice(boxes, 2, index, index + 1) for index in (axis, axis + 2)]
        low, high = op.Min(*ends), op.Max(*ends)
        areas.append(high - low)
        shared.append(op.Relu(op.Min(high, op.move_axis(high, 1, 2)) - op.Max(low, op.move_axis(low, 1, 2))))
    area, intersection = areas[0] * areas[1], shared[0] * shared[1]
    return intersection / (area + op.move_axis(area, 1, 2) - intersection)
