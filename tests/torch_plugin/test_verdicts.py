"""Right exports that are hard to accept, and wrong ones that are hard to catch."""

import pytest
import torch
from torch import nn

import onnxport
import onnxport_torch


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.fixture
def export(tmp_path):
    torch.manual_seed(0)
    return lambda model, *args, **options: onnxport_torch.export(model.eval(), args, tmp_path / "m.onnx", **options)


def test_equal_scores_may_come_in_any_order_under_a_given_tolerance(export):
    assert export(Calling(lambda x: x.relu().topk(30).indices), torch.randn(4, 40), rtol=1e-2).report.verified


def test_the_real_bins_of_a_spectrum_keep_their_phase(export):
    model = Calling(lambda x: torch.fft.rfft(x).imag[:, [0, -1]].sign())
    assert export(model, torch.randn(3, 12)).report.verified


def test_an_input_that_holds_the_factors_of_a_size_follows_it(export):
    class Grid(nn.Module):
        def forward(self, patches, grid):
            rows, columns = grid[0].item(), grid[1].item()
            for condition in (rows > 0, columns > 0, rows * columns == patches.shape[0]):
                torch._check(condition)
            return patches.view(rows, columns, 4).mean(0)

    shapes = ({0: "patches"}, None)
    assert export(Grid(), torch.randn(12, 4), torch.tensor([3, 4]), dynamic_shapes=shapes).report.verified


def test_a_wrong_comparison_behind_a_scale_does_not_pass_for_rounding(export, tmp_path):
    pixels = torch.rand(4, 8) * 255
    right, wrong = Calling(lambda x: (x / 255 > 0.2).float()), Calling(lambda x: (x / 255 >= 0.2).float())
    assert export(right, pixels).report.verified
    export(wrong, pixels, verify=False)
    with pytest.raises(onnxport.MismatchError):
        onnxport.verify(right, tmp_path / "m.onnx", (pixels,))
