import pytest
import torch

from tests.torch_plugin.harness import check
from tests.torch_plugin.ops.values import LARGE, SPECIAL, pairs


@pytest.mark.parametrize("values", [SPECIAL, LARGE, torch.tensor([False, True])])
def test_comparisons(values):
    def compare(x, y):
        return (
            x == y,
            x != y,
            x < y,
            x <= y,
            x > y,
            x >= y,
            x.logical_xor(y),
            x.isclose(y),
            x.isclose(y, equal_nan=True),
        )

    check(compare, *pairs(values))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int32, torch.int64])
def test_shifts_by_any_amount(dtype):
    shifts = torch.tensor([-1, 0, 1, 7, 8, 31, 32, 62, 63, 64, 100])
    check(lambda x, y: (x << y, x >> y, x << 3, x >> 3, x & y, x | 5, ~x), LARGE[:, None].to(dtype), shifts.to(dtype))


def test_where_keeps_the_other_sides_nan_out():
    check(lambda x: (torch.where(x > 0, x, 0), torch.where(x > 0, x > 1, x < -1)), SPECIAL)
