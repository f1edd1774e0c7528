"""Numbers that only the run knows: sizes, arithmetic on them, and `.item()`."""

import pytest
import torch
from torch.nn import functional

import onnxport
from tests.torch_plugin.harness import check
from tests.torch_plugin.ops.values import numbers


def check_any_length(function):
    check(function, numbers(6, 4) / 5, dynamic=[[0]], others=[(numbers(length, 4) / 5,) for length in (1, 5, 11)])


def test_arithmetic_is_pythons():
    def model(x):
        size = x.shape[0]
        whole = [size & 5, size | 5, 1 << size, 100 >> size, (3 - size) // 2, size % -4, round(size / 2)]
        return [x + number for number in (*whole, size // 0.75, size % 0.7, (size > 3) & (size < 7))]

    check_any_length(model)


def test_bits_of_an_item():
    check(lambda x: (x + (x.item() & 5), x + (x.item() | 8)), torch.tensor(6), others=[(torch.tensor(-7),)])


def test_rounding_to_decimal_places_is_refused():
    with pytest.raises(onnxport.UnsupportedError, match="decimal places"):
        check_any_length(lambda x: x + round(x.shape[0] / 7, 2))


@pytest.mark.parametrize("number", [lambda size: size, lambda size: size / 4], ids=["int", "float"])
def test_as_an_ops_parameter(number):
    def model(x):
        given = number(x.shape[0])
        activations = [functional.leaky_relu, functional.elu, functional.hardshrink, functional.softshrink]
        return (
            [activation(x, given) for activation in activations],
            [functional.softplus(x, 1, given), functional.rrelu(x, 0.1, given / 1)],
            [torch.linalg.vector_norm(x, given), x.dist(x * 2, given), x.renorm(given, 0, given)],
            [x.var(correction=given), x.histc(4, 1, given + 1)],
        )

    check_any_length(model)


def test_a_norm_whose_order_turns_out_zero():
    check_any_length(lambda x: torch.linalg.vector_norm(x + 0.1, x.shape[0] - 5))


def test_either_of_two_free_sizes_may_broadcast():
    x, mask = numbers(3, 4), numbers(4) > 0
    check(torch.masked_select, x, mask, dynamic=[[1], [0]], others=[(x[:, :1], mask), (x, mask.any()[None])])
