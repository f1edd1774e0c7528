import pytest
import torch

from tests.torch_plugin.harness import check

MAKERS = {
    "arange": lambda n: (torch.arange(n), torch.arange(2, 3 * n, 3), torch.arange(n, 0, -2, dtype=torch.float16)),
    "fractional": lambda n: (torch.arange(0, n, 0.3), torch.arange(0.5, n), torch.arange(n / 2)),
    "spaced": lambda n: (torch.linspace(-1, n, 5), torch.linspace(n, 3, 1)),
    "filled": lambda n: (torch.zeros(n, 2), torch.full((2, n), n), torch.eye(n, 3), torch.ones(n, n).tril(n - 3)),
}


@pytest.mark.parametrize("name", MAKERS)
def test_any_size(name):
    check(lambda x: MAKERS[name](x.shape[0]), torch.ones(6), dynamic=True, others=[(torch.ones(11),), (torch.ones(1),)])


def test_long_range_does_not_drift():
    check(lambda x: x + torch.arange(0, 1000, 0.01), torch.zeros(()), tolerance=(2e-7, 0))
