import itertools
import math

import pytest
import torch
from torch.nn import functional

from tests.torch_plugin.harness import check
from tests.torch_plugin.ops.values import AWKWARD_ROWS, numbers

OTHERS = [(numbers(1, 2, *size),) for size in ((5, 6), (7, 8), (17, 13))]


def check_any_size(function, **options):
    check(function, numbers(2, 2, 10, 11), dynamic=[[0, 2, 3]], others=OTHERS, **options)


@pytest.mark.parametrize("opset", [13, 22])
def test_ceil_mode(opset):
    def pool(x):
        windows = [(2, 2, 1), (3, 2, 1), (2, 3, 0)]
        largest = [functional.max_pool2d(x, *window, dilation, True) for window in windows for dilation in (1, 2)]
        options = itertools.product(windows, [False, True])
        return largest, [functional.avg_pool2d(x, *window, True, counts_pads) for window, counts_pads in options]

    check_any_size(pool, opset_version=opset)


def test_divisor_and_integers():
    check_any_size(lambda x: (functional.avg_pool2d(x, 3, 2, 1, True, True, 5), functional.avg_pool2d(x.long(), 3, 2)))


def test_norm():
    check_any_size(lambda x: functional.lp_pool2d(x, 2, 3, 2, ceil_mode=True))


def test_adaptive():
    def pool(x):
        averages = [functional.adaptive_avg_pool2d(x, size) for size in (1, (3, 4), (None, 1), (x.shape[3], 2))]
        return averages, [functional.adaptive_max_pool2d(x, size) for size in (1, (12, 4))]

    check_any_size(pool)


def test_unpooling_by_indices():
    def restore(x):
        largest, indices = functional.max_pool2d(x, 3, 2, 1, ceil_mode=False, return_indices=True)
        return indices, functional.max_unpool2d(largest, indices, 3, 2, 1, x.shape[2:])

    check_any_size(restore)


def test_indices_of_nan_infinity_and_ties():
    def pool(x):
        adaptive = functional.adaptive_max_pool2d(x, (3, 6), True), functional.adaptive_avg_pool1d(x, 7)
        return functional.max_pool2d(x, (2, 3), 2, 1, (1, 2), True, True), adaptive

    check(pool, AWKWARD_ROWS[None])


def test_padding_never_wins():
    check(lambda x: functional.max_pool1d(x, 2, 1, 1, 3, True), torch.tensor([[-1e30, -5, -math.pi, -7, -2]]))


def test_everyday_pools_are_one_node():
    def pool(x):
        x = functional.avg_pool2d(functional.max_pool2d(x, 3, 2, 1), 2, ceil_mode=True)
        return functional.adaptive_avg_pool2d(functional.adaptive_avg_pool2d(x, 2), 1)

    program = check(pool, numbers(2, 2, 14, 14), dynamic=[[0]])
    assert [node.op_type for node in program.model.graph] == ["MaxPool", *["AveragePool"] * 2, "GlobalAveragePool"]
