"""What verification can ask of the eager model, with a capture or with only an outline."""

import copy

import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest
import torch
from torch import nn
from torch.nn import functional

import onnxport
from onnxport.plugin import Dynamic, InputSpec
from onnxport_torch import export
from onnxport_torch._base.options import TorchOptions
from onnxport_torch._base.watching import Watching
from onnxport_torch._plugin import onnxport_capture, onnxport_outline, onnxport_reference
from onnxport_torch._reference import noise
from tests.torch_plugin import torchscript

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def outline(model, inputs, **options):
    return onnxport_outline("torch", model, inputs, TorchOptions(**options))


def reference_of(model, *inputs, hook=onnxport_capture):
    capture = hook("torch", model, inputs, TorchOptions())
    return onnxport_reference(capture), dict(capture.example)


def drawer():
    generator = np.random.default_rng(0)
    kinds = {"normal": generator.standard_normal, "uniform": generator.random}
    return lambda kind, shape: kinds[kind](shape, dtype=np.float32)


def test_given_draws_give_what_the_file_makes_of_them():
    def model(x):
        return (
            *(torch.randn(3), torch.rand(2, 2), torch.randn_like(x), torch.rand_like(x, dtype=torch.float16)),
            *(torch.normal(x, x * 2), torch.normal(1.0, 3.0, (4,)), x.clone().normal_(2, 5), x.clone().uniform_(-3, 2)),
            *(torch.bernoulli(x), x.clone().bernoulli_(0.3), torch.randint(-4, 9, (20,)), torch.randint_like(x, 7)),
            *(x.clone().exponential_(2), x.clone().log_normal_(), x.clone().cauchy_()),
        )

    x = torch.rand(5, 8)
    file, draw, feeds = export(model, x, verify=False, optimize=False).model, drawer(), {"x": x.numpy()}
    for node in [node for node in file.graph if node.op_type.startswith("Random")]:
        (drawn,) = node.outputs
        given = ir.val(f"draw{len(feeds)}", drawn.dtype, drawn.shape)
        kind = "normal" if "Normal" in node.op_type else "uniform"
        feeds[given.name] = draw(kind, drawn.shape.numpy()).astype(drawn.dtype.numpy())
        file.graph.inputs.append(given)
        node.op_type = "Identity"
        node.attributes.clear()
        node.replace_input_with(0, given)
    results = onnxruntime.InferenceSession(ir.to_proto(file).SerializeToString()).run(None, feeds)
    reference, inputs = reference_of(model, x)
    for result, expected in zip(results, reference.run_with_draws(inputs, drawer()), strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-6, strict=True)


@pytest.mark.parametrize(
    "draws",
    [
        lambda x: torch.poisson(x),
        lambda x: torch.randperm(4),
        lambda x: torch.randn(4, generator=torch.Generator().manual_seed(1)),
        lambda x: torch.manual_seed(5) and torch.randn(4),
    ],
)
def test_other_draws_cannot_be_given(draws):
    reference, inputs = reference_of(lambda x: x + draws(x), torch.ones(4), hook=onnxport_outline)
    assert reference.run_with_draws(inputs, drawer()) is None


def test_attention_without_dropout_draws_nothing():
    reference, inputs = reference_of(lambda x: functional.scaled_dot_product_attention(x, x, x), torch.ones(1, 1, 2, 2))
    np.testing.assert_array_equal(reference.run_with_draws(inputs, None), reference.run(inputs))


TABLE = torch.ones(4, 2)
PRECONDITIONS = [
    (
        lambda i: functional.embedding_bag(torch.tensor([0, 1, 2]), TABLE, i),
        [0, 1, 2],
        [[1, 1, 2], [0, 2, 1], [0, 9, 2]],
    ),
    (lambda i: torch.searchsorted(i, torch.tensor([2])), [1, 1, 3], [[3, 1, 2]]),
    (lambda i: torch.bucketize(torch.tensor([2]), i), [1, 2], [[2, 1]]),
    (lambda i: functional.max_unpool1d(torch.ones(1, 2), i[None], 2), [0, 3], [[0, 4], [-1, 2]]),
    (lambda i: torch.segment_reduce(TABLE, "sum", offsets=i), [0, 1, 4], [[0, 3, 1], [0, 1, 99]]),
    (lambda i: torch.div(i[:1], i[1:], rounding_mode="trunc"), [4, -1], [[-(2**63), -1]]),
    (lambda i: torch.bincount(i), [1, 2], [[1, 2**33]]),
]


@pytest.mark.parametrize(("model", "good", "bad"), PRECONDITIONS)
def test_unchecked_preconditions(model, good, bad):
    for hook in (onnxport_capture, onnxport_outline):
        reference, inputs = reference_of(model, torch.tensor(good), hook=hook)
        np.testing.assert_array_equal(reference.run(inputs)[0], model(torch.tensor(good)))
        for values in bad:
            with pytest.raises(onnxport.RejectedInputError, match=" needs "):
                reference.run({"i": np.array(values)})


@pytest.mark.parametrize("targets", [[1, 3], [0, 1], [-1, 1]])
def test_targets_of_ctc(targets):
    def model(i):
        return functional.ctc_loss(torch.zeros(4, 1, 3), i[None], [4], [2])

    reference, _ = reference_of(model, torch.tensor([1, 2]), hook=onnxport_outline)
    with pytest.raises(onnxport.RejectedInputError, match="targets that are classes"):
        reference.run({"i": np.array(targets)})


def test_preconditions_inside_a_branch():
    def model(i):
        return torch.cond(i.sum() > 0, lambda i: torch.searchsorted(i, i), lambda i: i.clone(), (i,))

    reference, inputs = reference_of(model, torch.tensor([1, 2]))
    assert reference.run(inputs)[0].tolist() == [0, 1]
    assert reference.run_precise(inputs)[0].tolist() == [0, 1]
    with pytest.raises(onnxport.RejectedInputError, match="sorted"):
        reference.run({"i": np.array([2, 1])})


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.mix = nn.Embedding(300, 64), nn.Linear(64, 64)

    def forward(self, tokens):
        rows = self.embed(tokens) + (torch.arange(64) / 7).sin()
        return rows, functional.linear(self.mix(rows), self.embed.weight)


def test_large_weights_are_nudged_alike_without_a_copy(monkeypatch):
    reference, inputs = reference_of(Tied(), torch.arange(20))
    exact = reference.run(inputs)

    def spread():
        return np.array([np.std(a - b) for a, b in zip(reference.run_nudged(inputs, 1), exact, strict=True)])

    def no_copy(op, args, kwargs):
        result = op(*args, **kwargs)
        assert op.is_view or not torch.is_tensor(result) or result.numel() < 300 * 64
        return result

    by_copy = spread()
    monkeypatch.setattr(noise, "MOST_NUDGED", 100)
    with Watching(no_copy):
        on_use = spread()
    assert by_copy.all() and (on_use < 1.5 * by_copy).all() and (by_copy < 1.5 * on_use).all()


@pytest.mark.parametrize("copied", [0, 10**6])
def test_a_precise_run_is_one_in_float64(copied, monkeypatch):
    monkeypatch.setattr(noise, "MOST_WIDENED", copied)
    model, tokens = Tied(), torch.arange(20)
    reference, inputs = reference_of(model, tokens)
    results = reference.run_precise(inputs)
    torch.set_default_dtype(torch.float64)
    try:
        expected = copy.deepcopy(model).double()(tokens)
    finally:
        torch.set_default_dtype(torch.float32)
    torch.testing.assert_close(tuple(map(torch.from_numpy, results)), expected, rtol=1e-12, atol=1e-12)
    assert model.mix.weight.dtype == torch.float32


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 3)

    def forward(self, values, scale: float = 2.0):
        return self.linear(values) * scale if bool(values.sum() > 0) else -values


def doubled(values):
    return values * 2


@pytest.mark.parametrize(
    "build",
    [
        Branching,
        lambda: torchscript.script(Branching()),
        lambda: torchscript.freeze(torchscript.script(Branching().eval())),
        lambda: torchscript.script(doubled),
        lambda: torchscript.trace(doubled, torch.ones(2, 3)),
        lambda: torchscript.trace(Branching(), torch.ones(2, 3)),
        lambda: lambda values: torch.from_numpy(np.sort(values.numpy())),
    ],
)
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_any_callable_has_an_outline(build):
    model = build()
    described = [InputSpec("values", (Dynamic("rows"), 3), ir.DataType.FLOAT)]
    for capture in (
        outline(model, torch.ones(2, 3), dynamic_shapes={"values": {0: "rows"}}),
        outline(model, described),
    ):
        (given,), (output,) = capture.graph.inputs, capture.graph.outputs
        assert (given.name, given.dtype, str(given.shape)) == ("values", ir.DataType.FLOAT, "[rows,3]")
        assert (len(capture.graph), output.name, capture.dynamic["rows"].example) == (0, "output", 2)
        reference = onnxport_reference(capture)
        for x in (torch.rand(4, 3), -torch.rand(1, 3)):
            inputs, expected = {"values": x.numpy()}, model(x).detach()
            for results in (reference.run(inputs), reference.run_nudged(inputs, 0), reference.run_precise(inputs)):
                np.testing.assert_allclose(results[0], expected, atol=1e-5)
        assert reference.trace(inputs, ["output"]) == {}


def test_a_torchscript_file(tmp_path):
    torchscript.script(Branching()).save(path := tmp_path / "model.pt")
    with pytest.raises(onnxport.InputError, match="--allow-pickle"):
        outline(path, ["values:2,3"])
    assert outline(path, ["values:2,3"], allow_pickle=True).files == [str(path)]


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        return x * 2 if self.calls > 3 else x


class Summing(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2, 3))

    def forward(self, x):
        return self.total.add_(x) * 2


@pytest.mark.parametrize("compiled", [lambda model: model, torchscript.script])
@pytest.mark.parametrize(
    ("build", "message"),
    [
        (nn.Dropout, "training mode"),
        (lambda: nn.BatchNorm1d(3), "training mode"),
        (Counting, r"keeps state from call to call in '0\.calls'"),
        (Summing, r"keeps state from call to call in '0\.total'"),
        (lambda: nn.Linear(4, 4), "fails on the example inputs.*shapes"),
    ],
)
def test_what_an_outline_refuses(build, message, compiled):
    model = compiled(nn.Sequential(build()))
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(onnxport.OnnxportError, match=message):
        outline(model, torch.randn(2, 3))
    torch.testing.assert_close(model.state_dict(), before)
    assert getattr(next(model.children()), "calls", 0) == 0


def test_an_outline_in_a_training_mode_that_changes_nothing():
    assert outline(nn.LSTM(3, 3), torch.ones(2, 1, 3)).output_names == ["output.0", "output.1.0", "output.1.1"]


def test_a_file_is_compared_with_a_model_that_cannot_be_captured(tmp_path):
    def model(x):
        return torch.from_numpy(np.sort(x.numpy()))

    x = torch.randn(3, 4)
    export(lambda x: x.sort()[0], x, tmp_path / "right.onnx", verify=False)
    export(lambda x: x.sort(0)[0], x, tmp_path / "wrong.onnx", verify=False)
    assert onnxport.verify(model, tmp_path / "right.onnx", x, framework="torch").verified
    with pytest.raises(onnxport.MismatchError):
        onnxport.verify(model, tmp_path / "wrong.onnx", x, framework="torch")
