import pytest
import torch

from tests.torch_plugin.harness import check
from tests.torch_plugin.ops.values import numbers


def write_parts(x):
    y = x.clone()
    y[:, 1::2] = 0
    y[-1] += 2
    y[:, -2:] *= x[:, :2]
    y[..., 0] = x[..., 1]
    return y


SLICES = {
    "slice": lambda x: (x[1:], x[:, -3:-1], x[::2, 1::3], x[:, : x.shape[0]], x[:, -x.shape[0] :], x[-1], x[:, 99:]),
    "narrow": lambda x: (x.narrow(1, -2, 2), x.narrow(1, 1, x.shape[0]), x.narrow(1, -x.shape[0], 2)),
    "split": lambda x: (x.split([1, x.shape[1] - 1], 1), x.chunk(2, 1), x.split(x.shape[1] // 2 + 1, 1)),
    "tensor_split": lambda x: (x.tensor_split(3, 1), x.tensor_split([1, -2], 1)),
    "join": lambda x: (torch.cat([x, torch.empty(0), x[:1]]), torch.stack([x, x], -1)),
    "write": write_parts,
}


@pytest.mark.parametrize("name", SLICES)
def test_any_size(name):
    check(SLICES[name], numbers(4, 8), dynamic=True, others=[(numbers(5, 12),), (numbers(3, 7),)])
