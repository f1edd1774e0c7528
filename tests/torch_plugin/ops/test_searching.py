import math

import pytest
import torch

from tests.torch_plugin.harness import check
from tests.torch_plugin.ops.values import LARGE, SPECIAL, numbers


@pytest.mark.parametrize("dynamic", [False, True])
def test_search_with_ties_and_nan(dynamic):
    edges = torch.tensor([-math.inf, -1, 0, 0, 0, 1, math.inf, math.nan])
    others = [(torch.arange(float(count)), SPECIAL[:9]) for count in (1, 2, 3, 16, 33)] * dynamic

    def search(edges, points):
        return torch.searchsorted(edges, points), torch.bucketize(points, edges, right=True, out_int32=True)

    check(search, edges, SPECIAL, dynamic=dynamic, others=others)


@pytest.mark.parametrize("values", [LARGE.repeat(2), numbers(4, 5) % 3, torch.tensor([1, math.inf, 1, -0.0, 0])])
def test_unique(values):
    def distinct(x):
        every = {"return_inverse": True, "return_counts": True}
        return x.unique(), x.unique(**every), x.unique(dim=0, **every), x.unique_consecutive(**every)

    check(distinct, values, others=[(torch.ones_like(values),)])


def test_unique_keeps_each_nan():
    check(lambda x: x.unique(), torch.tensor([2, math.nan, 1, 2, math.nan]))


def test_nothing_found():
    def find(x):
        found = x[x > 0]
        return x.nonzero(), torch.where(x), x.nonzero_static(size=3), found.unique(), found.long().bincount()

    check(find, numbers(2, 3), others=[(torch.zeros(2, 3),)])
