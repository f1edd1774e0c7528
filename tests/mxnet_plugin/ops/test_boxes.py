import numpy as np
from hypothesis import strategies as st

from onnxport import InputError
from tests.mxnet_plugin.harness import Case, assert_refused, check, check_draws, each, tensor
from tests.mxnet_plugin.ops.detections import FLOATS, SEEDS, corner_boxes

FORMATS = st.sampled_from(["corner", "center"])


def records(shape, seed=0, dtype="float32"):
    """Rows of class, score, box and one more number. Scores tie, and some boxes are inside out."""
    random = np.random.default_rng(seed)
    boxes = corner_boxes(shape, seed)
    boxes = np.where(random.random((*shape, 1)) < 0.15, boxes[..., [2, 1, 0, 3]], boxes)
    classes, scores = random.integers(-1, 3, (*shape, 1)), random.integers(-2, 12, (*shape, 1)) / 10
    return np.concatenate([classes, scores, boxes, random.random((*shape, 1))], -1).astype(dtype)


def nms(x, **attributes):
    return Case("_contrib_box_nms", [x], attributes, dynamic=tuple(range(x.ndim - 1)))


def encoding(dtype):
    matches = tensor((2, 7), dtype, 0, 3, whole=True)
    boxes = [corner_boxes((2, count), count, dtype=dtype) for count in (7, 3)]
    inputs = [tensor((2, 7), dtype), matches, *boxes, tensor((4,), dtype), tensor((4,), dtype, 0.1, 1)]
    return Case("_contrib_box_encode", inputs, outputs=2, dynamic=[(0, 1)] * 4)


HALF_OVERLAP = np.array([[0, 0.9, 0, 0, 2, 2], [0, 0.8, 0, 0, 2, 1]], "float32")
UNUSUAL = np.array(
    [[1e6, 0.9, 0, 0, 2, 2], [0.2, np.nan, 0, 0, 2, 2], [0.7, np.inf, 0, 0, 2, 2], [0.1, 0.5, 0, 0, 2, 2]], "float32"
)

CASES = [
    nms(records((2, 30))),
    nms(records((30,)), id_index=0, topk=12, background_id=1, valid_thresh=0.1),
    nms(records((2, 3, 9)), id_index=0, force_suppress=True, overlap_thresh=0.2, out_format="center"),
    nms(records((2, 9)), in_format="center", topk=100),
    nms(records((2, 9)), topk=0, out_format="center"),
    nms(records((2, 9)), id_index=0, valid_thresh=5),
    nms(records((2, 9), dtype="float16"), id_index=0, overlap_thresh=1.5),
    nms(records((2, 9))[..., ::-1].copy(), coord_start=1, score_index=5, id_index=6, overlap_thresh=0),
    nms(HALF_OVERLAP),
    nms(UNUSUAL, id_index=0),
    Case("_npx_box_nms", [records((2, 9), dtype="float64")], {"id_index": 0}, version="2.0"),
    Case("_contrib_box_iou", [corner_boxes((2, 3)), corner_boxes((5,), 1)], dynamic=(0,)),
    Case("_contrib_box_iou", [tensor((3, 4), "float64"), tensor((5, 4), "float64")], {"format": "center"}),
    Case("_contrib_box_iou", [np.zeros((1, 4), "float16"), corner_boxes((2,), dtype="float16")]),
    Case("_contrib_box_decode", [(2, 5, 4), (1, 5, 4)]),
    Case("_contrib_box_decode", [(2, 5, 4), (1, 5, 4)], {"format": "corner", "clip": 0.1, "std0": 0.1, "std3": 0.2}),
    encoding("float32"),
    encoding("float64"),
    Case("_contrib_bipartite_matching", [(2, 5, 3)], {"threshold": 0.1}, outputs=2),
    Case("_contrib_bipartite_matching", [(4, 6)], {"threshold": 9, "is_ascend": True, "topk": 2}, outputs=2),
    Case("_contrib_bipartite_matching", [tensor((4, 6), "float16", whole=True)], {"threshold": -3}, outputs=2),
]


@each(CASES)
def test_case(case):
    check(case)


def test_drawn_suppression():
    def case(draw):
        shape = (*draw(st.lists(st.integers(1, 3), max_size=2)), draw(st.integers(8, 40)))
        return nms(
            records(shape, draw(SEEDS), draw(FLOATS)),
            overlap_thresh=draw(st.sampled_from([0.5, 0, 0.1, 0.3, 1])),
            valid_thresh=draw(st.sampled_from([0, -1, 0.3])),
            topk=draw(st.sampled_from([-1, 1, 5, 20])),
            id_index=draw(st.sampled_from([0, -1])),
            background_id=draw(st.integers(-1, 2)),
            force_suppress=draw(st.booleans()),
            in_format=draw(FORMATS),
            out_format=draw(FORMATS),
        )

    check_draws(case, 10)


def test_drawn_coding_and_matching():
    def case(draw):
        dtype, batch, count = draw(FLOATS), draw(st.integers(1, 3)), draw(st.integers(5, 8))
        boxes = [tensor((size, count, 4), dtype) for size in (batch, 1)]
        coding = {f"std{index}": draw(st.sampled_from([0.1, 0.2, 1])) for index in range(4)}
        coding |= {"clip": draw(st.sampled_from([-1, 0.3])), "format": draw(FORMATS)}
        matching = {"threshold": draw(st.integers(-5, 5)), "is_ascend": draw(st.booleans())}
        matching["topk"] = draw(st.integers(-1, 3))
        scores = tensor((batch, count, 4), dtype, whole=draw(st.booleans()))
        choices = [
            Case("_contrib_box_decode", boxes, coding),
            Case("_contrib_box_iou", boxes, {"format": coding["format"]}),
            Case("_contrib_bipartite_matching", [scores], matching, outputs=2, seed=draw(SEEDS)),
        ]
        return draw(st.sampled_from(choices))

    check_draws(case, 10)


def test_refusals():
    assert_refused(nms(records((3,)), overlap_thresh=-0.5), "negative overlap_thresh")
    assert_refused(nms(records((3,)), coord_start=5), "length of a box's record", InputError)
