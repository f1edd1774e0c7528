import math

import pytest
import torch
from torch.nn import functional

from tests.torch_plugin.harness import check


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_cross_entropy_with_ignored_targets(reduction):
    def losses(x, target, weight):
        return (
            functional.cross_entropy(x, target, reduction=reduction),
            functional.cross_entropy(x, target, weight, reduction=reduction, label_smoothing=0.2),
            functional.cross_entropy(x, x.flip(1).softmax(1), weight, reduction=reduction, label_smoothing=0.2),
        )

    weight = torch.rand(3)
    args = (torch.randn(2, 3, 2), torch.tensor([[0, -100], [2, 1]]), weight)
    all_ignored = (torch.randn(3, 3, 4), torch.full((3, 4), -100), weight)
    check(losses, *args, dynamic=[[0, 2], [0, 1], []], others=[all_ignored])


def test_certain_predictions():
    def losses(x, target):
        return (
            functional.binary_cross_entropy(x.sigmoid(), target, reduction="none"),
            functional.binary_cross_entropy_with_logits(x, target, reduction="none"),
            functional.cross_entropy(x.masked_fill(x < 0, -math.inf), torch.tensor(2)),
        )

    check(losses, torch.tensor([-200.0, -200, 200, 200, 0]), torch.tensor([0, 1, 0, 1, 0.3]))
