"""A model whose results depend on earlier calls is refused, wherever it keeps its state."""

import collections
import copy
import dataclasses
import itertools
import types

import numpy as np
import pytest
import torch
from torch import nn

import onnxport
from onnxport_torch import export

CALLS = 0


class Keeping(nn.Module):
    def __init__(self, state, step):
        super().__init__()
        self.state, self.step = state, step

    def forward(self, x):
        return self.step(self, x)


@dataclasses.dataclass(slots=True)
class Slotted:
    count: int = 0


def counting(effect, step=1):
    def forward(self, x):
        self.state += step
        return x * effect(self.state)

    return forward


def nested(self, x):
    self.state["inner"][0].count += 1
    return x * self.state["inner"][0].count


def in_an_array(self, x):
    self.state[0] += 1
    return x * float(self.state[0])


def first_input(self, x):
    return x - self.state.setdefault("first", x)


def first_length(self, x):
    return x / self.state.setdefault("length", x.shape[0])


STATEFUL = {
    "int": (0, counting(lambda n: n)),
    "float": (1.0, counting(lambda n: n, 0.5)),
    "seventh call": (0, counting(lambda n: 1 + (n % 7 == 0))),
    "after a warm-up": (0, counting(lambda n: 1 + (n > 50_000))),
    "one late call": (0, counting(lambda n: 1 + (n == 1234))),
    "countdown": (5000, counting(lambda n: 1 + (n < 0), -1)),
    "list": ([], lambda self, x: self.state.append(x) or sum(self.state)),
    "long list": ([], lambda self, x: self.state.append(1) or x * (1 + (len(self.state) > 900))),
    "set": (set(), lambda self, x: self.state.add(len(self.state)) or x * len(self.state)),
    "deque": (collections.deque(maxlen=2), lambda self, x: self.state.append(x) or self.state[0] + x),
    "object": ({"inner": [types.SimpleNamespace(count=0)]}, nested),
    "slots": ({"inner": [Slotted()]}, nested),
    "array": (np.zeros(1), in_an_array),
    "first input": ({}, first_input),
    "first length": ({}, first_length),
}


@pytest.mark.parametrize("kind", STATEFUL)
def test_state_in_an_attribute(kind):
    state, step = STATEFUL[kind]
    model = nn.Sequential(Keeping(copy.deepcopy(state), step)).eval()
    with pytest.raises(onnxport.UnsupportedError, match=r"keeps state from call to call in '0\.state"):
        export(model, torch.randn(3), dynamic_shapes=({0: "n"},), verify=False)
    assert model[0].state == state


def test_state_in_an_iterator():
    with pytest.raises(onnxport.UnsupportedError, match="in 'state'"):
        export(Keeping(itertools.count(1), lambda self, x: x * next(self.state)), torch.ones(2), verify=False)


def test_state_in_a_closure_a_global_or_a_class():
    count = 0

    def closure(x):
        nonlocal count
        count += 1
        return x * count

    def helper():
        global CALLS
        CALLS += 1
        return CALLS

    class Shared(nn.Module):
        total = 0

        def forward(self, x):
            return x * self.advance()

        def advance(self):
            type(self).total += 1
            return self.total

    for model, name in ((closure, "count"), (lambda x: x * helper(), "CALLS"), (Shared(), "Shared.total")):
        with pytest.raises(onnxport.UnsupportedError, match=f"in '{name}'"):
            export(model, torch.ones(2), verify=False)
    assert (count, CALLS, Shared.total) == (0, 0, 0)


@pytest.mark.parametrize("step", [lambda weight: weight.mul_(2), lambda weight: setattr(weight, "data", weight * 2)])
def test_state_in_a_parameter(step):
    model = Keeping(nn.Parameter(torch.ones(2)), lambda self, x: (step(self.state), x * self.state)[1])
    with pytest.raises(onnxport.UnsupportedError, match="keeps state from call to call in 'state'"):
        export(model.eval(), torch.ones(2), verify=False)
    assert model.state.tolist() == [1, 1]


def growing_table(self, x):
    if "table" not in self.state or self.state["table"].shape[0] < x.shape[0]:
        self.state["table"] = torch.arange(x.shape[0]).sin()
    return x + self.state["table"][: x.shape[0]]


@pytest.mark.parametrize(
    ("state", "step"),
    [
        (0, counting(lambda n: 2)),
        ({}, growing_table),
        ([], lambda self, x: self.state.append(x) or x + torch.randn_like(x)),
    ],
)
def test_changes_that_leave_the_results_alone(state, step):
    model = Keeping(copy.deepcopy(state), step).eval()
    report = export(model, torch.randn(30), dynamic_shapes=({0: "n"},)).report
    assert report.verified and any("changes 'state" in note for note in report.notes)
    assert model.state == state


def test_a_model_that_changes_nothing_is_not_called():
    def only_traced(x):
        assert torch.compiler.is_exporting()
        return x

    assert export(
        nn.Sequential(nn.GRU(2, 2), Keeping([1], lambda _, x: only_traced(x[0]))), torch.ones(1, 2), verify=False
    )
