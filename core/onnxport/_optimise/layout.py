"""Merges or removes runs of transposes, reshapes, slices, joins and expansions."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from onnxport._model.sizes import may_be_zero
from onnxport._optimise.editing import (
    Rule,
    apply_rules,
    forward,
    known_dims,
    new_constant,
    only_user,
    op_set,
    operand,
    optional,
    record_merge,
    same_shape,
    set_input,
    small_array,
    source_of,
    substitute,
)

_RESHAPES = op_set("Flatten Reshape Squeeze Unsqueeze")
_BROADCASTING = op_set("Add And Div Equal Greater GreaterOrEqual Less LessOrEqual Max Min Mul Or Pow Sub Where Xor")
# Slice bounds from here on mean "to the end".
_FAR = 2**31 - 1
# Merging a longer run of joins would copy its inputs over and over.
_MOST_PARTS = 64


def simplify_layout(model: ir.Model) -> None:
    apply_rules(model, _RULES)


def _permutation(node: ir.Node) -> Sequence[int] | None:
    shape = operand(node).shape
    return node.attributes.get_ints("perm", None if shape is None else range(len(shape))[::-1])


def _transposes(model: ir.Model, node: ir.Node) -> None:
    order = _permutation(node)
    if order is None:
        return
    if (first := source_of(node.inputs[0], "Transpose")) and (first_order := _permutation(first)) is not None:
        order = [first_order[axis] for axis in order]
        node.attributes["perm"] = ir.AttrInt64s("perm", order)
        record_merge(node, first)
        set_input(node, 0, operand(first))
    if list(order) == sorted(order):
        forward(node.outputs[0], operand(node))


def _keeps_order(node: ir.Node) -> bool:
    """Whether the node only gives the same elements, in the same order, another shape."""
    if node.op_type != "Transpose":
        return node.op_type in _RESHAPES
    shape, order = operand(node).shape, _permutation(node)
    if shape is None or order is None:
        return False
    moved = [axis for axis in order if shape[axis] != 1]
    return moved == sorted(moved)


def _shape_codes(source: ir.Value, result: ir.Value) -> list[int] | None:
    """A constant shape input that takes `source` to the shape of `result`: 0 copies a size, and -1 is the rest."""
    old, new = known_dims(source) or [], known_dims(result)
    if new is None or 0 in new:
        return None
    codes = [
        dim if isinstance(dim, int) else 0 if old[axis : axis + 1] == [dim] else -1 for axis, dim in enumerate(new)
    ]
    ambiguous = -1 in codes and any(may_be_zero(dim) for dim, code in zip(new, codes, strict=True) if code == 0)
    return None if ambiguous or codes.count(-1) > 1 else codes


def _reshapes(model: ir.Model, node: ir.Node) -> None:
    if not _keeps_order(node):
        return
    source, result = operand(node), node.outputs[0]
    first = source_of(source, "Transpose", *_RESHAPES)
    if first is not None and not _keeps_order(first):
        first = None
    for earlier in (source,) if first is None else (operand(first), source):
        if same_shape(earlier, result):
            forward(result, earlier)
            return
    # ONNX Runtime's transformer optimiser knows a padding mask by its two Unsqueezes.
    if first and first.op_type == node.op_type == "Unsqueeze" and source.dtype == ir.DataType.BOOL:
        return
    if first is not None and only_user(source) is node:
        if (codes := _shape_codes(operand(first), result)) is not None:
            record_merge(node, first)
            substitute(node, "Reshape", [operand(first), _integers(model, node, "shape", codes)])
            return
        if node.op_type == "Reshape" and _copies_no_size(node):
            record_merge(node, first)
            set_input(node, 0, operand(first))
    computed = node.op_type == "Reshape" and operand(node, 1).const_value is None
    if computed and (codes := _shape_codes(operand(node), result)) is not None:
        node.attributes.pop("allowzero", None)
        set_input(node, 1, _integers(model, node, "shape", codes))


def _copies_no_size(reshape: ir.Node) -> bool:
    target = small_array(reshape.inputs[1])
    return bool(reshape.attributes.get_int("allowzero", 0) or (target is not None and target.all()))


def _integers(model: ir.Model, node: ir.Node, role: str, items: Sequence[int]) -> ir.Value:
    return new_constant(model, f"{node.name}/{role}", np.array(items, np.int64))


def _ranges(node: ir.Node) -> dict[int, tuple[int, int, int]] | None:
    """A constant Slice's start, end and step for each axis that it does not take whole."""
    shape, given = operand(node).shape, [optional(node, index) for index in range(1, 5)]
    starts, ends, axes, steps = arrays = [small_array(value) for value in given]
    if shape is None or starts is None or ends is None:
        return None
    if any(value is not None and array is None for value, array in zip(given, arrays, strict=True)):
        return None
    ranges = {}
    for index, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        axis, step = index if axes is None else int(axes[index]) % len(shape), 1 if steps is None else int(steps[index])
        if (start, step) != (0, 1) or end < (size if isinstance(size := shape[axis], int) else _FAR):
            ranges[axis] = (start, end, step)
    return ranges


def _slices(model: ir.Model, node: ir.Node) -> None:
    ranges, first = _ranges(node), source_of(node.inputs[0], "Slice")
    if ranges == {}:
        forward(node.outputs[0], operand(node))
    elif ranges and first and only_user(first.outputs[0]) is node:
        earlier = _ranges(first)
        if earlier is not None and not earlier.keys() & ranges.keys():
            ranges = dict(sorted((earlier | ranges).items()))
            starts, ends, steps = zip(*ranges.values(), strict=True)
            record_merge(node, first)
            set_input(node, 0, operand(first))
            roles = {"starts": starts, "ends": ends, "axes": list(ranges), "steps": steps}
            for index, (role, items) in enumerate(roles.items(), start=1):
                set_input(node, index, _integers(model, node, role, items))


def _joins(model: ir.Model, node: ir.Node) -> None:
    shape = node.outputs[0].shape
    if shape is None:
        return
    axis = node.attributes["axis"].as_int() % len(shape)
    parts: list[ir.Value | None] = []
    for part in filter(None, node.inputs):
        inner = source_of(part, "Concat")
        same_axis = inner is not None and inner.attributes["axis"].as_int() % len(shape) == axis
        if inner and same_axis and len(inner.inputs) < _MOST_PARTS and only_user(part) is node:
            record_merge(node, inner)
            parts += inner.inputs
        elif part.shape is None or part.shape[axis] != 0:
            parts.append(part)
    if len(parts) == 1 and parts[0] is not None:
        forward(node.outputs[0], parts[0])
    elif parts and tuple(parts) != tuple(node.inputs):
        substitute(node, "Concat", parts, {"axis": axis})


def _implicit_expansion(model: ir.Model, node: ir.Node) -> None:
    """Leaves it to the op to broadcast, where the other operands alone give the result its shape."""
    for index, value in enumerate(node.inputs):
        if (expand := source_of(value, "Expand")) and (wanted := known_dims(node.outputs[0])) is not None:
            shapes = [
                known_dims(operand(expand) if at == index else operand(node, at)) for at in range(len(node.inputs))
            ]
            present = {pair for shape in shapes for pair in enumerate(reversed(shape or ()))}
            if present.issuperset(enumerate(reversed(wanted))):
                set_input(node, index, operand(expand))


def _expansions(model: ir.Model, node: ir.Node) -> None:
    """A second expansion covers the first, if its own shape input is the whole result's."""
    first, target = source_of(node.inputs[0], "Expand"), operand(node, 1)
    array = small_array(target)
    wanted = getattr(target, "contents", None) if array is None else array.tolist()
    if first and wanted is not None and node.outputs[0].shape == list(wanted):
        set_input(node, 0, operand(first))


def _transposed_factors(model: ir.Model, node: ir.Node) -> None:
    for index, flag in enumerate(("transA", "transB")):
        if (first := source_of(node.inputs[index], "Transpose")) and list(_permutation(first) or ()) == [1, 0]:
            node.attributes[flag] = ir.AttrInt64(flag, int(not node.attributes.get_int(flag, 0)))
            record_merge(node, first)
            set_input(node, index, operand(first))


_RULES: dict[str, list[Rule]] = {
    **{op_type: [_reshapes] for op_type in _RESHAPES},
    **{op_type: [_implicit_expansion] for op_type in _BROADCASTING},
    "Concat": [_joins],
    "Expand": [_expansions],
    "Gemm": [_transposed_factors],
    "Slice": [_slices],
    "Transpose": [_transposes, _reshapes],
}
