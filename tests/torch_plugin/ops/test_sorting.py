import pytest
import torch

from tests.torch_plugin.harness import check
from tests.torch_plugin.ops.values import AWKWARD_ROWS, LARGE, numbers


@pytest.mark.parametrize("rows", [AWKWARD_ROWS, AWKWARD_ROWS.double(), LARGE.repeat(2, 2), AWKWARD_ROWS > 0])
def test_stable_sort(rows):
    check(lambda x: (x.sort(dim=1, stable=True), x.sort(dim=1, descending=True, stable=True)), rows)


def test_order_statistics_with_nan_and_ties():
    def statistics(x):
        # Which of several equal elements topk and kthvalue point at is left open by torch.
        return x.median(1), x.nanmedian(1).values, x.median(), x.nanmedian(), x.topk(3).values, x.kthvalue(4).values

    check(statistics, AWKWARD_ROWS, dynamic=True, others=[(numbers(2, 5),)])


@pytest.mark.parametrize("interpolation", ["linear", "lower", "higher", "midpoint", "nearest"])
def test_quantiles(interpolation):
    def quantiles(x, q):
        return x.quantile(q, 1, interpolation=interpolation), x.nanquantile(0.3, 1, True, interpolation=interpolation)

    check(quantiles, AWKWARD_ROWS, torch.tensor([0, 0.5, 0.77, 1]))


def test_mode():
    check(lambda x: x.mode(1), numbers(4, 9) % 4, dynamic=True, others=[(numbers(2, 6) % 3,)])


def test_top_k_of_a_dynamic_count():
    check(lambda x: x.topk(x.shape[1] // 2), numbers(2, 8), dynamic=[[1]], others=[(numbers(2, 11),)])
