import numpy as np
import pytest
import torch

import onnxport_torch
from tests.torch_plugin.harness import Call

COUNT = 20_000
WEIGHTS = torch.tensor([1.0, 0, 5, 2])
DRAWS = {
    "rand": lambda x: torch.rand(x.shape),
    "rand_half": lambda x: torch.rand_like(x, dtype=torch.float16),
    "two_draws": lambda x: torch.randn_like(x) - torch.randn_like(x),
    "uniform": lambda x: x.clone().uniform_(-2, 5),
    "normal": lambda x: torch.normal(x + 3, 2),
    "normal_in_place": lambda x: x.clone().normal_(1, 3),
    "log_normal": lambda x: x.clone().log_normal_(),
    "exponential": lambda x: x.clone().exponential_(3),
    "cauchy": lambda x: x.clone().cauchy_(1, 2),
    "geometric": lambda x: x.clone().geometric_(0.3),
    "bernoulli": lambda x: torch.bernoulli(x + 0.2),
    "bernoulli_in_place": lambda x: x.clone().bernoulli_(0.7),
    "rrelu": lambda x: torch.rrelu(x - 1, training=True),
    "randint": lambda x: torch.randint(-3, 4, x.shape),
    "randint_like": lambda x: torch.randint_like(x, 5),
    "randperm": lambda x: torch.randperm(x.shape[0]).diff(),
    "with_replacement": lambda x: WEIGHTS.multinomial(COUNT, True),
    "with_dynamic_count": lambda x: WEIGHTS.multinomial(x.shape[0], True),
    "without_replacement": lambda x: (x[:, None] + WEIGHTS).multinomial(2)[:, 1],
}


@pytest.mark.parametrize("name", DRAWS)
def test_distribution_is_torchs(name):
    shapes = (({0: torch.export.Dim.AUTO},),)
    program = onnxport_torch.export(Call(DRAWS[name]).eval(), (torch.zeros(5),), dynamic_shapes=shapes, verify=False)
    x = torch.zeros(COUNT)
    (ours,), theirs = program(x.numpy()), DRAWS[name](x).numpy()
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    # The Kolmogorov-Smirnov distance; equal distributions exceed 0.04 once in 10**13 runs.
    below = [np.searchsorted(np.sort(draws), theirs, side="right") / len(draws) for draws in (ours, theirs)]
    assert np.abs(below[0] - below[1]).max() < 0.04
