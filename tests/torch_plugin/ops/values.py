"""Inputs at the edges of what ops take."""

import math

import torch

SPECIAL = torch.tensor(
    [math.nan, -math.inf, -1e30, -90, -2.5, -1, -0.5, -1e-9, -0.0, 0, 1e-9, 0.5, 1, 2, 3.5, 90, math.inf]
)
# Values that float64 cannot hold, so that a detour through it shows.
LARGE = torch.tensor([-(2**63) + 1, -(2**53) - 1, -(2**31) - 1, -7, -1, 1, 2, 7, 2**31 + 1, 2**53 + 1, 2**63 - 1])
# Rows with a NaN in each position, ties and infinities, long enough for vectorised kernels.
AWKWARD_ROWS = torch.tensor(
    [
        [math.nan, 1, 3, 3, -2] * 4,
        [1, 3, 0, 3, -2] * 3 + [0, 1, 2, 3, math.nan],
        [1, 3, math.nan, math.inf, -2] + [0] * 15,
        [2, -math.inf, 2, math.inf, 0] * 4,
        [-math.inf] * 20,
        [math.nan] * 20,
        [1, 3, 0, 3, -2] * 4,
    ]
)


def pairs(values):
    """Two tensors that hold every pair of `values`."""
    return torch.cartesian_prod(values, values).unbind(1)


def numbers(*shape, dtype=torch.float32):
    """Distinct values around zero, in a fixed shuffled order."""
    count = math.prod(shape)
    return (torch.randperm(count, generator=torch.Generator().manual_seed(count)) - count // 3).reshape(shape).to(dtype)
