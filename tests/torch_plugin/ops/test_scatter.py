import math

import pytest
import torch

from tests.torch_plugin.harness import check
from tests.torch_plugin.ops.values import numbers


@pytest.mark.parametrize("reduce", ["sum", "prod", "mean", "amax", "amin"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.int64])
def test_reductions_with_and_without_the_target(reduce, dtype):
    def pool(x, index, source):
        return [x.scatter_reduce(0, index, source, reduce, include_self=own) for own in (True, False)]

    x, index, source = numbers(5, dtype=dtype), torch.tensor([2, 0, 2, 2, 0, 3, 3]), -numbers(8, dtype=dtype)
    if dtype.is_floating_point:
        x[0], source[2], source[5] = math.nan, math.nan, math.inf
    check(pool, x, index, source, dynamic=True, others=[(x[:4], index[:3], source[:3])])


def test_no_index_left():
    def pool(x, index):
        kept = index[index > 0]
        return x.index_add(0, kept, x[kept]), x.index_copy(1, kept, x[:, kept]), x.index_fill(1, kept, 9)

    check(pool, numbers(3, 4), torch.tensor([2, 0, 1]), others=[(numbers(3, 4), torch.zeros(3, dtype=torch.int64))])
