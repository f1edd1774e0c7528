import pytest
import torch

from tests.torch_plugin.harness import check
from tests.torch_plugin.ops.entries import ENTRIES
from tests.torch_plugin.ops.values import LARGE, SPECIAL

FUNCTIONS = [getattr(torch, name) for name in ENTRIES["unary"].split() if "." not in name]


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_special_values(dtype):
    check(lambda x: [function(x) for function in FUNCTIONS], SPECIAL.to(dtype))


def test_small_arguments_keep_their_digits():
    check(
        lambda x: (x.expm1(), x.log1p(), x.sinh(), x.tanh(), x.asinh()),
        torch.logspace(-12, -1, 12),
        tolerance=(1e-5, 0),
    )


def test_integers_stay_exact():
    check(lambda x: (x.abs(), -x, x.sign(), x.floor(), x.round(), x.trunc(), x.square(), x.isfinite()), LARGE)


def test_frexp_next_to_powers_of_two():
    powers = 2.0 ** torch.tensor([-1074, -1022, -1, 0, 29, 1023], dtype=torch.float64)
    check(torch.frexp, torch.cat([powers, powers.nextafter(powers * 0), -powers * 1.5]), tolerance=(0, 0))
