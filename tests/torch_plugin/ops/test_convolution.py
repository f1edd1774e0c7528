import pytest
import torch
from torch import nn
from torch.nn import functional

from tests.torch_plugin.harness import check
from tests.torch_plugin.ops.values import numbers

LAYERS = {
    "same": lambda: nn.Conv2d(4, 6, (2, 3), padding="same", dilation=(3, 1), groups=2),
    "circular": lambda: nn.Conv2d(4, 2, 3, 2, 2, padding_mode="circular"),
    "transposed": lambda: nn.ConvTranspose2d(4, 6, 3, (2, 3), 1, (1, 2), groups=2),
    "output_padding_beyond_the_stride": lambda: nn.ConvTranspose2d(4, 2, 2, (1, 2), 1, 2, dilation=3),
}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_any_size(name, dtype):
    x, other = torch.randn(2, 4, 6, 7, dtype=dtype), torch.randn(1, 4, 9, 4, dtype=dtype)
    check(LAYERS[name]().to(dtype), x, dynamic=[[0, 2, 3]], others=[(other,)])


@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_kernel_of_any_size():
    args, other = (numbers(1, 2, 9), numbers(3, 2, 4)), (numbers(1, 2, 8), numbers(3, 2, 2))
    check(lambda *args: functional.conv1d(*args, padding="same"), *args, dynamic=[[2], [2]], others=[other])


def test_time_first():
    check(lambda *args: torch.conv_tbc(*args, 1), numbers(5, 2, 3), numbers(2, 3, 4), numbers(4))


def test_empty_batch():
    check(nn.Sequential(nn.Conv2d(2, 4, 3), nn.GroupNorm(2, 4), nn.MaxPool2d(2)), torch.ones(0, 2, 6, 6))


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
def test_padding_that_also_crops(mode):
    check(lambda x: functional.pad(x, (3, -2, -1, 2), mode), numbers(1, 2, 5, 6))
