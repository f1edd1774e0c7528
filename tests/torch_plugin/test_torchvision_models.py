"""torchvision's box functions, layers and detectors, which steer by sizes and values in Python."""

import pytest
import torch
from torch import nn

import onnxport_torch
from tests.torch_plugin.harness import Call, assert_matches, check

torchvision = pytest.importorskip("torchvision")
ops, detection = torchvision.ops, torchvision.models.detection
COUNT, SIDES = {0: "count"}, {2: "height", 3: "width"}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def boxes(count, side=100.0):
    corners = torch.rand(count, 2) * side
    return torch.cat([corners, corners + torch.rand(count, 2) * side / 2 + 1], 1)


def verified(model, *args, axes):
    program = onnxport_torch.export(Call(model).eval(), args, dynamic_shapes=(axes,))
    assert program.report.verified
    return program


def test_batched_nms_on_both_of_its_paths():
    def suppress(*inputs):
        return ops.batched_nms(*inputs, 0.5)

    def candidates(count):
        return boxes(count), torch.randperm(count) / max(count, 1), torch.randint(5, (count,))

    found, scores, labels = candidates(1200)
    program = verified(suppress, found, scores.round(decimals=1), labels, axes=(COUNT,) * 3)
    for count in (0, 1, 30, 1000, 1001, 3000):
        assert_matches(program, suppress, candidates(count))


def test_box_functions():
    def run(first, second):
        overlaps = (ops.box_iou, ops.generalized_box_iou, ops.distance_box_iou, ops.complete_box_iou)
        losses = (ops.generalized_box_iou_loss, ops.distance_box_iou_loss, ops.complete_box_iou_loss)
        return (
            [overlap(first, second) for overlap in overlaps],
            [loss(first, first.flip(0)) for loss in losses],
            [ops.box_convert(first, "xyxy", form) for form in ("xywh", "cxcywh")],
            ops.box_area(first),
            ops.clip_boxes_to_image(first, (60, 80)),
            ops.remove_small_boxes(first, 20),
        )

    others = [(boxes(70), boxes(1)), (boxes(1), boxes(9)), (boxes(0), boxes(3))]
    check(run, boxes(5), boxes(4), dynamic=[[0], [0]], others=others)


def test_masks_to_boxes():
    others = [(torch.rand(shape) > 0.9,) for shape in [(7, 3, 2), (1, 20, 30), (0, 4, 4)]]
    check(ops.masks_to_boxes, torch.rand(3, 8, 9) > 0.8, dynamic=[[0, 1, 2]], others=others)


@pytest.mark.parametrize("has_run", [False, True])
def test_regions_from_a_pyramid(has_run):
    """The layer works out its scales in its first call, and keeps them."""

    class Pyramid(nn.Module):
        def __init__(self):
            super().__init__()
            self.pool = ops.MultiScaleRoIAlign(["2", "4"], 3, 2, canonical_scale=16, canonical_level=2)

        def forward(self, image, regions):
            levels = {str(step): nn.functional.avg_pool2d(image, step) for step in (2, 4)}
            return self.pool(levels, [regions], [image.shape[-2:]])

    model, example = Pyramid(), (torch.randn(1, 2, 32, 40), boxes(6, 30))
    if has_run:
        model(*example)
    program = verified(model, *example, axes=(SIDES, COUNT))
    assert (model.pool.scales is not None) == has_run
    for sides, count in [((64, 37), 50), ((20, 24), 1), ((20, 24), 0)]:
        assert_matches(program, model, (torch.randn(1, 2, *sides), boxes(count, 30)))


def small_detector(kind, **options):
    backbone = nn.Sequential(nn.Conv2d(3, 4, 8, 8), nn.Tanh())
    backbone.out_channels = 4
    anchors = detection.anchor_utils.AnchorGenerator(((16, 32),), ((1.0,),))
    sizes = {"min_size": 48, "max_size": 64}
    if kind == "RetinaNet":
        model = detection.RetinaNet(backbone, 3, anchor_generator=anchors, detections_per_img=5, **sizes, **options)
    else:
        options |= {"box_head": detection.faster_rcnn.TwoMLPHead(4 * 49, 8), "box_detections_per_img": 5}
        options |= {"box_predictor": detection.faster_rcnn.FastRCNNPredictor(8, 3)}
        if kind == "MaskRCNN":
            options |= {"mask_head": nn.Identity(), "mask_predictor": nn.Conv2d(4, 3, 1)}
        if kind == "KeypointRCNN":
            options |= {"keypoint_head": nn.Identity(), "keypoint_predictor": nn.Conv2d(4, 2, 1)}
        model = getattr(detection, kind)(backbone, rpn_anchor_generator=anchors, **sizes, **options)
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            layer.reset_parameters()  # As built, all scores nearly tie.
    if hasattr(model, "rpn"):  # Behind a ReLU many proposals score exactly alike, and torch ranks those in any order.
        model.rpn.head.conv[0][1] = nn.Tanh()
    return model.eval()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["RetinaNet", "FasterRCNN", "MaskRCNN", "KeypointRCNN"])
def test_a_detector_at_any_image_size(kind):
    model = small_detector(kind)
    program = verified(model, torch.rand(1, 3, 40, 50), axes=(SIDES,))
    with torch.no_grad():
        for sides in [(90, 33), (48, 48), (21, 100)]:
            assert_matches(program, model, (torch.rand(1, 3, *sides),), tolerance=(1e-3, 1e-3))


@pytest.mark.slow
def test_a_detector_without_proposals():
    model, image = small_detector("MaskRCNN", rpn_score_thresh=0.999), torch.rand(1, 3, 40, 50)
    assert not len(model(image)[0]["boxes"])
    check(model, image, dynamic=[[2, 3]], fallback=True)
