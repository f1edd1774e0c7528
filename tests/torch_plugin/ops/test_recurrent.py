import pytest
import torch
from torch import nn

from tests.torch_plugin.harness import check

LAYERS = {
    "lstm": lambda: nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True),
    "projected": lambda: nn.LSTM(3, 4, 2, bidirectional=True, proj_size=2),
    "projected_without_bias": lambda: nn.LSTM(3, 4, bias=False, proj_size=2),
    "gru": lambda: nn.GRU(3, 4, 2, dropout=0.5),
    "tanh": lambda: nn.RNN(3, 4, bias=False),
    "relu": lambda: nn.RNN(3, 4, nonlinearity="relu", bidirectional=True),
}


@pytest.mark.parametrize("name", LAYERS)
def test_any_length_and_batch(name):
    others = [(torch.randn(7, 1, 3),), (torch.randn(1, 6, 3),)]
    check(LAYERS[name](), torch.randn(2, 5, 3), dynamic=[[0, 1]], others=others)


def test_layer_is_one_node_with_its_weights_ready():
    program = check(nn.GRU(3, 4), torch.randn(5, 2, 3), torch.randn(1, 2, 4))
    assert [node.op_type for node in program.model.graph] == ["GRU", "Squeeze"]


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64])
def test_unbatched_with_a_state_in_other_dtypes(dtype):
    x, output, memory = (torch.randn(*shape, dtype=dtype) for shape in ((5, 3), (2, 4), (2, 4)))
    check(nn.LSTM(3, 4, 2).to(dtype), x, (output, memory))


@pytest.mark.parametrize("cell", [nn.LSTMCell(3, 4), nn.GRUCell(3, 4, bias=False), nn.RNNCell(3, 4, True, "relu")])
def test_cells(cell):
    state = (torch.randn(2, 4), torch.randn(2, 4)) if isinstance(cell, nn.LSTMCell) else torch.randn(2, 4)
    check(cell, torch.randn(2, 3), state)
