import math

import pytest
from hypothesis import strategies as st

from onnxport import InputError
from tests.mxnet_plugin.harness import Case, assert_refused, check, check_draws, each, export, node, tensor, weight
from tests.mxnet_plugin.ops.layers import FLOATS, VERSIONS, WIDE_FLOATS, check_against, ints, tolerance_of_sums

IMAGE = (2, 4, 7, 9)
FILTERS = {"kernel": (3, 2), "num_filter": 6}

CASES = [
    Case("Convolution", [IMAGE, weight((6, 4, 3, 2)), weight((6,))], FILTERS),
    Case("Convolution", [IMAGE, (6, 2, 3, 2)], FILTERS | {"no_bias": True, "num_group": 2}, dynamic=[(0, 2, 3)]),
    Case("Convolution_v1", [IMAGE, weight((6, 4, 3, 2)), weight((6,))], FILTERS | {"pad": (1, 2), "stride": (2, 1)}),
    Case("Deconvolution", [IMAGE, weight((4, 6, 3, 2))], FILTERS | {"stride": (2, 3), "adj": (1, 2), "pad": (1, 0)}),
    Case("Deconvolution", [IMAGE, weight((4, 6, 3, 2))], FILTERS | {"stride": (2, 2), "target_shape": (12, 14)}),
    Case("Deconvolution", [IMAGE, weight((4, 6, 3, 2))], FILTERS | {"target_shape": (0, 0), "pad": (1, 1)}),
    Case("im2col", [IMAGE], {"kernel": (3, 2), "pad": (1, 0), "stride": (2, 1), "dilate": (1, 2)}),
    Case("col2im", [(2, 12, 15)], {"output_size": (5, 6), "kernel": (3, 2)}),
]


@each(CASES)
def test_case(case):
    check(case)


def window(draw, rank):
    limits = {"kernel": (1, 3), "stride": (1, 3), "dilate": (1, 2), "pad": (0, 2)}
    return {name: ints(draw, rank, *limit) for name, limit in limits.items()}


@pytest.mark.parametrize("op", ["Convolution", "Deconvolution"])
def test_drawn_convolutions(op):
    def cases(draw):
        rank, groups, dtype = draw(st.integers(1, 3)), draw(st.integers(1, 3)), draw(WIDE_FLOATS)
        channels, filters = (groups * size for size in ints(draw, 2, 1, 3))
        attributes = window(draw, rank) | {"num_filter": filters, "num_group": groups, "no_bias": draw(st.booleans())}
        sides, version, leading = ints(draw, rank, 5, 8), draw(VERSIONS), (filters, channels // groups)
        if op == "Deconvolution":
            leading = (channels, filters // groups)
            attributes["adj"] = tuple(draw(st.integers(0, step - 1)) for step in attributes["stride"])
            if version == "1.9" and draw(st.booleans()):  # MXNet 2 sizes its output by a target, but pads by pad.
                attributes["target_shape"] = ints(draw, rank, 3, 6)
            if version == "1.9":  # Its own kernel is wrong on an axis that is both strided and dilated.
                attributes["dilate"] = tuple(2 if step == 1 else 1 for step in attributes["stride"])
        inputs = [tensor((2, channels, *sides), dtype), weight((*leading, *attributes["kernel"]), dtype)]
        inputs += [] if attributes["no_bias"] else [weight((filters,), dtype)]
        native = "target_shape" in attributes  # oneDNN's kernel reads pad even where a target replaces it.
        return Case(op, inputs, attributes, version=version, native=native, tolerance=tolerance_of_sums(dtype))

    check_draws(cases, 12)


@pytest.mark.parametrize("op", ["im2col", "col2im"])
def test_drawn_patches(op):
    def cases(draw):
        attributes, sides, dtype = window(draw, 2), ints(draw, 2, 5, 7), draw(FLOATS)
        if op == "im2col":
            return Case(op, [tensor((2, 3, *sides), dtype)], attributes)
        windows = [
            (size + 2 * pad - gap * (side - 1) - 1) // step + 1
            for size, side, step, gap, pad in zip(sides, *attributes.values(), strict=True)
        ]
        columns = tensor((2, 3 * math.prod(attributes["kernel"]), math.prod(windows)), dtype)
        attributes["output_size"] = sides
        return Case(op, [columns], attributes, dynamic=(0,), tolerance=tolerance_of_sums(dtype))

    check_draws(cases, 8)


def test_patches_of_one_axis_equal_those_of_a_flat_image():
    """On a CPU, MXNet has these ops only for two axes."""

    def round_trip(x, flat):
        attributes = {"kernel": (*flat, 3), "stride": (*flat, 2), "pad": (*[0] * len(flat), 1)}
        columns = node("im2col", x, **attributes)
        return columns, node("col2im", columns, output_size=(*flat, 8), **attributes)

    columns, image = round_trip(node("expand_dims", "x", axis=2), flat=(1,))
    inputs = {"x": (2, 3, 8)}
    check_against(Case(round_trip("x", flat=()), inputs), Case([columns, node("squeeze", image, axis=2)], inputs))


@pytest.mark.parametrize(("op", "shape"), [("Convolution", (6, 3, 2, 4)), ("Deconvolution", (4, 3, 2, 6))])
def test_channels_last(op, shape):
    inputs = {"x": (2, 7, 9, 4), "w": weight(shape)}
    attributes = FILTERS | {"no_bias": True, "stride": (2, 1)}
    channels_first = node(op, *(node("transpose", name, axes=(0, 3, 1, 2)) for name in inputs), **attributes)
    check_against(
        Case(node(op, *inputs, layout="NHWC", **attributes), inputs),
        Case(node("transpose", channels_first, axes=(0, 2, 3, 1)), inputs),
    )


def test_a_convolution_is_one_node():
    assert [layer.op_type for layer in export(CASES[0], dynamic=True).model.graph] == ["Conv"]


def test_a_weight_from_another_model_is_named():
    case = Case("Convolution", [IMAGE, weight((6, 4, 3, 3)), weight((6,))], FILTERS)
    assert_refused(case, "sides of the weight and the kernel", InputError)
