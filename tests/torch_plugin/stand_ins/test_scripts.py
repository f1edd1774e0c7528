"""TorchScript modules, functions and files."""

from typing import NamedTuple

import pytest
import torch
from torch import Tensor, nn

import onnxport
import onnxport_torch
from tests.torch_plugin import torchscript
from tests.torch_plugin.stand_ins.models import Using, exported, on_batches, op_types

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::torch.jit.TracerWarning"
)


def part(module):
    return Using(lambda run, *inputs: run(*inputs), module)


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(True), nn.MaxPool2d(2), nn.Dropout())
        self.head = nn.Linear(4, 3)

    def forward(self, x):
        y = nn.functional.interpolate(self.body(x), scale_factor=2.0, mode="bilinear")
        y = y.view(y.size(0), 4, y.size(2) * y.size(3)).to(torch.float64).mean(2).float()
        return self.head(y) + torch.ones(x.shape[0], 1, dtype=x.dtype, device=x.device)


WAYS = {
    "script": lambda model, x: torchscript.script(model),
    "trace": lambda model, x: torchscript.trace(model, x, check_trace=False),
    "freeze": lambda model, x: torchscript.freeze(torchscript.script(model)),
}


@pytest.mark.parametrize("way", WAYS)
def test_sizes_stay_dynamic(way):
    x = torch.randn(2, 2, 8, 8)
    exported(part(WAYS[way](Classifier().eval(), x)), (x,), (torch.randn(3, 2, 7, 11),), free=[[0, 2, 3]])


class Sequences(nn.Module):
    def __init__(self):
        super().__init__()
        self.recur, self.attend = nn.LSTM(4, 4, batch_first=True), nn.TransformerEncoderLayer(4, 2, 4, batch_first=True)

    def forward(self, x):
        return self.attend(self.recur(x)[0])


@pytest.mark.parametrize("way", ["script", "trace"])
def test_recurrent_and_attention_layers(way):
    x = torch.randn(2, 3, 4)
    exported(part(WAYS[way](Sequences().eval(), x)), (x,), (torch.randn(3, 6, 4),), free=[[0, 1]])


class Result(NamedTuple):
    value: Tensor
    count: Tensor


class Decisions(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 3)

    def forward(self, x: Tensor, shift: Tensor | None = None) -> Result:
        assert x.abs().max() < 1e6, "too large"
        y = x.clone() if shift is None else x + shift
        if x.sum() > 0 and x.shape[0] < 4:
            y += self.layer(x)
        elif x.shape[0] > 4:
            y = y[:2]
        count = 0
        while y.abs().max() > 1:
            y = y / 2
            count += 1
        return Result(y, torch.tensor(count))


def test_branches_and_loops_on_values():
    calls = [(torch.rand(rows, 3) * scale,) for rows, scale in [(2, 9), (3, -9), (6, 50), (1, 0.1)]]
    program = exported(part(torchscript.script(Decisions().eval())), *calls, free=[[0]])
    assert {"If", "Loop"} <= set(op_types(program))
    assert [each.name for each in program.model.graph.outputs] == ["value", "count"]


def unrolled(x: Tensor, weight: Tensor):
    steps, state = x.unbind(1), torch.zeros(x.size(0), 3)
    states, sums = torch.jit.annotate(list[Tensor], []), []
    for t in range(len(steps)):
        state = torch.tanh(steps[t] + state @ weight) + x[:, t]
        states += [state]
        sums.append(state.sum(1, keepdim=True) * t)
    return torch.stack(states, 1), torch.cat(sums, 1), state


def filled(x: Tensor, weight: Tensor):
    result = torch.zeros_like(x)
    for t in range(1, x.size(1)):
        result[:, t] = result[:, t - 1] @ weight + x[:, t]
    return result


def collected(x: Tensor, weight: Tensor):
    parts = [x]
    for t in range(x.size(1)):
        if x[:, t].sum() < 0:
            continue
        parts.append(x[:, t : t + 1] @ weight)
    return torch.cat(parts, 1)


def early(x: Tensor, weight: Tensor):
    for _ in range(4):
        x = x @ weight
        if x.abs().mean() > 2:
            break
    if x.size(1) > 4:
        return x[:, :4]
    return -x


@pytest.mark.parametrize("function", [unrolled, filled, early, collected])
def test_a_scripted_function_keeps_its_loop(function):
    calls = [(torch.randn(2, length, 3) * scale, torch.randn(3, 3)) for length, scale in [(4, 9), (7, 0.01), (1, 1)]]
    exported(Using(torchscript.script(function)), *calls, free=[[1], []])


def test_a_module_is_verified_and_left_as_it_was():
    module = torchscript.script(Classifier().eval())
    before = dict(module.state_dict(keep_vars=True))
    program = onnxport_torch.export(module, (torch.randn(2, 2, 6, 6),), dynamic_shapes={"x": {0: "batch"}})
    assert program.report.verified
    assert "head.weight" in program.model.graph.initializers
    assert all(each is before[name] for name, each in module.state_dict(keep_vars=True).items())


def test_a_file(tmp_path):
    torchscript.script(Classifier().eval()).save(tmp_path / "model.pt")
    with pytest.raises(onnxport.InputError, match="--allow-pickle"):
        onnxport.export(tmp_path / "model.pt", "x:batch,2,6,6", framework="torch")
    program = onnxport.export(tmp_path / "model.pt", "x:batch,2,6,6", framework="torch", allow_pickle=True)
    assert program.report.verified


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        return x * self.calls


class History(nn.Module):
    def __init__(self):
        super().__init__()
        self.seen = [1.0]

    def forward(self, x):
        self.seen.append(2.0)
        return x * len(self.seen)


class Total(nn.Module):
    def __init__(self):
        super().__init__()
        self.total = torch.zeros(2)

    def forward(self, x):
        return x + self.total.add_(x.sum(0))


@pytest.mark.parametrize(("kind", "name"), [(Counter, "calls"), (History, "seen"), (Total, "")])
def test_state_in_a_script_is_refused(kind, name):
    script = torchscript.script(kind())
    with pytest.raises(onnxport.UnsupportedError, match=f"state from call to call in '{name}"):
        on_batches(part(script), 2)
    torch.testing.assert_close(script(torch.ones(1, 2)), kind()(torch.ones(1, 2)))


def collecting(x: Tensor):
    parts = [x]
    if x.sum() > 0:
        parts.append(-x)
    return parts.pop()


def test_a_refusal_names_the_line_of_the_script():
    with pytest.raises(onnxport.UnsupportedError, match=r"(?s)pop on a list.*at .*parts.pop"):
        on_batches(Using(torchscript.script(collecting)), 2)
