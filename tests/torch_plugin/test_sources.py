"""The sources that `onnxport torch` takes."""

import dataclasses
import importlib.util
import json
import subprocess
import sys

import pytest
import torch
from torch import nn

import onnxport
from onnxport_torch import export
from tests.test_cli import run

CODE = """
import torch
from torch import nn

def build():
    print("building")
    return nn.Sequential(nn.Linear(4, 3), nn.Dropout())

def with_example():
    return nn.Embedding(7, 3), (torch.tensor([[1, 6]]),)

def seeded():
    torch.manual_seed(0)
    return nn.Linear(4, 3)

def seeded_with_tanh():
    return nn.Sequential(seeded(), nn.Tanh())

def broken():
    return 1 / 0
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "network.py").write_text(CODE)
    yield tmp_path
    sys.modules.pop("network", None)


def exported(*arguments):
    report = json.loads(run("torch", "export", *arguments, "-o", "model.onnx", "--json").stdout)
    assert report["status"] == "verified"
    return {each["name"]: (each["dtype"], *each["shape"]) for each in (*report["inputs"], *report["outputs"])}


@pytest.mark.parametrize("source", ["network.py:build", "network:build"])
def test_factory(folder, source):
    found = exported(source, "--input", "x:batch,4", "--output-name", "y")
    assert found == {"x": ("float32", "batch", 4), "y": ("float32", "batch", 3)}


def test_described_inputs_take_the_examples_dtype(folder):
    assert exported("network.py:with_example")["input"] == ("int64", 1, 2)
    assert exported("network.py:with_example", "--input", "ids:batch,n")["ids"] == ("int64", "batch", "n")


@pytest.mark.parametrize("kind", ["safetensors", "state", "checkpoint"])
def test_weights_are_loaded_and_verify_checks_them(folder, kind):
    state, file = {"0.weight": torch.randn(3, 4), "0.bias": torch.randn(3)}, f"weights.{kind}"
    if kind == "safetensors":
        pytest.importorskip("safetensors.torch").save_file(state, file)
    else:
        torch.save(state if kind == "state" else {"model": {f"module.{k}": v for k, v in state.items()}}, file)
    program = onnxport.export("network.py:build", ["1,4"], "model.onnx", weights=file)
    torch.testing.assert_close(torch.tensor(program(torch.zeros(1, 4))[0][0]), state["0.bias"])
    run("torch", "verify", "network.py:build", "model.onnx", "--weights", file)
    run("torch", "verify", "network.py:build", "model.onnx", code=1)


def test_archive(folder):
    shapes = ({0: torch.export.Dim("batch")},)
    model = nn.Sequential(nn.Linear(4, 3), nn.ReLU(inplace=True))
    torch.export.save(torch.export.export(model, (torch.randn(2, 4),), dynamic_shapes=shapes), "model.pt2")
    assert exported("model.pt2")["output"] == ("float32", "input_dim0", 3)
    assert exported("model.pt2", "--input", "x:batch,4")["x"] == ("float32", "batch", 4)
    assert (
        "was captured for" in run("torch", "export", "model.pt2", "--input", "x:batch,5", "-o", "x.onnx", code=2).stderr
    )


@dataclasses.dataclass
class Holder:
    x: torch.Tensor


class Unpack(nn.Module):
    def forward(self, holder):
        return holder.x + 1


def test_an_archive_with_pickles_needs_consent(folder):
    torch.export.register_dataclass(Holder, serialized_type_name="Holder")
    torch.export.save(torch.export.export(Unpack(), (Holder(torch.randn(2)),)), "model.pt2")
    assert "--allow-pickle" in run("torch", "export", "model.pt2", "-o", "model.onnx", code=2).stderr
    assert "holder.x" in exported("model.pt2", "--allow-pickle")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.pt2", "does not exist"),
        ("absent.py:build", "does not exist"),
        ("network.py", "network.py:build"),
        ("network.py:other", "has no 'other'"),
        ("network.py:broken", "network.py:20"),
        ("network.py:build", "--input"),
        ("network.py:build --input 1,5", "fails on the example inputs"),
        ("network.py:build --cache", "is for a transformers model"),
        ("network.py:build --weights half.pt", "lacks 0.bias"),
        ("network.py:build --weights wide.pt", "size mismatch for 0.bias"),
        ("network.py:build --weights module.pt", "more than tensors"),
        ("half.pt", "--weights half.pt"),
        ("./", "no config.json"),
    ],
)
def test_bad_sources(folder, arguments, message):
    torch.save({"0.weight": torch.ones(3, 4)}, "half.pt")
    torch.save({"0.bias": torch.ones(4)}, "wide.pt")
    torch.save(nn.ReLU(), "module.pt")
    assert message in " ".join(run("torch", "export", *arguments.split(), "-o", "model.onnx", code=2).stderr.split())
    assert not (folder / "model.onnx").exists()


@pytest.mark.parametrize("command", [["export", "model.pt2", "-o", "model.onnx"], ["ops"]])
def test_without_torch(folder, monkeypatch, command):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name, *more: None if name == "torch" else find(name, *more))
    assert "onnxport[torch]" in run("torch", *command, code=2).stderr


def test_loading_the_plugin_imports_nothing_heavy():
    code = "import sys, onnxport_torch._plugin; assert not {'torch', 'numpy', 'onnx'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)


SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8, "vocab_size": 30}


def test_transformers_folder(folder):
    transformers = pytest.importorskip("transformers")
    transformers.BertForMaskedLM(transformers.BertConfig(**SMALL)).save_pretrained("bert")
    found = exported("bert")
    assert list(found) == ["input_ids", "attention_mask", "token_type_ids", "logits"]
    assert found["logits"] == ("float32", "batch", "length", 30)


def test_transformers_cache(folder):
    transformers = pytest.importorskip("transformers")
    config = transformers.MistralConfig(**SMALL, num_key_value_heads=1, sliding_window=6)
    transformers.MistralForCausalLM(config).save_pretrained("decoder")
    found = exported("decoder", "--cache")
    assert found["past_key_values.0.keys"] == ("float32", "batch", 1, "past_length", 8)
    assert found["present.0.values"] == ("float32", "batch", 1, "length + past_length", 8)


def test_a_cache_as_an_argument():
    transformers = pytest.importorskip("transformers")
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**SMALL)).eval()
    with torch.no_grad():
        cache = model(torch.tensor([[1, 2, 3]])).past_key_values
    shapes = {"past_key_values": [[{2: "past"}], [{2: "past"}]]}
    program = export(model, torch.tensor([[4]]), kwargs={"past_key_values": cache}, dynamic_shapes=shapes)
    assert str(program.report.outputs[1]) == "present.0.keys: float32[1, 2, past + 1, 8]"
    assert cache.get_seq_length() == 3


def test_rejected_inputs_are_shown_with_their_flag(folder):
    exported("network.py:build", "-i", "x:2,4")
    for command in (["export", "network.py:build", "-o"], ["verify", "network.py:build"]):
        shown = run("torch", *command, "model.onnx", "-i", "x:2,5", code=2).stderr
        assert "given x: float32[2, 5], which --input sets" in shown


def test_a_mismatch_of_a_factory_points_to_its_weights(folder):
    source = "network.py:build"
    exported(source, "-i", "x:2,4")
    shown = run("torch", "verify", source, "model.onnx", code=1).stdout
    assert "the weights may differ: 2 of the model's 2, such as '0.weight'" in shown and "--weights FILE" in shown
    assert "--option-a weights=FILE" in run("compare", source, "model.onnx", code=1).stdout
    assert "--option-b weights=FILE" in run("compare", "model.onnx", source, code=1).stdout
    run("torch", "record", source, "-i", "x:2,4", "-o", "runs.npz")
    assert "--weights" in run("torch", "export", source, "-o", "other.onnx", "--expected", "runs.npz", code=1).stdout


def test_weights_that_were_given_or_are_the_same_are_not_blamed(folder):
    exported("network.py:seeded", "-i", "x:2,4")
    assert "--weights" not in run("torch", "verify", "network.py:seeded_with_tanh", "model.onnx", code=1).stdout
    torch.save({"weight": torch.ones(3, 4), "bias": torch.ones(3)}, "weights.pt")
    shown = run("torch", "verify", "network.py:seeded", "model.onnx", "--weights", "weights.pt", code=1).stdout
    assert "--weights" not in shown
