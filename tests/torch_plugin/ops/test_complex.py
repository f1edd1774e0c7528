import math

import pytest
import torch
from torch.nn import functional

from tests.torch_plugin.harness import check


def write_corner(z):
    spectrum = torch.zeros(z.shape[0], 6, dtype=z.dtype)
    spectrum = spectrum.slice_scatter(z[:, :2], 1, 0, 2)
    return spectrum.masked_fill(spectrum.real < 0, 2 - 1j)


FUNCTIONS = {
    "arithmetic": lambda z, x: (z + x, x - z, 2j - z, z.add(z, alpha=1j), z * z.conj(), z * x, z / x, x / z, -z / 3j),
    "functions": lambda z, x: (z.abs(), z.angle(), z.sgn(), z.exp(), z.log(), z.sqrt(), z.sin(), z.cos(), z.rsqrt()),
    "powers": lambda z, x: (z**2, z**-1.5, z**z, 2**z, x**1j, z.square(), z.reciprocal(), (x * 1j).exp()),
    "views": lambda z, x: (z.mH, z.flatten()[1::2], z[..., None].expand(-1, -1, 2), z.flip(-1), z.split(2, -1), z[-1]),
    "joins": lambda z, x: (torch.cat([z, x]), torch.stack([z, z], -1), z.where(x > 0, x), functional.pad(z, (1, 2))),
    "sums": lambda z, x: (z.sum(), z.mean(-1), z.cumsum(-1), torch.linalg.vector_norm(z, 1, -1), z.roll(1, -1)),
    "products": lambda z, x: (z @ z.mT, torch.einsum("ij,ik,il->jkl", z, z, z), functional.linear(z, z, z[:, 0])),
    "convolution": lambda z, x: functional.conv1d(z[:, None], z[:2, None, :2], z[0, :2]),
    "conversions": lambda z, x: (z.cdouble(), x.cfloat(), z.bool(), z.imag, torch.ones_like(z), torch.polar(x, x)),
    "comparisons": lambda z, x: (z == z.real, z != 0, (z / x.round()).isfinite(), (z * math.nan).isnan()),
    "writes": lambda z, x: write_corner(z),
}


def operands(rows):
    return torch.randn(rows, 4, dtype=torch.complex64), torch.randn(rows, 4)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_any_size(name):
    check(FUNCTIONS[name], *operands(3), dynamic=[[0], [0]], others=[operands(5)])


def test_zero_and_extreme_sizes():
    z = torch.tensor([0, 1e30 + 1e30j, 1e-30j, -4, -4 - 1e-20j])
    check(lambda z: (z.abs(), z.sgn(), z.sqrt(), z[1:] / z[1:], z[:1] ** 0, z[:1] ** 1.5), z)


def test_rotary_embedding_stays_small():
    def rotate(x, angles):
        pairs = torch.view_as_complex(x.reshape(2, 3, 2))
        return torch.view_as_real(pairs * torch.polar(torch.ones(3), angles)[None]).flatten(1)

    program = check(rotate, torch.randn(2, 6), torch.randn(3))
    assert [node.op_type for node in program.model.graph].count("Concat") == 1
