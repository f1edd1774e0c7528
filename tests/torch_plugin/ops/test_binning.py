import pytest
import torch

from tests.torch_plugin.harness import check
from tests.torch_plugin.ops.values import SPECIAL, numbers


def test_values_on_and_beyond_the_edges():
    def count(x):
        fixed = x.histc(4, -1, 1), x.histogram(4, range=(-1, 1)), x.histogram(torch.tensor([-1.0, 0, 2]), density=True)
        return fixed, x[3:-1].histc(7), x[8:10].histc(3), x[8:10].histogram(3)

    check(count, SPECIAL)


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
def test_segments_with_an_empty_one(reduce):
    def pool(x, lengths):
        return [torch.segment_reduce(x, reduce, lengths=lengths, initial=initial) for initial in (None, 2)]

    check(pool, numbers(6, 2), torch.tensor([2, 0, 4]), others=[(numbers(6, 2), torch.tensor([0, 5, 1]))])
