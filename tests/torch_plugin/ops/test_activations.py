import pytest
import torch
from torch.nn import functional

from tests.torch_plugin.harness import check
from tests.torch_plugin.ops.values import SPECIAL

NAMES = (
    "relu relu6 selu elu celu leaky_relu rrelu hardtanh hardsigmoid hardswish softplus logsigmoid hardshrink softshrink"
)
NAMES += " silu mish"


@pytest.mark.parametrize("name", NAMES.split())
def test_special_values(name):
    check(getattr(functional, name), SPECIAL)


def test_options():
    def activate(x):
        return (
            functional.softplus(x, 2, 1),
            functional.softplus(x, -1),
            functional.celu(x, -2),
            functional.elu(x, -2),
            functional.threshold(x, 0.5, 7),
            functional.gelu(x, approximate="tanh"),
            torch.ops.aten.elu(x, 2, 3, 0.5),
        )

    check(activate, torch.linspace(-5, 5, 21))


def test_gelu_is_one_node():
    assert [node.op_type for node in check(functional.gelu, torch.randn(3)).model.graph] == ["Gelu"]
