import pytest
import torch

from tests.torch_plugin.harness import check
from tests.torch_plugin.ops.values import AWKWARD_ROWS, LARGE, numbers


@pytest.mark.parametrize("scan", [torch.cumsum, torch.cumprod, torch.cummax, torch.cummin, torch.logcumsumexp])
def test_nan_infinity_and_ties_at_any_size(scan):
    check(lambda x: (scan(x, 0), scan(x, -1)), AWKWARD_ROWS, dynamic=True, others=[(numbers(2, 3),), (numbers(1, 1),)])


def test_integers_stay_exact():
    check(lambda x: (x.cumsum(0), x.cumprod(0), x.cummin(0), x.diff(n=2), (x > 0).cumsum(0), (x > 0).diff()), LARGE)


def test_half_precision_sums_in_float32():
    check(lambda x: x.cumsum(0), torch.ones(3000).half())


def test_selection_that_turns_out_empty():
    check(
        lambda x: [scan(x[x > 0], 0) for scan in (torch.cumsum, torch.cumprod, torch.logcumsumexp)],
        numbers(5),
        others=[(-torch.ones(5),)],
    )


def test_a_long_sum_does_not_drift():
    check(lambda steps: steps.cumsum(0).sin(), torch.full([100_000], 0.1))
