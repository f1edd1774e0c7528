import itertools

import pytest
import torch
from torch.nn import functional

from tests.torch_plugin.harness import check
from tests.torch_plugin.ops.values import numbers


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_grid_sample_far_outside(mode, dtype):
    options = list(itertools.product(["zeros", "border", "reflection"], [False, True]))

    def sample(x, grid):
        return [functional.grid_sample(x, grid, mode, padding, aligned) for padding, aligned in options]

    torch.manual_seed(0)
    x, grid = torch.rand(2, 2, 5, 6, dtype=dtype), torch.randn(2, 9, 11, 2, dtype=dtype) * 2
    check(sample, x, grid, dynamic=[[2, 3], [1]], others=[(x[..., :1, :2], grid[:, :4])])


@pytest.mark.parametrize("aligned", [False, True])
def test_affine_grid(aligned):
    def grids(plane, volume):
        sizes = ((plane.shape[0], 1, 4, 5), (2, 1, 3, 1, 2))
        return [functional.affine_grid(*pair, aligned) for pair in zip((plane, volume), sizes, strict=True)]

    volume = torch.randn(2, 3, 4)
    check(grids, torch.randn(2, 2, 3), volume, dynamic=[[0], []], others=[(torch.randn(3, 2, 3), volume)])


def test_folding_undoes_unfolding_at_any_size():
    window = {"kernel_size": (2, 3), "dilation": (2, 1), "padding": (1, 2), "stride": (1, 2)}

    def refold(x):
        return [functional.fold(functional.unfold(image, **window), x.shape[2:], **window) for image in (x, x[0])]

    check(refold, numbers(2, 3, 6, 7), dynamic=[[0, 2, 3]], others=[(numbers(1, 3, 9, 4),)])


def test_shuffles_at_any_size():
    def shuffle(x):
        large = functional.pixel_shuffle(x, 2)
        return large, functional.pixel_unshuffle(large[0], 2), functional.channel_shuffle(x, 4)

    check(shuffle, numbers(2, 8, 3, 5), dynamic=[[0, 2, 3]], others=[(numbers(3, 8, 4, 2),)])
