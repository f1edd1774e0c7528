import pytest
import torch

from tests.torch_plugin.harness import check
from tests.torch_plugin.ops.values import numbers

aten, ALL = torch.ops.aten, None
KEYS = {
    "one": lambda x, i: (ALL, i),
    "neighbours": lambda x, i: (ALL, i[:, None], i),
    "apart": lambda x, i: (i, ALL, i.flip(0)),
    "int32": lambda x, i: (i.int(), i),
    "mask": lambda x, i: (x > 3,),
    "inner_mask": lambda x, i: (ALL, x[0] > 3),
    "mask_and_index": lambda x, i: (x[:, 0, 0] > 0, ALL, i[:1]),
}


@pytest.mark.parametrize("name", KEYS)
def test_read_and_write_at_any_size(name):
    def access(x, index):
        key = KEYS[name](x, index)
        picked = aten.index(x, key)
        return picked, aten.index_put(x, key, x.new_full((), 7)), aten.index_put(x, key, picked * 2)

    others = [(numbers(5, 3, 6), torch.tensor([1, -3])), (-numbers(3, 3, 3).abs(), torch.tensor([0, 1]))]
    check(access, numbers(3, 4, 5), torch.tensor([2, -2, 0]), dynamic=True, others=others)


def test_scalar_indices():
    check(lambda x, i: (x[i], x[:, i], x[True]), numbers(3, 4), torch.tensor(2))


def test_repeated_indices_all_accumulate():
    def accumulate(x, index, values):
        return x.index_put((index, -index), values, True), x.index_put((index,), values[:, None], True)

    check(accumulate, numbers(3, 4), numbers(5000, dtype=torch.int64) % 5 - 2, numbers(5000) % 7)


def test_masks_that_select_nothing():
    def select(x):
        return x.masked_select(x[0] > 0), x.masked_scatter(x > 0, x * 2), x.index_put((x > 0,), x[0, 0], True)

    check(select, numbers(3, 4), dynamic=True, others=[(-torch.ones(2, 5),)])


def test_repeat_interleave_by_counts():
    def repeat(x, counts):
        return x.repeat_interleave(counts, 0), x.repeat_interleave(x.shape[0], 1), torch.repeat_interleave(counts)

    others = [(numbers(4, 3), torch.tensor([0, 0, 3, 0])), (numbers(2, 3), torch.tensor([0, 0]))]
    check(repeat, numbers(3, 2), torch.tensor([2, 0, 1]), dynamic=True, others=others)
