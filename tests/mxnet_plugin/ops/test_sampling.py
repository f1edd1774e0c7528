from hypothesis import strategies as st

from tests.mxnet_plugin.harness import Case, assert_refused, check, check_draws, each, node, tensor, weight
from tests.mxnet_plugin.ops.detections import FLOATS, SEEDS

AFFINE = {"transform_type": "affine", "target_shape": (3, 7)}


def deformable(op, dtype="float32", kernel=(3, 2), groups=(1, 1), bias=True, whole=False, seed=0, **window):
    """The offsets and the mask are data inputs, so only the batch can vary."""
    stride, dilate, pad = window.get("stride", (1, 1)), window.get("dilate", (1, 1)), window.get("pad", (0, 0))
    sides = [(size + 2 * pad[i] - dilate[i] * (kernel[i] - 1) - 1) // stride[i] + 1 for i, size in enumerate((7, 9))]
    taps = groups[1] * kernel[0] * kernel[1]
    inputs = [tensor((2, 4, 7, 9), dtype), tensor((2, 2 * taps, *sides), dtype, -3, 3, whole=whole)]
    inputs += [tensor((2, taps, *sides), dtype)] * ("modulated" in op.lower())
    inputs += [weight((6, 4 // groups[0], *kernel), dtype)] + [weight((6,), dtype)] * bias
    attributes = {"kernel": kernel, "num_filter": 6, "num_group": groups[0], "num_deformable_group": groups[1]}
    return Case(op, inputs, attributes | window | {"no_bias": not bias}, dynamic=(0,), seed=seed)


def deformable_block():
    shared = {"kernel": (3, 3), "stride": (2, 1), "pad": (1, 1), "no_bias": True}
    offsets = node("Convolution", "x", "offset_weight", num_filter=18, **shared)
    block = node("_contrib_DeformableConvolution", "x", offsets, "weight", num_filter=4, **shared)
    inputs = {"x": (2, 3, 5, 7), "offset_weight": weight((18, 3, 3, 3), low=-0.3, high=0.3)}
    return Case(block, inputs | {"weight": weight((4, 3, 3, 3))}, dynamic=(0, 2, 3))


CASES = [
    Case("BilinearSampler", [(3, 4, 5, 6), (3, 2, 7, 8)]),
    Case("BilinearSampler", [tensor((1, 3, 1, 6), "float64"), tensor((1, 2, 4, 5), "float64")]),
    Case("BilinearSampler", [tensor((1, 3, 4, 4), "float16"), tensor((1, 2, 4, 5), "float16")], tolerance=2e-2),
    Case("GridGenerator", [(3, 6)], AFFINE),
    Case("GridGenerator", [(3, 2, 4, 5)], {"transform_type": "warp"}),
    Case("SpatialTransformer", [(2, 3, 4, 5), (2, 6)], AFFINE | {"sampler_type": "bilinear"}),
    Case("Correlation", [(2, 3, 6, 7)] * 2),
    Case("Correlation", [(2, 3, 6, 7)] * 2, {"kernel_size": 3, "max_displacement": 3, "stride2": 2, "pad_size": 4}),
    Case("Correlation", [tensor((2, 3, 6, 7), "float64")] * 2, {"stride1": 2, "is_multiply": False}),
    deformable("_contrib_DeformableConvolution"),
    deformable("_contrib_DeformableConvolution", whole=True, groups=(2, 4), pad=(1, 2), bias=False),
    deformable("_contrib_ModulatedDeformableConvolution", groups=(2, 2), stride=(2, 1), dilate=(1, 2), pad=(1, 0)),
    deformable("_npx_deformable_convolution", "float64", stride=(1, 2), dilate=(2, 1)),
    deformable("_npx_modulated_deformable_convolution", bias=False),
    deformable_block(),
]


@each(CASES)
def test_case(case):
    check(case)


def test_drawn_deformable_convolutions():
    def case(draw):
        def pair(low, high):
            return draw(st.tuples(st.integers(low, high), st.integers(low, high)))

        op = draw(st.sampled_from(["_contrib_DeformableConvolution", "_contrib_ModulatedDeformableConvolution"]))
        flags = {"bias": draw(st.booleans()), "whole": draw(st.booleans()), "seed": draw(SEEDS)}
        window = {"stride": pair(1, 3), "dilate": pair(1, 2), "pad": pair(0, 2)}
        return deformable(op, draw(FLOATS), pair(1, 3), pair(1, 2), **flags, **window)

    check_draws(case, 6)


def test_drawn_grids_and_correlations():
    def case(draw):
        dtype, sides = draw(FLOATS), st.tuples(st.integers(2, 9), st.integers(2, 9))
        x = tensor((2, 3, *draw(sides)), dtype)
        affine = {"transform_type": "affine", "target_shape": draw(sides), "sampler_type": "bilinear"}
        window = {"kernel_size": draw(st.sampled_from([1, 3])), "is_multiply": draw(st.booleans())}
        window |= {name: draw(st.integers(1, 3)) for name in ("stride1", "stride2")}
        window["max_displacement"] = draw(st.integers(0, 2))
        window["pad_size"] = window["max_displacement"] + draw(st.integers(1, 2))
        choices = [
            Case("Correlation", [x, x], window),
            Case("SpatialTransformer", [x, tensor((2, 6), dtype)], affine, tolerance=1e-4),
            Case("BilinearSampler", [x, tensor((2, 2, *draw(sides)), dtype)]),
            Case("GridGenerator", [tensor((3, 2, *draw(sides)), dtype)], {"transform_type": "warp"}),
        ]
        return draw(st.sampled_from(choices))

    check_draws(case, 8)


def test_refusal():
    assert_refused(Case("Correlation", [(1, 1, 4, 4)] * 2, {"max_displacement": 99, "pad_size": 99}), "displacements")
