"""Quantised folders generate in the clients what their graphs do, and `verify` measures them."""

import json
import subprocess

import numpy as np
import onnx
import pytest

import onnxport
import onnxport_transformers
from tests.transformers_plugin import tiny
from tests.transformers_plugin.test_clients import ENVIRONMENTS, JS
from tests.transformers_plugin.test_generating import STEPS, in_genai, prompt

slow = pytest.mark.slow
FILES, JS_TYPES = {"int4": "onnx/model_q4.onnx", "int8": "onnx/model_quantized.onnx"}, {"int4": "q4", "int8": "q8"}
WAYS = [("int4", "onnxruntime"), ("int4", None), ("int8", "onnxruntime"), ("int8", None)]


@pytest.fixture(scope="module", params=[WAYS[0], *(pytest.param(each, marks=slow) for each in WAYS[1:])], ids=str)
def exported(request, tmp_path_factory):
    """The way, the source, the folder, and the tokens that a plain loop over its graph gives."""
    (way, target), folder = request.param, tmp_path_factory.mktemp("quantised")
    source = tiny.saved(folder / "in", tiny.llama(), tiny.tokenizer())
    report = onnxport_transformers.export(source, folder / "out", quantize=way, target=target, verify=False)
    assert [(each.output, each.name) for each in report.measures] == [("logits", "kl")]
    return way, source, folder / "out", tiny.greedy(folder / "out" / FILES[way], {}, prompt()["input_ids"], STEPS)


def test_genai_generates(exported):
    way, _, folder, tokens = exported
    assert in_genai(folder) == tokens
    norms = [each for each in onnx.load(folder / FILES[way]).graph.node if each.op_type.startswith("Skip")]
    assert not any(name for each in norms for name in each.output[1:3])  # Named statistics would be computed.


@slow
def test_transformers_js_generates(exported):
    way, _, folder, tokens = exported
    if not (ENVIRONMENTS / "js").exists():
        pytest.skip("run `scripts/environment js` first")
    script = JS.replace('"fp32"', f'"{JS_TYPES[way]}"').replace(', "Seq2SeqLM"', "")
    command = ["node", "--input-type=module", "-e", script, tiny.TEXTS[0], str(STEPS), folder]
    done = subprocess.run(command, cwd=ENVIRONMENTS / "js", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[-1]) == tokens


@slow
def test_verify_accepts_the_folder_until_a_layer_is_damaged(exported):
    way, source, folder, _ = exported
    assert onnxport_transformers.verify(source, folder).measures[0].name == "kl"
    whole, model = (folder / FILES[way]).read_bytes(), onnx.load(folder / FILES[way])
    scales = [each for each in model.graph.initializer if each.name.endswith("/scales")][-1]
    scales.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(scales) * np.float32(-3), scales.name))
    onnx.save(model, folder / FILES[way])
    with pytest.raises(onnxport.MismatchError, match="kl is"):
        onnxport_transformers.verify(source, folder)
    (folder / FILES[way]).write_bytes(whole)


@slow
@pytest.mark.parametrize("way", FILES)
def test_an_encoder_and_its_decoder_are_measured_together(way, tmp_path):
    report = onnxport_transformers.export(tiny.t5(), tmp_path / "out", processor=tiny.tokenizer(), quantize=way)
    assert report.verified and report.measures[0].name == "kl"
    assert len({each.layer.partition(":")[0] for each in report.narrowing.layers}) == 2
