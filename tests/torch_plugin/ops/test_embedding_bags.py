import pytest
import torch
from torch.nn import functional

from tests.torch_plugin.harness import check
from tests.torch_plugin.ops.values import numbers


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_empty_bags_and_padding_at_any_size(mode):
    def pool(indices, weight, offsets):
        closed = torch.cat([offsets, offsets.new_full([1], indices.shape[0])])
        return (
            functional.embedding_bag(indices, weight, offsets, mode=mode, padding_idx=-2),
            functional.embedding_bag(indices, weight, closed, mode=mode, include_last_offset=True),
            functional.embedding_bag(indices.expand(2, -1), weight, mode=mode),
        )

    weight = numbers(5, 3)
    args = (torch.tensor([3, 1, 0, 3, 4, 4]), weight, torch.tensor([0, 1, 1, 4, 6]))
    check(pool, *args, dynamic=[[0], [], [0]], others=[(torch.tensor([2, 3, 1]), weight, torch.tensor([0, 0]))])


def test_max_norm():
    def embed(indices, weight):
        return functional.embedding(indices, weight * 0.5, max_norm=3, norm_type=1)

    check(embed, torch.tensor([[3, 1], [0, 3]]), numbers(5, 3))
