import functools

import pytest
import torch

from tests.torch_plugin.harness import check
from tests.torch_plugin.ops.values import LARGE, SPECIAL, pairs

truncating_divide = functools.partial(torch.div, rounding_mode="trunc")
DIVISIONS = [torch.floor_divide, truncating_divide, torch.fmod, torch.remainder]
EXTREMES = [torch.maximum, torch.minimum, torch.fmax, torch.fmin, torch.clamp_min, torch.clamp_max]
OF_FLOATS = [torch.atan2, torch.hypot, torch.logaddexp, torch.logaddexp2, torch.xlogy, torch.special.xlog1py]


@pytest.mark.parametrize("function", [*DIVISIONS, *EXTREMES, *OF_FLOATS, torch.pow, torch.heaviside])
def test_special_values(function):
    # torch's remainders give NaN once the quotient overflows.
    check(function, *pairs(SPECIAL.clamp(min=-1e20).where(SPECIAL.isfinite(), SPECIAL)))


@pytest.mark.parametrize("function", [*DIVISIONS, *EXTREMES, torch.add, torch.mul, torch.gcd])
def test_integers_stay_exact(function):
    check(function, *pairs(LARGE))


@pytest.mark.parametrize("dtype", [torch.int8, torch.int32])
def test_floor_division_of_the_smallest_integer(dtype):
    check(torch.floor_divide, torch.tensor(torch.iinfo(dtype).min, dtype=dtype), torch.tensor([3, -3, 7], dtype=dtype))


def test_integer_one_as_dividend():
    def divide(x):
        one = torch.tensor(1)
        return torch.fmod(one, x), truncating_divide(one, x) * x, 1 // x * x

    check(divide, torch.tensor([1, 2, -3]))


def test_integer_powers_wrap():
    check(lambda x, y: (x**y, x**41, 3**y, x**0), torch.tensor([3, 7, -5, -1, 2]), torch.tensor([39, 45, 25, -3, -1]))


def test_powers_by_numbers():
    check(lambda x: [x**exponent for exponent in (0, 1, 2, 3, -1, -2, 0.5, -0.5, 1.5)], SPECIAL)


def test_clamp_by_numbers():
    check(
        lambda x: (x.clamp(min=0), x.clamp(max=1), x.clamp(2, -2), x.clamp(-1, 1), x.clamp(min=float("nan"))), SPECIAL
    )
    check(lambda x: (x.clamp(min=0), x.clamp(max=2**53 + 1), x.clamp(-3, 3)), LARGE)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_next_after_is_exact(dtype):
    check(torch.nextafter, *pairs(SPECIAL.to(dtype)), tolerance=(0, 0))


def test_tiny_addend_is_kept():
    check(lambda x: torch.log(x + 1e-8), torch.tensor([0.0, 1e-9, 0.5]))


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("dtype", [torch.int64, torch.int8])
def test_an_integer_reciprocal_is_rounded_before_it_is_multiplied(dtype, optimize):
    def model(x, y):
        ones = [x.new_tensor(1), x.new_ones(1), torch.ones_like(x), x.new_full([1], 3) - 2]
        return [torch.div(one, x + index * 10, rounding_mode="trunc") * y for index, one in enumerate(ones)]

    check(
        model,
        torch.tensor([1, 2, -1, 3], dtype=dtype),
        torch.full([4], 99, dtype=dtype),
        dynamic=True,
        optimize=optimize,
    )
