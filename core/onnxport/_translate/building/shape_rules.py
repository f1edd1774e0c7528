"""Symbolic output shapes and size requirements, for the ops where ONNX's inference gives up on a dynamic size."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from onnxport._model.sizes import (
    Dim,
    Size,
    atom_of,
    ceil_divide,
    maximum,
    may_be_zero,
    minimum,
    never_negative,
    product,
)
from onnxport._translate.building.inference import small_constant
from onnxport._translate.building.value import Value

if TYPE_CHECKING:
    from onnxport._translate.building.emitter import Emitter

Shapes = Sequence[Sequence[Dim | None]]
Rule = Callable[..., Shapes]
RULES: dict[str, Rule] = {}
"""Each takes the node's inputs and attributes, and returns what it knows of the first outputs' shapes."""

# Slice bounds beyond this mean "to the end".
_FAR = 2**31 - 1


def _rule(*op_types: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(op_types, rule))
        return rule

    return register


def _elements(value: Value) -> Sequence[Dim | None] | None:
    """What a 1-D tensor of sizes holds, with None for each element that only the run knows."""
    if value.contents is not None:
        return value.contents
    return [None] * value.dims[0] if value.rank == 1 and isinstance(value.dims[0], int) else None


def _axes(x: Value, axes: Value | None, count: int) -> list[int] | None:
    if axes is None:
        return list(range(count))
    return None if axes.array is None else [x.axis(axis) for axis in axes.array.tolist()]


def complete_shape(op: Emitter, dims: Sequence[Dim], target: Sequence[Dim]) -> list[Dim]:
    """`target` with its -1 worked out, and the requirement that it has as many elements as `dims`."""
    have, wanted = list(dims), []
    for dim in target:
        if isinstance(dim, Size) and dim in have:
            have.remove(dim)
        elif dim != -1:
            wanted.append(dim)
    total, known = product(have), product(wanted)
    rest = total // known if -1 in target and known != 0 else 1
    what = f"a reshape of [{', '.join(map(str, dims))}] to [{', '.join(map(str, target))}]: the element counts"
    op.require_equal(total, known * rest, what)
    return [rest if dim == -1 else dim for dim in target]


@_rule("Reshape")
def _reshape(op: Emitter, x: Value, shape: Value, *, allowzero: int = 0) -> Shapes:
    if shape.contents is None:
        elements = _elements(shape)
        return [] if elements is None else [elements]
    target = [x.dims[axis] if dim == 0 and not allowzero else dim for axis, dim in enumerate(shape.contents)]
    return [complete_shape(op, x.dims, target)]


@_rule("Flatten")
def _flatten(op: Emitter, x: Value, *, axis: int = 1) -> Shapes:
    return [[product(x.dims[:axis]), product(x.dims[axis:])]]


@_rule("ConstantOfShape")
def _constant_of_shape(op: Emitter, shape: Value, **_: Any) -> Shapes:
    elements = _elements(shape)
    return [] if elements is None else [elements]


@_rule("Expand")
def _expand(op: Emitter, x: Value, shape: Value) -> Shapes:
    target = _elements(shape)
    if target is None:
        return []
    rank = max(x.rank, len(target))
    pairs = zip([*[1] * (rank - x.rank), *x.dims], [*[1] * (rank - len(target)), *target], strict=True)
    return [[new if old == 1 else old if new in (1, old) else None for old, new in pairs]]


@_rule("Tile")
def _tile(op: Emitter, x: Value, repeats: Value) -> Shapes:
    counts = repeats.contents or [None] * x.rank
    return [[None if count is None else dim * count for dim, count in zip(x.dims, counts, strict=True)]]


@_rule("Range")
def _range(op: Emitter, start: Value, limit: Value, step: Value) -> Shapes:
    match start.contents, limit.contents, step.contents:
        case [first], [last], [int(stride)] if stride:
            return [[maximum(ceil_divide(last - first if stride > 0 else first - last, abs(stride)), 0)]]
    return [[None]]


@_rule("Concat")
def _concat(op: Emitter, *parts: Value, axis: int) -> Shapes:
    axis = parts[0].axis(axis)
    dims = list(parts[0].dims)
    for part in parts[1:]:
        for index, dim in enumerate(part.dims):
            if index == axis:
                dims[index] += dim
            else:
                op.require_equal(dims[index], dim, f"the sizes along axis {index} of the joined tensors")
    return [dims]


@_rule("Split")
def _split(op: Emitter, x: Value, sizes: Value | None = None, *, axis: int = 0, **_: Any) -> Shapes:
    if sizes is None or sizes.contents is None:
        return []
    axis = x.axis(axis)
    op.require_equal(x.dims[axis], sum(sizes.contents), "the size of the split axis and the sum of its parts")
    return [[*x.dims[:axis], size, *x.dims[axis + 1 :]] for size in sizes.contents]


@_rule("TopK")
def _top_k(op: Emitter, x: Value, k: Value, *, axis: int = -1, **_: Any) -> Shapes:
    dims: list[Dim | None] = list(x.dims)
    dims[axis] = k.contents[0] if k.contents else None
    if k.contents:
        op.require_at_least(x.dims[axis], k.contents[0], "the size of the axis to select from")
    return [dims, dims]


def _slice_length(size: Dim, start: Dim, end: Dim, step: Dim) -> Dim | None:
    def clamp(index: Dim, low: Dim, high: Dim) -> Dim | None:
        if isinstance(index, int) and abs(index) >= _FAR:
            return high if index > 0 else low
        if never_negative(index):
            return minimum(index, high)
        return maximum(index + size, low) if isinstance(index, int) else None

    if isinstance(step, Size):
        return None
    is_an_inputs = (atom := atom_of(size)) is not None and not atom.operands and not may_be_zero(size)
    if is_an_inputs and step > 0 and (start, end) == (0, 1):
        return 1
    if step > 0:
        first, last = clamp(start, 0, size), clamp(end, 0, size)
    else:
        last, first = size - 1 if start == -1 else clamp(start, 0, size - 1), clamp(end, -1, size - 1)
    return None if first is None or last is None else maximum(ceil_divide(last - first, abs(step)), 0)


@_rule("Slice")
def _slice(
    op: Emitter, x: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None
) -> Shapes:
    dims: list[Dim | None] = list(x.dims)
    elements = _elements(starts)
    chosen = None if elements is None else _axes(x, axes, len(elements))
    if chosen is None:
        return [[None] * x.rank]
    strides = [1] * len(chosen) if steps is None else steps.contents
    for index, axis in enumerate(chosen):
        if starts.contents and ends.contents and strides:
            dims[axis] = _slice_length(x.dims[axis], starts.contents[index], ends.contents[index], strides[index])
        else:
            dims[axis] = None
    return [dims]


@_rule("Pad")
def _pad(op: Emitter, x: Value, pads: Value, fill: Value | None = None, axes: Value | None = None, **_: Any) -> Shapes:
    chosen = _axes(x, axes, x.rank)
    if chosen is None or pads.contents is None:
        return [[None] * x.rank]
    dims = list(x.dims)
    for index, axis in enumerate(chosen):
        dims[axis] += pads.contents[index] + pads.contents[index + len(chosen)]
    return [dims]


@_rule("Resize")
def _resize(
    op: Emitter,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    axes: Sequence[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
    **_: Any,
) -> Shapes:
    dims: list[Dim | None] = list(x.dims)
    factors = None if scales is None else small_constant(scales)
    for index, axis in enumerate(axes or range(x.rank)):
        dims[axis] = None
        if sizes is not None and sizes.contents and keep_aspect_ratio_policy == "stretch":
            dims[axis] = sizes.contents[index]
        elif sizes is None and factors is not None and float(factor := factors.numpy()[index]).is_integer():
            dims[axis] = x.dims[axis] * int(factor)
    return [dims]


@_rule("MaxPool", "AveragePool", "LpPool")
def _windows(
    op: Emitter,
    x: Value,
    *,
    kernel_shape: Sequence[Dim],
    strides: Sequence[int] = (),
    pads: Sequence[int] = (),
    dilations: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    **_: Any,
) -> Shapes:
    dims: list[Dim | None] = list(x.dims[:2])
    for axis, (size, kernel) in enumerate(zip(x.dims[2:], kernel_shape, strict=True)):
        stride = strides[axis] if strides else 1
        extent = (kernel - 1) * (dilations[axis] if dilations else 1) + 1
        padded = size + sum(pads[axis :: len(kernel_shape)])
        if auto_pad.startswith("SAME"):
            dims.append(ceil_divide(size, stride))
        elif ceil_mode:
            dims.append(None)  # Opsets disagree on a last window that starts in the padding.
        else:
            op.require_at_least(padded, extent, f"the padded size of axis {axis + 2} under the window")
            dims.append((padded - extent) // stride + 1)
    return [dims]


@_rule("Conv")
def _conv(op: Emitter, x: Value, weight: Value, bias: Value | None = None, *, group: int = 1, **window: Any) -> Shapes:
    op.require_equal(x.rank, weight.rank, "the ranks of the input and the weight")
    op.require_equal(x.dims[1], weight.dims[1] * group, "the channels of the input and the weight")
    if bias is not None:
        op.require_equal(bias.dims[0], weight.dims[0], "the length of the bias and the number of filters")
    (dims,) = _windows(op, x, **{**window, "kernel_shape": weight.dims[2:]})
    return [[dims[0], weight.dims[0], *dims[2:]]]


@_rule("ConvTranspose")
def _conv_transpose(op: Emitter, x: Value, weight: Value, bias: Value | None = None, **window: Any) -> Shapes:
    op.require_equal(x.dims[1], weight.dims[0], "the channels of the input and the weight")
    if "output_shape" in window or window.get("auto_pad", "NOTSET") != "NOTSET":
        return []
    count = x.rank - 2
    strides, dilations = window.get("strides", [1] * count), window.get("dilations", [1] * count)
    pads, extra = window.get("pads", [0] * 2 * count), window.get("output_padding", [0] * count)
    dims = [x.dims[0], weight.dims[1] * window.get("group", 1)]
    for axis, (size, kernel) in enumerate(zip(x.dims[2:], weight.dims[2:], strict=True)):
        full = (size - 1) * strides[axis] + (kernel - 1) * dilations[axis] + 1 + extra[axis]
        dims.append(full - sum(pads[axis::count]))
    return [dims]


@_rule("Gemm")
def _gemm(op: Emitter, a: Value, b: Value, bias: Value | None = None, **attributes: Any) -> Shapes:
    columns = b.dims[0 if attributes.get("transB") else 1]
    inner = a.dims[0 if attributes.get("transA") else 1], b.dims[1 if attributes.get("transB") else 0]
    op.require_equal(*inner, "the inner sizes of the matrix product")
    if bias is not None and bias.rank and bias.dims[-1] != 1:
        op.require_equal(bias.dims[-1], columns, "the length of the bias and the number of outputs")
    return []


@_rule("MatMul")
def _mat_mul(op: Emitter, a: Value, b: Value) -> Shapes:
    op.require_equal(a.dims[-1], b.dims[-min(b.rank, 2)], "the inner sizes of the matrix product")
    return []


@_rule("BatchNormalization", "InstanceNormalization")
def _channel_normalization(op: Emitter, x: Value, *parameters: Value, **_: Any) -> Shapes:
    for parameter in parameters if x.rank > 1 else ():
        op.require_equal(x.dims[1], parameter.dims[0], "the channels of the input and the parameters")
    return [x.dims]


@_rule("DepthToSpace")
def _depth_to_space(op: Emitter, x: Value, *, blocksize: int, **_: Any) -> Shapes:
    batch, channels, height, width = x.dims
    return [[batch, channels // blocksize**2, height * blocksize, width * blocksize]]


@_rule("SpaceToDepth")
def _space_to_depth(op: Emitter, x: Value, *, blocksize: int, **_: Any) -> Shapes:
    batch, channels, height, width = x.dims
    for size in (height, width):
        op.require_equal(size % blocksize, 0, "the remainder of a side divided by the block size, and zero,")
    return [[batch, channels * blocksize**2, height // blocksize, width // blocksize]]


@_rule("Gather", "GatherElements")
def _gather(op: Emitter, x: Value, indices: Value, *, axis: int = 0) -> Shapes:
    op.expect_range(indices, 0, x.dims[axis] - 1)
    return []
