"""In-place ops, on their own tensors, through aliases, and on inputs and buffers."""

import pytest
import torch
from torch import nn
from torch.export import ExportedProgram

import onnxport
from onnxport_torch import export
from tests.torch_plugin.harness import Call, check


def chain(x):
    y = x * 2
    y += x
    y.relu_().masked_fill_(x > 1, 3.0)
    y[x < -1] = 5.0
    return y


def wider_operand(x):
    return x.half().mul_(x.double()), x.clone().lt_(0), x.clone().zero_(), x.int().copy_(x[0] * 4), (x * 1).fill_(2)


def through_a_spent_view(x):
    return (x + 1).view(-1).mul_(2)


def into_a_slice(x):
    y = torch.zeros_like(x)
    y[:, 1:] = x[:, :-1]
    return y


def under_a_view(x):
    y = x + 1
    row = y[0]
    y.mul_(3)
    return row


def through_an_op_that_returns_its_input(x):
    y = x + 1
    torch.dropout(y, 0.5, False).type_as(x).contiguous().t().add_(1)
    return y


def through_split(x):
    y = x + 1
    y.chunk(2, 1)[1].neg_()
    return y


def inside_a_grad_mode(x):
    y = x + 1
    with torch.enable_grad():
        y[0].add_(1)
    return y


def of_the_shape(x):
    return (x + 1).t_().unsqueeze_(0)


def into_out(x):
    y = torch.empty_like(x)
    torch.add(x, 1, out=y)
    return y


SAFE = [chain, wider_operand, through_a_spent_view]
ALIASED = [into_a_slice, under_a_view, through_an_op_that_returns_its_input, through_split, inside_a_grad_mode]


@pytest.mark.parametrize("model", [*SAFE, *ALIASED, of_the_shape, into_out])
def test_writes(model):
    check(model, torch.randn(3, 4), dynamic=[[0]], others=[(torch.randn(5, 4),)], fallback=True)


@pytest.mark.parametrize("model", SAFE)
def test_safe_writes_need_no_second_capture(model, monkeypatch):
    monkeypatch.delattr(ExportedProgram, "run_decompositions")
    assert export(model, torch.randn(3, 4)).report.verified


def test_writes_in_a_saved_program(tmp_path):
    torch.export.save(torch.export.export(Call(under_a_view), (torch.randn(3, 4),)), tmp_path / "model.pt2")
    assert onnxport.export(tmp_path / "model.pt2").report.verified


@pytest.mark.parametrize("model", [lambda x: x.add_(1) * 2, lambda x: (x[0].add_(1), x * 2)[1]])
def test_a_write_to_an_input_is_noted(model):
    x = torch.zeros(2, 2)
    assert any("writes to its input 'x'" in note for note in export(model, x).report.notes)
    assert not x.any()


@pytest.mark.parametrize("assigns", [False, True])
def test_state_in_a_buffer_is_refused(assigns):
    class Accumulating(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(2))

        def forward(self, x):
            self.total = self.total + x if assigns else self.total.add_(x)
            return self.total * 2

    with pytest.raises(onnxport.UnsupportedError, match="keeps state from call to call in 'total'"):
        export(Accumulating(), torch.ones(2), verify=False)
