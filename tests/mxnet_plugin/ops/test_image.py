import numpy as np
import pytest
from hypothesis import strategies as st

from onnxport import InputError
from tests.mxnet_plugin.comparison import assert_same_distribution
from tests.mxnet_plugin.harness import Case, assert_refused, check, check_draws, each, export, node, run_mxnet, tensor

FLOATS, BYTES = tensor((6, 8, 3), low=0, high=255), tensor((6, 8, 3), "uint8", 0, 256)
SIDES = {"dynamic": (0, 1)}


def flip(op):
    """MXNet leaves the middle line of an odd side unwritten, unless it flips an intermediate result in place."""
    return Case(node("negative", node(op, node("negative", "x"))), {"x": (5, 7, 3)}, **SIDES)


def resize(shape, dtype="float32", **attributes):
    tolerance = 1e-4 if dtype != "uint8" else None
    return Case("_image_resize", [tensor(shape, dtype, 0, 256)], attributes, tolerance=tolerance)


def center_crop(shape, **attributes):
    attributes |= {"xrange": (0.5, 0.5), "yrange": (0.5, 0.5)}
    return Case("_image_random_crop", [shape], attributes, dynamic=(-3, -2), tolerance=1e-4)


def adjustment(kind, factor, image=FLOATS):
    return Case(f"_image_random_{kind}", [image], {"min_factor": factor, "max_factor": factor}, **SIDES)


FIXED = [
    Case("_image_to_tensor", [BYTES]),
    Case("_image_to_tensor", [tensor((2, 4, 5, 1), "float64")]),
    Case("_image_normalize", [(2, 3, 4, 5)], {"mean": (0.4, 0.5, 0.6), "std": (0.2, 0.3, 0.4)}, dynamic=(0, 2, 3)),
    Case("_image_normalize", [tensor((1, 4, 5), "int32")], {"mean": 2, "std": 0.75}),
    flip("_image_flip_left_right"),
    flip("_image_flip_top_bottom"),
    Case("_image_crop", [BYTES], {"x": 1, "y": 2, "width": 5, "height": 4}, **SIDES),
    Case("_image_crop", [(2, 6, 8, 1)], {"x": 0, "y": 1, "width": 8, "height": 2}),
    center_crop((9, 12, 3), width=5, height=4),
    center_crop((2, 4, 12, 3), width=9, height=8),
    center_crop((9, 4, 1), width=6, height=5, interp=0),
    *(resize((2, 9, 14, 3), size=size, interp=interp) for interp in range(5) for size in [(5, 4), (17, 6)]),
    resize((9, 14, 3), "uint8", size=(20, 13)),
    resize((14, 10, 3), "uint8", size=5, keep_ratio=True),
    resize((5, 7, 1), "float64", size=9),
    Case("_image_adjust_lighting", [BYTES], {"alpha": (0.5, -1, 2)}, **SIDES),
    adjustment("brightness", 1.5, BYTES),
    adjustment("contrast", 0.6),
    adjustment("contrast", 1.6, tensor((6, 8, 1))),
    adjustment("saturation", 0.6),
    adjustment("hue", 0.3),
    adjustment("hue", 1.9),
]
PIXELS = np.random.default_rng(0).uniform(0, 255, (2, 4, 3)).astype("float32")
RANDOM = [
    Case("_image_random_flip_left_right", [PIXELS]),
    Case("_image_random_flip_top_bottom", [PIXELS], {"p": 0.9}, version="2.0"),
    Case("_image_random_brightness", [PIXELS], {"min_factor": 0.5, "max_factor": 2}),
    Case("_image_random_lighting", [PIXELS], {"alpha_std": 0.2}),
    Case("_image_random_color_jitter", [PIXELS], {"brightness": 0.3, "contrast": 0.5, "saturation": 0.9, "hue": 0.2}),
    Case("_image_random_crop", [PIXELS], {"width": 1, "height": 1, "xrange": (0.2, 0.9)}),
]
CASES = FIXED + RANDOM


@each(FIXED)
def test_case(case):
    check(case)


@each(RANDOM)
def test_distribution_of_first_pixel(case):
    """One draw changes a whole image, so only separate runs are independent."""
    program, runs = export(case), range(600)
    ours = np.stack([np.asarray(program(PIXELS)).reshape(-1)[:3] for _ in runs], -1)
    theirs = np.stack([run_mxnet(case, seed=None if run else 0)[0].reshape(-1)[:3] for run in runs], -1)
    assert_same_distribution(ours, theirs, "the first pixel", separate_axes=1)


def test_drawn_resizes():
    def case(draw):
        sides, interp = st.integers(4, 30), draw(st.integers(0, 4))
        shape = (*draw(st.sampled_from([(), (2,)])), draw(sides), draw(sides), draw(st.sampled_from([1, 3])))
        dtype = draw(st.sampled_from(["float32", "uint8"] if interp < 2 else ["float32"]))
        size = tuple(draw(st.lists(sides, min_size=1, max_size=2)))
        return resize(shape, dtype, size=size, keep_ratio=draw(st.booleans()), interp=interp)

    check_draws(case, 10)


@pytest.mark.parametrize("interp", [2, 3, 4])
def test_other_interpolations_of_bytes_are_within_one(interp):
    case = resize((9, 14, 3), "uint8", size=(5, 7), interp=interp)
    ours = np.asarray(export(case)(*case.arrays().values()))
    assert np.abs(ours.astype(int) - run_mxnet(case)[0]).max() <= 1


def test_refusals():
    assert_refused(Case("_image_random_resized_crop", [FLOATS], {"width": 2, "height": 2}), "augments training")
    assert_refused(Case("_image_crop", [FLOATS], {"x": 5, "y": 0, "width": 5, "height": 1}), "crop", InputError)
