from hypothesis import strategies as st

from tests.mxnet_plugin.harness import Case, check, check_draws, each, node, tensor, weight
from tests.mxnet_plugin.ops.layers import FLOATS, VERSIONS, ints, tolerance_of_sums

IMAGE = (2, 3, 7, 10)
RESIZE = "_contrib_BilinearResize2D"
MODES = ["size", "like", "odd_scale", "to_even_down", "to_even_up", "to_odd_down", "to_odd_up"]
PYRAMID = [(2, 3, 4, 5), (2, 3, 8, 10)]
NEAREST = {"scale": 4, "sample_type": "nearest", "num_args": 2}
BORDER = node("Pad", "x", mode="constant", pad_width=(0, 0, 0, 0, 1, 1, 1, 1))

CASES = [
    Case("UpSampling", [IMAGE], {"scale": 3, "sample_type": "nearest", "num_args": 1}),
    Case("UpSampling", PYRAMID, NEAREST, dynamic=(0,)),
    Case("UpSampling", PYRAMID, NEAREST | {"multi_input_mode": "sum"}),
    Case(RESIZE, [IMAGE], {"height": 1, "width": 13, "align_corners": False}),
    Case(RESIZE, [IMAGE], {"scale_height": 0.5, "scale_width": 0.7}),
    Case(RESIZE, [IMAGE, (1, 1, 4, 15)], {"mode": "like"}),
    Case("Crop", [IMAGE], {"num_args": 1, "h_w": (4, 5), "center_crop": True}),
    Case("Crop", [IMAGE, (2, 1, 4, 5)], {"num_args": 2, "offset": (1, 2)}),
    Case("Pad", [IMAGE], {"mode": "constant", "pad_width": (0, 0, 0, 0, 1, 2, 3, 0), "constant_value": 1.5}),
    # Runtimes that merge the padding into the pooling lose the zeros.
    Case(node("Pooling", BORDER, kernel=(3, 3)), {"x": tensor(IMAGE, high=-1)}),
]


@each(CASES)
def test_case(case):
    check(case)


def image(draw, dtype):
    return tensor((2, 3, *ints(draw, 2, 1, 11)), dtype)


def test_drawn_upsampling():
    def cases(draw):
        scale, kind = draw(st.integers(1, 7)), draw(st.sampled_from(["nearest", "bilinear"]))
        dtype = draw(FLOATS) if kind == "nearest" else "float32"
        side = 2 * scale - scale % 2
        inputs = [image(draw, dtype), *([weight((3, 1, side, side))] if kind == "bilinear" else [])]
        attributes = {"scale": scale, "sample_type": kind, "num_args": len(inputs), "num_filter": 3}
        return Case("UpSampling", inputs, attributes, version=draw(VERSIONS))

    check_draws(cases, 8)


def test_drawn_resizing():
    def cases(draw):
        mode, dtype = draw(st.sampled_from(MODES)), draw(FLOATS)
        attributes = {"mode": mode, "align_corners": draw(st.booleans())}
        attributes["height"], attributes["width"] = ints(draw, 2, 1, 14)
        if mode == "odd_scale" or draw(st.booleans()):
            attributes["scale_height"], attributes["scale_width"] = (n / 10 for n in ints(draw, 2, 5, 25))
        inputs = [tensor((2, 3, *ints(draw, 2, 3, 11)), dtype), *([image(draw, dtype)] if mode == "like" else [])]
        return Case(RESIZE, inputs, attributes, version=draw(VERSIONS), tolerance=tolerance_of_sums(dtype))

    check_draws(cases, 14)


def test_drawn_crops():
    def cases(draw):
        dims, sizes = (2, 3, *ints(draw, 2, 7, 11)), ints(draw, 2, 1, 5)
        inputs = [dims, (1, 1, *sizes)][: draw(st.integers(1, 2))]
        attributes = {"h_w": sizes, "offset": ints(draw, 2, 0, 2), "center_crop": draw(st.booleans())}
        return Case("Crop", inputs, attributes | {"num_args": len(inputs)})

    check_draws(cases, 6)


def test_drawn_padding():
    def cases(draw):
        rank = draw(st.integers(2, 3))
        attributes = {
            "mode": draw(st.sampled_from(["constant", "edge", "reflect"])),
            "pad_width": (0, 0, 0, 0, *ints(draw, 2 * rank, 0, 3)),
            "constant_value": draw(st.sampled_from([0, -2.5])),
        }
        return Case("Pad", [tensor((2, 3, *ints(draw, rank, 4, 6)), draw(FLOATS))], attributes, version=draw(VERSIONS))

    check_draws(cases, 8)
