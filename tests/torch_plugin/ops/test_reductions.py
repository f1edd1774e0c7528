import math

import pytest
import torch

from tests.torch_plugin.harness import check
from tests.torch_plugin.ops.values import AWKWARD_ROWS, LARGE, numbers

NAMES = ["sum", "nansum", "prod", "mean", "nanmean", "amax", "amin", "max", "min", "argmax", "argmin", "any", "all"]
NAMES += ["var", "std", "logsumexp", "count_nonzero"]


@pytest.mark.parametrize("name", NAMES)
def test_nan_infinity_and_ties(name):
    reduce = getattr(torch, name)
    check(lambda x, y: (reduce(x, 1), reduce(y, 0)), AWKWARD_ROWS, AWKWARD_ROWS.T)


def test_norms():
    orders = (0, 1, 2, 3, -1, 0.5, math.inf, -math.inf)
    check(lambda x: [torch.linalg.vector_norm(x, order, 1) for order in orders], AWKWARD_ROWS)


@pytest.mark.parametrize("name", ["sum", "prod", "amax", "amin", "max", "min"])
def test_integers_stay_exact(name):
    reduce = getattr(torch, name)
    check(lambda x: (reduce(x, 0), reduce(x, 1)), torch.cartesian_prod(LARGE, LARGE, torch.tensor([0, 3])))


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
def test_selection_that_turns_out_empty():
    def of_positive(x):
        chosen = x[x[:, 0] > 0]
        return chosen.mean(), chosen.sum(0), chosen.sum(1), chosen.prod(), chosen.any(), chosen.all(0), chosen.norm()

    check(of_positive, numbers(4, 3), others=[(-torch.ones(4, 3),)])


def test_counts_follow_dynamic_sizes():
    def moments(x):
        return x.mean((0, 2)), x.var(-1), x.std(correction=0.5), x.logsumexp(0), x.argmax(keepdim=True)

    check(moments, numbers(2, 3, 4), dynamic=True, others=[(numbers(5, 2, 7),)])


def test_mean_is_one_node():
    assert [node.op_type for node in check(lambda x: x.mean(-1), numbers(2, 3), dynamic=[[0]]).model.graph] == [
        "ReduceMean"
    ]
