import numpy as np
from hypothesis import strategies as st

from tests.mxnet_plugin.harness import Case, check, check_draws, each, run_onnx, tensor
from tests.mxnet_plugin.ops.detections import FLOATS, SEEDS, regions

SCALES = st.sampled_from([1, 0.5, 0.3, 0.0625])
SIDES = st.tuples(st.integers(1, 7), st.integers(1, 4))


def pooling(op, channels=3, dtype="float32", seed=0, rois=None, extra=(), opset=None, **attributes):
    attributes.setdefault("spatial_scale", 0.5)
    if rois is None:
        rois = regions(5, 2, 13 / attributes["spatial_scale"], seed, dtype)
    if op == "_contrib_RROIAlign":
        rois = np.concatenate([rois, np.random.default_rng(seed).uniform(-200, 200, (5, 1)).astype(dtype)], 1)
    inputs = [tensor((2, channels, 11, 13), dtype), rois, *extra]
    tolerance = 3e-2 if dtype == "float16" else 1e-4
    return Case(op, inputs, attributes, dynamic=[(0, 2, 3), (0,), (0,)], seed=seed, opset=opset, tolerance=tolerance)


def deformable(classes, outputs=4, group_size=2, pooled_size=3, part_size=0, dtype="float32", **attributes):
    side = part_size or pooled_size
    shifts = [tensor((5, 2 * classes, side, side), dtype)] if classes else []
    attributes |= {"output_dim": outputs, "group_size": group_size, "pooled_size": pooled_size, "part_size": part_size}
    op = "_contrib_DeformablePSROIPooling"
    return pooling(op, outputs * group_size**2, dtype, extra=shifts, no_trans=not classes, **attributes)


ODD_REGIONS = np.array(
    [[-1, 0, 0, 9, 9], [7, 0, 0, 9, 9], [1, 9, 9, 3, 3], [0, 1, 5, 13, 17], [1, -9, -9, 99, 99]], "float32"
)

CASES = [
    pooling("ROIPooling", pooled_size=(2, 3)),
    pooling("ROIPooling", rois=ODD_REGIONS, pooled_size=(7, 7)),
    pooling("ROIPooling", rois=ODD_REGIONS, pooled_size=(7, 7), opset=22),
    pooling("ROIPooling", dtype="float64", pooled_size=(3, 2)),
    pooling("ROIPooling", dtype="float16", pooled_size=(4, 2)),
    pooling("_contrib_ROIAlign", pooled_size=(2, 3)),
    pooling("_contrib_ROIAlign", rois=ODD_REGIONS[2:], pooled_size=(3, 3), sample_ratio=2),
    pooling("_contrib_ROIAlign", dtype="float64", pooled_size=(3, 2), aligned=True),
    pooling("_contrib_ROIAlign", 12, pooled_size=(2, 3), position_sensitive=True),
    pooling("_contrib_RROIAlign", pooled_size=(2, 3)),
    pooling("_contrib_RROIAlign", dtype="float64", pooled_size=(3, 2), sampling_ratio=2),
    pooling("_contrib_PSROIPooling", 18, output_dim=2, pooled_size=3),
    pooling("_contrib_PSROIPooling", 9, rois=ODD_REGIONS[2:], output_dim=2, pooled_size=5, group_size=2),
    pooling("_contrib_ROIAlign", dtype="float16", pooled_size=(2, 3), sample_ratio=2),
    deformable(0),
    deformable(2, part_size=2, sample_per_part=3, trans_std=0.2),
]


@each(CASES)
def test_case(case):
    check(case)


def test_drawn_pooling():
    def case(draw):
        shared = {"dtype": draw(FLOATS), "seed": draw(SEEDS), "spatial_scale": draw(SCALES)}
        sides, samples = draw(SIDES), draw(st.integers(-1, 3))
        match draw(st.sampled_from(["max", "align", "rotated", "sensitive", "deformable"])):
            case "max":
                return pooling("ROIPooling", pooled_size=sides, **shared)
            case "align":
                flags = {"aligned": draw(st.booleans()), "position_sensitive": draw(st.booleans())}
                channels = 2 * sides[0] * sides[1]
                return pooling(
                    "_contrib_ROIAlign", channels, pooled_size=sides, sample_ratio=samples, **flags, **shared
                )
            case "rotated":
                return pooling("_contrib_RROIAlign", pooled_size=sides, sampling_ratio=samples, **shared)
            case "sensitive":
                sizes = {"output_dim": 2, "pooled_size": sides[0], "group_size": sides[1]}
                return pooling("_contrib_PSROIPooling", 2 * sides[1] ** 2, **sizes, **shared)
        sizes = {"pooled_size": sides[0], "group_size": sides[1], "part_size": draw(st.integers(0, 7))}
        return deformable(draw(st.integers(0, 2)), sample_per_part=max(samples, 1), trans_std=0.1, **sizes, **shared)

    check_draws(case, 12)


def test_regions_marked_as_padding_give_zeros():
    """As MXNet does on a GPU. On a CPU it leaves their memory unwritten."""
    (pooled,) = run_onnx(pooling("_contrib_ROIAlign", rois=ODD_REGIONS[[0, 3]], pooled_size=(2, 2)))
    assert not pooled[0].any()
    assert pooled[1].all()


def test_no_regions():
    case = pooling("_contrib_ROIAlign", 8, rois=ODD_REGIONS[:0], pooled_size=(2, 2), position_sensitive=True)
    assert run_onnx(case)[0].shape == (0, 2, 2, 2)
