"""Real models from the Hugging Face Hub, through the command line. Run with `pytest -m pretrained`."""

import json

import numpy as np
import onnxruntime
import pytest
import torch

from tests.test_cli import run

pytestmark = pytest.mark.pretrained
transformers = pytest.importorskip("transformers")
MODELS = {
    "sentence-transformers/all-MiniLM-L6-v2": {"batch", "length"},
    "distilbert/distilgpt2": {"batch", "length"},
    "google-t5/t5-small": {"batch", "length", "decoder_length"},
    "microsoft/resnet-50": {"batch", "height", "width"},
    "google/vit-base-patch16-224": {"batch"},
    "openai/whisper-tiny": {"batch", "decoder_length"},
    "facebook/wav2vec2-base-960h": {"batch", "samples"},
}


@pytest.mark.parametrize("name", MODELS)
def test_exports_and_verifies(name, tmp_path):
    report = json.loads(run("torch", "export", name, "-o", tmp_path / "model.onnx", "--json").stdout)
    assert report["status"] == "verified" and not report["weak_outputs"]
    assert {route["route"] for route in report["routes"]} == {"translator"}
    for dimension in MODELS[name]:
        assert len({probe["sizes"][dimension] for probe in report["probes"]}) > 1


def test_a_text_model_verifies_on_every_runtime(tmp_path):
    runtimes = [f"--runtime={name}" for name in ("onnxruntime", "reference", "tvm", "openvino")]
    arguments = ["sentence-transformers/all-MiniLM-L6-v2", "-o", tmp_path / "model.onnx", "--json", *runtimes]
    report = json.loads(run("torch", "export", *arguments).stdout)
    assert report["status"] == "verified"
    assert len({(probe["runtime"], probe["sizes"]["batch"] > 1) for probe in report["probes"]}) == 2 * len(runtimes)


def test_generation_with_the_cache(tmp_path):
    name, prompt = "distilbert/distilgpt2", [[464, 3797, 3332, 319, 262]]
    run("torch", "export", name, "--cache", "-o", tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    slots = [each for each in session.get_inputs() if each.name.startswith("past_key_values")]
    cache = [np.zeros((1, each.shape[1], 0, each.shape[3]), np.float32) for each in slots]
    tokens, new = list(prompt[0]), prompt
    for _ in range(32):
        feeds = {each.name: past for each, past in zip(slots, cache, strict=True)}
        feeds["input_ids"], feeds["attention_mask"] = np.array(new), np.ones((1, len(tokens)), np.int64)
        feeds["position_ids"] = np.arange(len(tokens))[None, -len(new[0]) :]
        logits, *cache = session.run(None, feeds)
        tokens.append(int(logits[0, -1].argmax()))
        new = [tokens[-1:]]
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    expected = model.generate(torch.tensor(prompt), max_new_tokens=32, do_sample=False, eos_token_id=None)
    assert tokens == expected[0].tolist()
