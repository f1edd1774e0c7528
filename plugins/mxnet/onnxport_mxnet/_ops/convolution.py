"""Convolutions, and the unfolding of images into patches."""

from __future__ import annotations

from onnxport import Builder, Value, translates
from onnxport.plugin import Dim, product
from onnxport_mxnet._ops._checks import require_rank
from onnxport_mxnet._ops._windows import TUNING, Layout, channels_first, in_layout, per_axis, spatial_axes
from onnxport_mxnet._symbols.attributes import Shape


def _check_filters(op: Builder, weight: Value, kernel: tuple[int, ...], filters: Dim, num_filter: int) -> None:
    op.require_equal(weight.rank - 2, len(kernel), "the spatial axes of the weight and the kernel")
    for side, expected in zip(weight.dims[2:], kernel, strict=True):
        op.require_equal(side, expected, "the sides of the weight and the kernel")
    op.require_equal(filters, num_filter, "the filters of the weight and num_filter")


@translates("Convolution", "Convolution_v1", "_npx_convolution", ignores=TUNING)
def convolution(
    op: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    kernel: tuple[int, ...],
    num_filter: int,
    stride: tuple[int, ...] = (),
    dilate: tuple[int, ...] = (),
    pad: tuple[int, ...] = (),
    num_group: int = 1,
    no_bias: bool = False,
    layout: Layout = None,
) -> Value:
    spatial_axes(x, kernel)
    x, weight = channels_first(op, x, layout), channels_first(op, weight, layout)
    _check_filters(op, weight, kernel, weight.dims[0], num_filter)
    result = op.Conv(
        x,
        weight,
        None if no_bias else bias,
        kernel_shape=kernel,
        strides=per_axis("stride", stride, kernel, 1),
        dilations=per_axis("dilate", dilate, kernel, 1),
        pads=per_axis("pad", pad, kernel, 0) * 2,
        group=num_group,
    )
    return in_layout(op, result, layout)


@translates("Deconvolution", "_npx_deconvolution", ignores=TUNING)
def deconvolution(
    op: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    kernel: tuple[int, ...],
    num_filter: int,
    stride: tuple[int, ...] = (),
    dilate: tuple[int, ...] = (),
    pad: tuple[int, ...] = (),
    adj: tuple[int, ...] = (),
    target_shape: tuple[int, ...] = (),
    num_group: int = 1,
    no_bias: bool = True,
    layout: Layout = None,
) -> Value:
    axes = spatial_axes(x, kernel)
    x, weight = channels_first(op, x, layout), channels_first(op, weight, layout)
    _check_filters(op, weight, kernel, weight.dims[1] * num_group, num_filter)
    strides, dilations = per_axis("stride", stride, kernel, 1), per_axis("dilate", dilate, kernel, 1)

    def transposed(pads: list[Dim] | list[int] | None, output_padding: list[int] | None = None) -> Value:
        return op.ConvTranspose(
            x,
            weight,
            None if no_bias else bias,
            kernel_shape=kernel,
            strides=strides,
            dilations=dilations,
            pads=pads,
            output_padding=output_padding,
            group=num_group,
        )

    if not any(target_shape):
        extra = per_axis("adj", adj, kernel, 0) if any(adj) else None
        return in_layout(op, transposed(per_axis("pad", pad, kernel, 0) * 2, extra), layout)

    # A target replaces pad and adj: it is cut from the middle of the whole result.
    targets = per_axis("target_shape", target_shape, kernel, 1)
    surplus = []
    for size, side, step, gap, target in zip(x.dims[2:], kernel, strides, dilations, targets, strict=True):
        whole = step * (size - 1) + gap * (side - 1) + 1
        op.require_at_least(whole, target, "the size of the result that target_shape is cut from")
        if step == 1:
            op.require_equal((whole - target) % 2, 0, "at stride 1, the parity of what target_shape cuts off and 0")
        surplus.append(whole - target)
    before = [(size + 1) // 2 for size in surplus]
    if all(isinstance(size, int) for size in surplus):
        return in_layout(op, transposed(before + [size // 2 for size in surplus]), layout)
    ends = [start + target for start, target in zip(before, targets, strict=True)]
    result = op.Slice(transposed(None), before, ends, axes)
    return in_layout(op, op.declare(result, [x.dims[0], num_filter, *targets]), layout)


@translates("im2col")
def image_to_columns(
    op: Builder,
    x: Value,
    *,
    kernel: tuple[int, ...],
    stride: tuple[int, ...] = (),
    dilate: tuple[int, ...] = (),
    pad: tuple[int, ...] = (),
) -> Value:
    axes = spatial_axes(x, kernel)
    strides, dilations = per_axis("stride", stride, kernel, 1), per_axis("dilate", dilate, kernel, 1)
    patches = op.Pad(x, [0, 0, *per_axis("pad", pad, kernel, 0)] * 2) if any(pad) else x
    # Each spatial axis becomes two: the place in the window, and the window.
    for axis, side, step, gap in reversed(list(zip(axes, kernel, strides, dilations, strict=True))):
        extent = gap * (side - 1) + 1
        op.require_at_least(patches.dims[axis], extent, f"the padded size of axis {axis} under the window")
        starts = op.arange((patches.dims[axis] - extent) // step + 1) * step
        patches = op.Gather(patches, op.Unsqueeze(op.arange(side) * gap, [1]) + starts, axis=axis)
    patches = op.transpose(patches, [0, 1, *range(2, patches.rank, 2), *range(3, patches.rank, 2)])
    return op.reshape(patches, [x.dims[0], x.dims[1] * product(kernel), product(patches.dims[x.rank :])])


@translates("col2im")
def columns_to_image(
    op: Builder,
    x: Value,
    *,
    output_size: Shape,
    kernel: tuple[int, ...],
    stride: tuple[int, ...] = (),
    dilate: tuple[int, ...] = (),
    pad: tuple[int, ...] = (),
) -> Value:
    sizes, pads = per_axis("output_size", output_size, kernel, 1), per_axis("pad", pad, kernel, 0)
    strides, dilations = per_axis("stride", stride, kernel, 1), per_axis("dilate", dilate, kernel, 1)
    windows = [
        (size + 2 * border - gap * (side - 1) - 1) // step + 1
        for size, border, gap, side, step in zip(sizes, pads, dilations, kernel, strides, strict=True)
    ]
    require_rank(x, 3)
    op.require_equal(x.dims[2], product(windows), "the number of columns and of windows in output_size")
    op.require_equal(x.dims[1] % product(kernel), 0, "the remainder of the rows divided by the kernel's size and 0")
    one = [1] * (len(kernel) == 1)  # Col2Im takes no fewer than two spatial axes.
    pads = [0] * len(one) + pads
    image = op.Col2Im(x, one + sizes, [*one, *kernel], strides=one + strides, dilations=one + dilations, pads=pads * 2)
    dims = [x.dims[0], x.dims[1] // product(kernel)]
    return op.reshape(op.declare(image, [*dims, *one, *sizes]), [*dims, *sizes])
