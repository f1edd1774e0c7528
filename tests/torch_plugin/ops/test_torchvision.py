"""torchvision's ops, against torchvision."""

import pytest
import torch

from tests.torch_plugin.harness import check

ops = pytest.importorskip("torchvision.ops")


def boxes(count, side=12.0):
    """Some reach beyond the image, and some lie on whole or half pixels."""
    corners = torch.rand(count, 2) * side * 1.2 - 2
    made = torch.cat([corners, corners + torch.rand(count, 2) * side / 2 + 0.5], 1)
    made[::3] = (made[::3] * 2).round() / 2
    return made


def regions(count, images=2):
    return torch.cat([torch.randint(images, (count, 1)), boxes(count)], 1)


@pytest.mark.parametrize("threshold", [0.0, 0.2, 0.5, 1.0])
def test_nms(threshold):
    torch.manual_seed(0)
    inside_out = boxes(40)
    inside_out[::4] = inside_out[::4].roll(2, 1)
    others = [
        (boxes(500), torch.randn(500)),
        (boxes(300).round(), torch.randint(4, (300,)).float()),
        (inside_out, torch.randn(40)),
        (boxes(3), torch.tensor([-torch.inf, 0, torch.inf])),
        (boxes(0), torch.randn(0)),
    ]
    check(lambda *inputs: ops.nms(*inputs, threshold), boxes(9), torch.randn(9), dynamic=[[0], [0]], others=others)


POOLS = {
    "align": lambda *inputs: ops.roi_align(*inputs, (2, 3), 0.5),
    "align, centred": lambda *inputs: ops.roi_align(*inputs, 3, 1.0, 2, aligned=True),
    "align by position": lambda *inputs: ops.ps_roi_align(*inputs, (2, 3), 0.7, 2),
    "pool": lambda *inputs: ops.roi_pool(*inputs, (2, 3), 1.0),
    "pool by position": lambda *inputs: ops.ps_roi_pool(*inputs, (3, 2), 0.7),
}


@pytest.mark.parametrize("opset", [13, 22])
@pytest.mark.parametrize("name", POOLS)
def test_regions(name, opset):
    torch.manual_seed(0)
    others = [(torch.randn(3, 12, 7, 14), regions(60, 3)), (torch.randn(1, 12, 5, 5), regions(0))]
    check(
        POOLS[name], torch.randn(2, 12, 10, 9), regions(5), dynamic=[[0, 2, 3], [0]], others=others, opset_version=opset
    )


@pytest.mark.parametrize("opset", [17, 22])
@pytest.mark.parametrize("masked", [False, True])
def test_deformable_convolution(masked, opset):
    torch.manual_seed(0)
    layer = ops.DeformConv2d(4, 6, (3, 2), (2, 1), (1, 2), (1, 2), groups=2, bias=masked)
    predict = torch.nn.Conv2d(4, 36, (3, 2), (2, 1), (1, 2), (1, 2))

    def run(x):
        offset, mask = (predict(x) * 4).split(24, 1)
        return layer(x, offset, mask.sigmoid() if masked else None)

    check(run, torch.randn(2, 4, 6, 5), dynamic=[[0, 2, 3]], others=[(torch.randn(1, 4, 9, 8),)], opset_version=opset)
