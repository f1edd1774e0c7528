import numpy as np
from hypothesis import strategies as st

from onnxport import InputError
from tests.mxnet_plugin.harness import Case, assert_refused, check, check_draws, each, node, tensor
from tests.mxnet_plugin.ops.detections import SEEDS, corner_boxes

FACTORS = st.lists(st.sampled_from([0.25, 0.5, 1, 2, 3]), min_size=1, max_size=3).map(tuple)


def detection(classes=3, seed=0, **attributes):
    anchors = corner_boxes((1, 25), seed)
    inputs = [tensor((2, classes, 25), low=0, high=1), (2, 100), anchors]
    return Case("_contrib_MultiBoxDetection", inputs, attributes, dynamic=(0,), seed=seed)


def proposal(batch=None, seed=0, **attributes):
    attributes = {"scales": (2, 4), "ratios": (0.5, 1, 2), "rpn_post_nms_top_n": 20, "output_score": True} | attributes
    kinds, stride = len(attributes["scales"]) * len(attributes["ratios"]), attributes.get("feature_stride", 16)
    op, batch = ("_contrib_MultiProposal", batch) if batch else ("_contrib_Proposal", 1)
    info = np.array([[stride * (5 - index / 2), stride * 6.5, 1 + index / 2] for index in range(batch)], "float32")
    inputs = [tensor((batch, 2 * kinds, 5, 7), low=0, high=1), tensor((batch, 4 * kinds, 5, 7), low=-1, high=1), info]
    dynamic = [(0, 2, 3), (0, 2, 3), (0,)] if batch > 1 else [(2, 3), (2, 3)]
    return Case(op, inputs, attributes, outputs=1 + attributes["output_score"], dynamic=dynamic, seed=seed)


def single_shot_head():
    """Anchors and detections from one map, so that its height and width can vary."""
    scores = node("Reshape", node("slice_axis", "x", axis=1, begin=0, end=3), shape=(0, 0, -1))
    anchors = node("_contrib_MultiBoxPrior", "x", sizes=(0.4,))
    return node("_contrib_MultiBoxDetection", scores, node("Flatten", "x"), anchors, nms_topk=40, nms_threshold=0.3)


HALF_OVERLAP = [
    np.array([[[0, 0], [0.9, 0.8]]], "float32"),
    np.zeros((1, 8), "float32"),
    np.array([[[0, 0, 1, 1], [0, 0, 1, 0.5]]], "float32"),
]

CASES = [
    Case("_contrib_MultiBoxPrior", [(2, 3, 4, 5)]),
    Case("_contrib_MultiBoxPrior", [(1, 1, 3, 5)], {"sizes": (0.5, 0.2), "ratios": (2, 1, 0.5), "clip": True}),
    Case("_contrib_MultiBoxPrior", [(1, 1, 3, 5)], {"steps": (0.1, 0.3), "offsets": (0, 1)}),
    detection(),
    detection(nms_topk=5, threshold=0.5, clip=False, background_id=1),
    detection(nms_threshold=-1, threshold=0.6),
    detection(force_suppress=True, variances=(0.2, 0.1, 0.3, 0.4)),
    detection(classes=1),
    Case("_contrib_MultiBoxDetection", HALF_OVERLAP),
    Case(single_shot_head(), {"x": (2, 4, 5, 7)}, dynamic=(0, 2, 3)),
    proposal(),
    proposal(rpn_pre_nms_top_n=6, output_score=False),
    proposal(3, iou_loss=True, rpn_min_size=30, rpn_post_nms_top_n=300),
]


@each(CASES)
def test_case(case):
    check(case)


def test_drawn_priors():
    def case(draw):
        attributes = {"sizes": draw(FACTORS), "ratios": draw(FACTORS), "clip": draw(st.booleans())}
        attributes["steps"] = draw(st.sampled_from([(-1, -1), (0.2, 0.1), (0, 0.5)]))
        attributes["offsets"] = draw(st.sampled_from([(0.5, 0.5), (0.2, 1)]))
        shape = (1, 2, draw(st.integers(1, 6)), draw(st.integers(1, 6)))
        return Case("_contrib_MultiBoxPrior", [shape], attributes)

    check_draws(case, 6)


def test_drawn_detections():
    def case(draw):
        return detection(
            *(draw(st.integers(2, 5)), draw(SEEDS)),
            clip=draw(st.booleans()),
            threshold=draw(st.sampled_from([0.01, 0.5, 0.9, 2])),
            nms_threshold=draw(st.sampled_from([0.5, 0.1, 0, 1, 1.5])),
            force_suppress=draw(st.booleans()),
            nms_topk=draw(st.sampled_from([-1, 0, 1, 8, 99])),
        )

    check_draws(case, 6)


def test_drawn_proposals():
    def case(draw):
        return proposal(
            *(draw(st.sampled_from([None, 1, 3])), draw(SEEDS)),
            rpn_pre_nms_top_n=draw(st.sampled_from([6000, -1, 3, 40])),
            rpn_post_nms_top_n=draw(st.sampled_from([1, 10, 100])),
            threshold=draw(st.sampled_from([0.7, 0.23, 0, 1])),
            rpn_min_size=draw(st.sampled_from([16, 0, 5])),
            scales=draw(FACTORS),
            ratios=draw(FACTORS),
            feature_stride=draw(st.sampled_from([16, 8, 5])),
            iou_loss=draw(st.booleans()),
        )

    check_draws(case, 5)


def test_refusals():
    assert_refused(Case("_contrib_MultiBoxTarget", [(1, 3, 4), (1, 2, 5), (1, 2, 3)]), "--output")
    assert_refused(Case("_contrib_Proposal", [(1, 6, 2, 2), (1, 12, 2, 2), (1, 3)]), "cls_prob", InputError)
