"""What detectors do in Python around their layers, without torchvision."""

import math

import pytest
import torch
from torch import nn

import onnxport
from tests.torch_plugin.harness import check


def test_an_image_is_scaled_to_a_shorter_side_and_padded():
    def prepare(image):
        scale = min(12 / min(image.shape[2:]), 20 / max(image.shape[2:]))
        image = nn.functional.interpolate(image, scale_factor=scale, mode="bilinear", recompute_scale_factor=True)
        height, width = image.shape[2:]
        padded = image.new_zeros(1, 1, math.ceil(height / 8) * 8, math.ceil(width / 8) * 8)
        padded[:, :, :height, :width] = image
        return nn.functional.avg_pool2d(padded, 2), min(image.argmax(), width)

    others = [(torch.randn(1, 1, *sides),) for sides in [(49, 49), (5, 31), (47, 23)]]
    check(prepare, torch.randn(1, 1, 9, 11), dynamic=[[2, 3]], others=others, fallback=True)


class Lazy(nn.Module):
    """Its first call works out a setting, in code that no capture can follow."""

    def __init__(self, find):
        super().__init__()
        self.find, self.setting = find, None

    def forward(self, x):
        if self.setting is None:
            self.setting = int(repr(self.find(x).tolist()))
        return x * self.setting


def test_a_model_that_sets_itself_up_is_captured_after_a_call():
    model = Lazy(lambda x: x.abs().sum().clamp(3, 3).int()).eval()
    program = onnxport.export(model, (torch.randn(4),), framework="torch")
    assert program.report.verified and model.setting is None


def test_a_setting_from_the_first_input_is_state():
    with pytest.raises(onnxport.UnsupportedError, match=r"keeps state.*setting"):
        onnxport.export(Lazy(lambda x: (x.sum() * 9).int()).eval(), (torch.ones(4),), framework="torch", verify=False)
