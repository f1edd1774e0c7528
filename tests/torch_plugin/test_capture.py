"""What can be given as a model, its inputs and its dynamic shapes."""

import collections
import copy
import dataclasses
import functools
import types

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim

import onnxport
from onnxport_torch import export
from tests.torch_plugin.harness import check, frozen


def signature(program):
    return [str(each) for each in (*program.report.inputs, *program.report.outputs)]


def op_types(program):
    return [node.op_type for node in program.model.graph]


class Pair(nn.Module):
    def forward(self, x, y, scale=1.0):
        return torch.cat([x, y], 1) * scale


@dataclasses.dataclass(frozen=True)
class Batch:
    tokens: torch.Tensor
    weight: float


Point = collections.namedtuple("Point", "x y")


def test_nested_inputs_and_outputs_are_named_by_their_paths():
    def model(batch, extras, *, holder):
        total = batch.tokens * batch.weight + extras["a"][0] + holder.bias
        return {"sum": total, "none": None, "point": Point(total.sum(), Batch(-total, 2.0))}

    x = torch.randn(3)
    args, kwargs = (Batch(x, 3.0), {"a": [x + 1, "text"]}), {"holder": types.SimpleNamespace(bias=x + 2)}
    program = export(model, args, kwargs=kwargs)
    names = [text.partition(":")[0] for text in signature(program)]
    assert names == ["batch.tokens", "extras.a.0", "holder.bias", "sum", "point.x", "point.y.tokens", "point.y.weight"]
    np.testing.assert_allclose(program(*args, **kwargs)[0], 5 * x + 3, rtol=1e-5, atol=1e-6)


def test_unused_and_repeated_inputs_stay_inputs():
    x = torch.randn(2)
    program = export(lambda a, b, unused: (a - b, a), (x, x, x))
    assert program(torch.ones(2), torch.zeros(2), x)[0].tolist() == [1, 1]


def test_keywords_may_come_in_any_order():
    x, y = torch.randn(2, 1), torch.randn(2, 3)
    program = export(Pair(), kwargs={"y": y, "scale": 2.0, "x": x})
    np.testing.assert_allclose(program(x=x, y=y)[0], torch.cat([x, y], 1) * 2)


BATCH = Dim("batch")


@pytest.mark.parametrize(
    "options",
    [
        {"dynamic_shapes": ({0: BATCH}, {0: BATCH})},
        {"dynamic_shapes": {"x": {0: "batch"}, "y": [Dim.DYNAMIC, None]}},
        {"dynamic_shapes": {"x": {0: Dim.AUTO, 1: Dim.STATIC}, "y": {-2: "batch", 1: 4}}},
        {"dynamic_axes": {"x": {0: "batch"}, "y": [0], "z": {0: "batch"}}},
    ],
)
@pytest.mark.parametrize("rows", [1, 2])
def test_ways_to_say_that_the_batch_is_dynamic(options, rows):
    if rows == 1 and "AUTO" in str(options):
        options = {"dynamic_shapes": {"x": {0: Dim.DYNAMIC}, "y": {-2: "batch", 1: 4}}}
    program = export(Pair(), (torch.randn(rows, 3), torch.randn(rows, 4)), output_names=["z"], **options)
    assert signature(program) == ["x: float32[batch, 3]", "y: float32[batch, 4]", "z: float32[batch, 7]"]
    assert len({probe.sizes["batch"] for probe in program.report.probes}) > 1


def test_shapes_collection():
    x, y, shapes = torch.randn(2, 3), torch.randn(2, 4), torch.export.ShapesCollection()
    shapes[y] = {1: Dim("width")}
    assert signature(export(Pair(), (x, y), dynamic_shapes=shapes))[1] == "y: float32[2, width]"


def test_derived_dimensions():
    half = Dim("half", max=20)
    shapes = ({0: 2 * half}, {0: 2 * half + 1})

    def model(x, y):
        return x.view(-1, 2).sum(1) + torch.arange(x.shape[0] // 2), x + y[1:]

    program = export(model, (torch.randn(6), torch.randn(7)), dynamic_shapes=shapes)
    assert signature(program)[:3] == ["x: float32[2*half]", "y: float32[2*half + 1]", "output.0: float32[half]"]


def test_probes_keep_to_the_stated_range():
    program = export(lambda x: x * 2, torch.randn(5), dynamic_shapes=({0: Dim("n", min=4, max=6)},))
    assert {probe.sizes["n"] for probe in program.report.probes} == {4, 5, 6}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dynamic_shapes": {"w": {0: "n"}}}, "names 'w'.*x, y"),
        ({"dynamic_shapes": ({0: "n"},)}, "does not mirror"),
        ({"dynamic_shapes": ({2: "n"}, None)}, "has 2 axes"),
        ({"dynamic_shapes": ({1: "n"}, {1: "n"})}, "give each its own name"),
        ({"dynamic_shapes": ({1: Dim("n", min=5)}, None)}, "outside the range"),
        ({"dynamic_shapes": ({0: "n"}, None)}, "fixes the dimension 'n' at 2"),
        ({"dynamic_axes": {"input": {0: "n"}}}, "names 'input'"),
        ({"input_names": ["a", "b", "c"]}, "3 names"),
        ({"input_names": ["a"], "output_names": ["a"]}, "used twice"),
        ({"kwargs": {"other": 1}}, "do not fit the model"),
        ({"dynamo": False}, "dynamo=False is not supported"),
        ({"training": torch.onnx.TrainingMode.TRAINING}, "model.eval"),
        ({"custom_translation_table": {torch.add: None}}, "translates"),
        ({"nonsense": 1}, "unknown option"),
    ],
)
def test_arguments_that_cannot_be_honoured(options, message):
    with pytest.raises(onnxport.InputError, match=message):
        export(Pair(), (torch.randn(2, 3), torch.randn(2, 4)), **options)


def test_torchs_defaults_are_accepted(tmp_path):
    options = {"dynamo": True, "export_params": True, "do_constant_folding": True, "verbose": False}
    program = export(nn.Linear(40, 40), torch.randn(1, 40), tmp_path / "m.onnx", opset_version=17, **options)
    assert program.report.verified and program.model.opset_imports[""] == 17


def test_exported_program_keeps_its_dynamic_shapes():
    shapes = {"x": {0: BATCH, 1: 2 * Dim("k")}, "y": {0: BATCH}}
    captured = torch.export.export(Pair(), (torch.randn(2, 4),), {"y": torch.randn(2, 1)}, dynamic_shapes=shapes)
    assert signature(export(captured))[:2] == ["x: float32[x_dim0, 2*x_dim1]", "y: float32[x_dim0, 1]"]
    renamed = export(captured, (torch.randn(3, 6), torch.randn(3, 1)), dynamic_shapes={"y": {0: "rows"}})
    assert signature(renamed)[1] == "y: float32[rows, 1]"
    with pytest.raises(onnxport.InputError, match="was captured for 'y'"):
        export(captured, (torch.randn(3, 6), torch.randn(3, 2)))


def test_inputs_may_be_described():
    program = onnxport.export(nn.Conv2d(3, 2, 3).double(), ["image:batch,3,height=9,8"])
    assert signature(program) == ["image: float64[batch, 3, height, 8]", "output: float64[batch, 2, height - 2, 6]"]


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(50, 8), nn.Linear(8, 50, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, tokens):
        return self.head(self.embed(tokens).tanh())


def test_tied_weights_are_stored_once_and_not_copied():
    model = Tied()
    graph = export(model, torch.tensor([[1, 2]])).model.graph
    (weight,) = (value.const_value for value in graph.initializers.values() if value.const_value.size == 400)
    assert np.shares_memory(weight.numpy(), model.embed.weight.detach().numpy())


def test_layers_are_named_by_module_and_line():
    from onnxport_torch._base.options import TorchOptions
    from onnxport_torch._model import capture

    nodes = list(capture(Tied(), torch.tensor([1]), TorchOptions()).graph)
    assert [node.name for node in nodes] == ["embed/embedding", "tanh", "head/linear"]
    assert all(node.doc_string.startswith("test_capture.py:") for node in nodes)
    assert nodes[1].doc_string.endswith("return self.head(self.embed(tokens).tanh())")
    (node,) = capture(lambda x: x.sin(), torch.ones(1), TorchOptions()).graph
    assert "lambda x: x.sin()" in node.doc_string


def test_functions_may_use_modules():
    layer = nn.Linear(9, 9)
    assert "layer.weight" in export(lambda x: layer(x), torch.randn(2, 9), optimize=False).model.graph.initializers
    assert export(functools.partial(torch.add, alpha=2), (torch.randn(2), torch.randn(2))).report.verified
    assert export(torch.compile(layer), torch.randn(2, 9)).report.verified


def test_the_model_is_left_as_it_was():
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(()))
            self.weight, self.seen, self.count = nn.Parameter(torch.full((2,), 3.0)), [], 0

        def forward(self, x):
            self.calls += 1
            self.count += 1
            self.seen.append(x)
            torch.rand(1)
            return x * self.weight.clamp_(max=1)

    model, x = Counting().eval(), torch.randn(2)
    before, random_state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    notes = export(model, x).report.notes
    torch.testing.assert_close(model.state_dict(), before)
    assert (model.seen, model.count) == ([], 0) and torch.equal(random_state, torch.get_rng_state())
    assert any("writes to 'calls'" in note for note in notes)


@pytest.mark.parametrize("layer", [nn.Dropout(), nn.BatchNorm1d(4), nn.GRU(4, 4, 2, dropout=0.5), nn.RReLU()])
def test_training_mode_is_named(layer):
    with pytest.raises(onnxport.InputError, match=r"training mode, where '0'.*model\.eval\(\)"):
        export(nn.Sequential(layer), torch.randn(3, 4, 4))


def test_training_mode_that_changes_nothing_is_fine():
    assert export(nn.Sequential(nn.Dropout(0), nn.InstanceNorm1d(4)), torch.randn(3, 4, 5)).report.verified


def test_a_failed_capture_names_the_line(capfd):
    def model(x):
        return x if x.sum() > 0 else -x

    with pytest.raises(onnxport.UnsupportedError, match=r"test_capture.py:\d+: return x if .*\n.*generator") as caught:
        export(frozen(model), torch.randn(3))
    assert len(str(caught.value).splitlines()) == 3 and capfd.readouterr() == ("", "")


def test_a_fixed_dimension_names_the_line():
    def model(x):
        return x.reshape(3, 1)

    with pytest.raises(onnxport.InputError, match=r"fixes the dimension 'n' at 3\n.*x.reshape\(3, 1\)"):
        export(model, torch.randn(3), dynamic_shapes=({0: "n"},))


def test_inputs_that_the_model_rejects():
    with pytest.raises(onnxport.InputError, match=r"fails on the example inputs.*shapes"):
        export(nn.Linear(3, 2), torch.randn(2, 4))


@pytest.mark.parametrize(
    "branches",
    [lambda n: n > 100, lambda n: n * 3 > 200, lambda n: n % 2 == 1, lambda n: n == 37, lambda n: n < 5],
)
def test_a_branch_on_a_size_is_noticed(branches):
    with pytest.raises(onnxport.MismatchError) as caught:
        export(frozen(lambda x: x + 1 if branches(x.shape[0]) else x * 2), torch.randn(8), dynamic_shapes=({0: "n"},))
    assert caught.value.report.diagnosis.stage == "capture"


def test_a_narrowed_range_is_noted_without_verification():
    program = export(
        frozen(lambda x: -x if x.shape[0] > 99 else x), torch.randn(8), verify=False, dynamic_shapes=({0: "n"},)
    )
    assert any("'n' is at most 99" in note for note in program.report.notes)
    assert any("holds only for sizes" in note and "x.shape[0] > 99" in note for note in program.report.notes)


def test_a_wrong_translation_is_traced_to_its_layer():
    wrong = onnxport.translates("aten::tanh", override=True)(lambda op, x: op.Sigmoid(x))
    with pytest.raises(onnxport.MismatchError) as caught:
        export(Tied(), torch.tensor([[1, 2]]), plugins=[wrong])
    found = caught.value.report.diagnosis
    assert (found.stage, found.layer) == ("translation", "tanh") and "test_capture.py" in found.location


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_precisions(dtype):
    model = nn.Sequential(nn.Conv1d(2, 4, 3), nn.GELU(), nn.LayerNorm(6), nn.Linear(6, 3), nn.Softmax(-1))
    assert export(model.to(dtype), torch.randn(2, 2, 8, dtype=dtype)).report.verified


@pytest.mark.parametrize(
    "model",
    [
        lambda x: x[: torch.sym_int(x.shape[0] * 0.7)] * 2,
        lambda x: x * x.shape[0] ** -0.5 + x.shape[0] / 4,
        lambda x: x.new_ones(-(-x.shape[0] // 3), x.shape[0] % 4 + 1),
        lambda x: x.new_ones(torch.sym_max(x.shape[0] - 7, 1), x.numel() ** 2),
        lambda x: (x.shape[0], x.shape[0] > 6, x.shape[0] / 3, x.max().item() * 2),
        lambda x: torch.arange((x > 0).sum().item() + 1),
        lambda x: x[x > 0].unsqueeze(0).expand(2, -1).flatten(),
    ],
)
def test_arithmetic_on_sizes(model):
    check(model, torch.randn(6), dynamic=[[0]], others=[(torch.randn(10),), (torch.randn(3),)])


def test_a_random_model_is_compared_by_its_distribution():
    assert export(lambda x: x + torch.randn_like(x), torch.randn(30)).report.verified


def test_squeezing_a_dynamic_axis():
    options = {"args": torch.randn(1, 3), "dynamic_shapes": ({0: "batch"},)}
    assert "squeezes a dynamic axis" in export(lambda x: x.squeeze(), verify=False, **options).report.notes[0]
    with pytest.raises(onnxport.MismatchError):
        export(lambda x: x.squeeze(), **options)


@pytest.mark.parametrize(
    ("model", "args", "message"),
    [
        (nn.Linear, torch.ones(2), "the class Linear"),
        (nn.LazyLinear(2), torch.ones(2), "lazy layers"),
        (nn.Linear(2, 2, device="meta"), torch.ones(2), "meta"),
        (torch.add, (torch.ones(2), np.ones(2)), "from_numpy"),
        (torch.relu, torch.eye(2).to_sparse(), "sparse"),
        (lambda x: None, torch.ones(2), "returns no tensor"),
    ],
)
def test_models_and_inputs_that_cannot_be_used(model, args, message):
    with pytest.raises(onnxport.InputError, match=message):
        export(model, args)


def test_a_program_captured_in_training_mode():
    with pytest.raises(onnxport.InputError, match="training mode"):
        export(torch.export.export(nn.Dropout(), (torch.ones(2),)))
