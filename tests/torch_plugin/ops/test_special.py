import math

import pytest
import torch
from torch import special

from tests.torch_plugin.harness import check
from tests.torch_plugin.ops.values import pairs

POSITIVE = torch.cat([torch.logspace(-8, 2.7, 60), torch.tensor([1.999, 2, 2.08, 2.09, 15.99, 16])]).double()
WIDE = torch.cat([POSITIVE, -POSITIVE, torch.tensor([0, math.nan])])
DECAYING = "i0 i1 i0e i1e modified_bessel_k0 modified_bessel_k1 scaled_modified_bessel_k0 scaled_modified_bessel_k1"
DECAYING += " erfc erfcx log_ndtr"
OSCILLATING = "bessel_j0 bessel_j1 bessel_y0 bessel_y1 spherical_bessel_j0 airy_ai ndtr"


def test_tails_keep_their_digits():
    check(lambda x: [getattr(special, name)(x) for name in DECAYING.split()], WIDE, tolerance=(1e-10, 1e-300))


def test_oscillating_functions():
    # torch's own Airy function is off by 1.6e-6 near -2.2.
    check(lambda x: [getattr(special, name)(x) for name in OSCILLATING.split()], WIDE, tolerance=(0, 2e-6))


def test_infinities():
    names = [*DECAYING.split(), *OSCILLATING.split(), "entr"]
    check(lambda x: [getattr(special, name)(x) for name in names], torch.tensor([math.inf, -math.inf]))


def test_normal_quantile():
    chances = torch.cat([10.0 ** -torch.arange(0.0, 300, 7).double(), torch.linspace(-0.1, 1.1, 25), torch.zeros(1)])
    check(special.ndtri, chances, tolerance=(1e-11, 1e-13))


@pytest.mark.parametrize("function", [special.gammainc, special.gammaincc, special.zeta])
def test_functions_of_two(function):
    values = torch.tensor([-7.5, -2, 0, 1e-3, 0.5, 1, 2, 3.3, 4, 30, 1000, 1010, math.inf], dtype=torch.float64)
    check(function, *pairs(values[:-1] if function is special.zeta else values), tolerance=(1e-8, 1e-300))


def test_polygamma():
    check(
        lambda x: [x.polygamma(order) for order in (1, 2, 5)], torch.tensor([-9.3, -0.4, 0, 0.01, 1, 7, 500]).double()
    )


def test_polynomials_of_mixed_degrees():
    names = [
        "chebyshev_polynomial_t",
        "shifted_chebyshev_polynomial_w",
        "hermite_polynomial_h",
        "legendre_polynomial_p",
    ]
    points, degrees = torch.linspace(-1.5, 1.5, 7).double()[:, None], torch.tensor([-1, 0, 1, 2, 9])
    check(
        lambda x, n: [(getattr(special, name)(x, n), getattr(special, name)(x, 3)) for name in names], points, degrees
    )
