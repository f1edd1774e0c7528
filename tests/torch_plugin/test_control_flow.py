"""Higher-order ops, and recurrent layers over sequences of any length."""

import pytest
import torch
from torch import nn
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan, while_loop

from onnxport_torch import export
from tests.torch_plugin.harness import check

WEIGHT = torch.linspace(-1, 1, 9).view(3, 3)


def on_data(x):
    return torch.cond(x.sum() > 0, lambda x: (x @ WEIGHT).relu_(), lambda x: x - x.shape[0], (x,))


def on_a_size(x):
    return torch.cond(x.shape[0] > 5, lambda x: x[:2] * 2, lambda x: x + 1, (x,)).flatten()


def doubling(x):
    return while_loop(lambda n, y: y.abs().sum() < 12, lambda n, y: (n + 1, y * 2), (torch.tensor(0), x))


def counting(x):
    return while_loop(lambda n, y: n < x.shape[0], lambda n, y: (n + 1, y + n), (0, x.clone()))


def recurrence(x):
    def step(state, row):
        state = torch.tanh(state * x[0] + row)
        return state, state * 2

    return scan(step, torch.zeros(3), x, reverse=True)


def by_row(x):
    return map_rows(lambda row, shift: row.softmax(0) + shift, x, x.mean(0))


CASES = {on_data: "If", on_a_size: "If", doubling: "Loop", counting: "Loop", recurrence: "Scan", by_row: "Scan"}


@pytest.mark.parametrize(("model", "op_type"), CASES.items())
def test_higher_order_ops(model, op_type):
    others = [(-torch.rand(7, 3) - 1,), (torch.rand(2, 3),)]
    program = check(model, torch.rand(4, 3), dynamic=[[0]], others=others)
    assert op_type in [node.op_type for node in program.model.graph]


def test_modes_around_a_part_of_the_model():
    layer = nn.Linear(3, 3)

    def model(x):
        with torch.enable_grad(), torch.autocast("cpu", enabled=False):
            x = x.sin()
        with torch.autocast("cpu", torch.float16):
            return layer(x)

    assert export(model, torch.randn(2, 3)).report.outputs[0].dtype == "float16"


@pytest.mark.parametrize(
    ("layer", "op_type"),
    [
        (nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True), "LSTM"),
        (nn.GRU(3, 4), "GRU"),
        (nn.RNN(3, 4), "RNN"),
        (nn.RNN(3, 4, nonlinearity="relu", bias=False), "RNN"),
    ],
)
def test_recurrent_layers_take_any_length(layer, op_type):
    program = export(layer, torch.randn(2, 5, 3), dynamic_shapes=({0: "first", 1: "second"},))
    assert op_type in [node.op_type for node in program.model.graph]
    assert program.report.outputs[0].shape[:2] == ["first", "second"]
    assert "lstm" not in vars(torch._VF)
