import functools

import pytest
import torch
from torch.nn.functional import interpolate

from tests.torch_plugin.harness import check
from tests.torch_plugin.ops.values import numbers

SIZES = [(3, 5), (41, 23), (10, 70), (2, 9), (94, 46)]
MODES = {
    "nearest": {"mode": "nearest"},
    "nearest-exact": {"mode": "nearest-exact"},
    "bilinear": {"mode": "bilinear"},
    "aligned": {"mode": "bilinear", "align_corners": True},
    "bicubic": {"mode": "bicubic"},
    "bilinear-antialias": {"mode": "bilinear", "antialias": True},
    "bicubic-antialias": {"mode": "bicubic", "antialias": True},
    "aligned-antialias": {"mode": "bicubic", "antialias": True, "align_corners": True},
    "lanczos": {"mode": "lanczos", "antialias": True},
}


@pytest.mark.parametrize("name", ["nearest-exact", "bilinear", "bicubic-antialias"])
def test_any_size(name):
    resize = functools.partial(interpolate, **MODES[name])
    others = [(torch.rand(1, 2, *size),) for size in SIZES]
    options = {"dynamic": [[2, 3]], "others": others, "tolerance": (1e-4, 5e-5)}
    check(lambda x: (resize(x, scale_factor=(0.6, 1.05)), resize(x, (1, 14))), torch.rand(1, 2, 11, 13), **options)


def test_fractional_scales():
    def resized(x):
        scales = [(3, 0.5), (1.05, 2.1)]
        return [interpolate(x, scale_factor=scale, **options) for options in MODES.values() for scale in scales]

    check(resized, torch.rand(1, 2, 7, 9))


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_nearest_picks_torchs_pixel_where_rounding_decides(mode):
    pairs = [(old, new) for old in (2, 14, 26) for new in (22, 41, 46, 82)]
    check(lambda x: [interpolate(x[..., :old], new, mode=mode) for old, new in pairs], numbers(1, 1, 26))


@pytest.mark.parametrize("name", ["nearest", "bilinear", "bicubic"])
def test_doubling_is_one_node(name):
    program = check(lambda x: interpolate(x, scale_factor=2, **MODES[name]), torch.rand(1, 2, 5, 6), dynamic=[[2, 3]])
    assert [node.op_type for node in program.model.graph] == ["Resize"]


@pytest.mark.parametrize("name", ["nearest", "bilinear", "bicubic", "bilinear-antialias", "bicubic-antialias"])
def test_bytes_are_exact(name):
    image = (numbers(1, 3, 17, 20, dtype=torch.int64) % 256).byte()
    check(lambda x: [interpolate(x, size, **MODES[name]) for size in ((7, 9), (30, 20), (19, 47))], image)


def test_nan_stays_local():
    image = torch.rand(1, 1, 20, 20)
    image[0, 0, 9, 4] = torch.nan
    check(lambda x: interpolate(x, scale_factor=0.37, mode="bilinear", antialias=True), image)
