"""An encoder and a decoder that share an embedding, exported as one folder."""

import dataclasses
import json

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import onnxport
from onnxport.plugin import Bundle, capture, export_bundle

WORDS, WIDTH, STEPS = 50, 32, 5
PROMPT = np.int64([[7, 3, 41, 19]])
FILES = ["config.json", "onnx/decoder.onnx", "onnx/encoder.onnx", "onnx/shared.data", "onnxport.json", "words.txt"]


class Encoder(torch.nn.Module):
    def __init__(self, embedding):
        super().__init__()
        self.embedding, self.mix = embedding, torch.nn.Linear(WIDTH, WIDTH)

    def forward(self, tokens):
        return {"memory": torch.tanh(self.mix(self.embedding(tokens))).mean(1)}


class Decoder(torch.nn.Module):
    def __init__(self, embedding):
        super().__init__()
        self.embedding, self.head = embedding, torch.nn.Linear(WIDTH, WORDS)

    def forward(self, token, state):
        state = torch.sin(self.embedding(token) + 3 * state)
        return {"logits": self.head(state), "next_state": state}


def generate(call, carry_state=True):
    state, token, tokens = call("onnx/encoder.onnx", {"tokens": PROMPT})["memory"], np.int64([0]), []
    for _ in range(STEPS):
        step = call("onnx/decoder.onnx", {"token": token, "state": state})
        token, state = step["logits"].argmax(1), step["next_state"] if carry_state else state
        tokens.append(token)
    return {"logits": step["logits"], "tokens": np.concatenate(tokens)}


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    torch.manual_seed(0)
    embedding = torch.nn.Embedding(WORDS, WIDTH)
    encoder, decoder = Encoder(embedding).eval(), Decoder(embedding).eval()

    @torch.no_grad()
    def expected():
        state, tokens = encoder(torch.from_numpy(PROMPT))["memory"], [torch.tensor([0])]
        for _ in range(STEPS):
            logits, state = decoder(tokens[-1], state).values()
            tokens.append(logits.argmax(1))
        return {"logits": logits.numpy(), "tokens": torch.cat(tokens[1:]).numpy()}

    words = tmp_path_factory.mktemp("source") / "words.txt"
    words.write_text("the\nend\n")
    graphs = {
        "onnx/encoder.onnx": capture(encoder, {"tokens": ((1, "length"), "int64")}),
        "onnx/decoder.onnx": capture(decoder, (torch.tensor([0]), torch.zeros(1, WIDTH))),
    }
    return Bundle(graphs, {"config.json": b'{"start": 0}', "words.txt": words}, generate, expected)


def contents(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in sorted(folder.rglob("*")) if file.is_file()}


def mismatch(bundle, folder, **options):
    with pytest.raises(onnxport.MismatchError) as caught:
        export_bundle(bundle, folder, **options)
    return caught.value.report


def test_the_folder_generates_as_the_model_does_and_holds_the_embedding_once(bundle, tmp_path):
    report = export_bundle(bundle, folder := tmp_path / "out", strict=True)
    assert report.verified and "the scenario" in {probe.label for probe in report.probes}
    files = contents(folder)
    assert list(files) == FILES and files["words.txt"] == b"the\nend\n"
    assert json.loads(files["config.json"]) == {"start": 0}
    table = bundle.graphs["onnx/encoder.onnx"].graph.initializers["embedding.weight"].const_value.tobytes()
    assert sum(content.count(table) for content in files.values()) == 1

    def call(name, inputs):
        onnx.checker.check_model(onnx.load(folder / name))
        session = onnxruntime.InferenceSession(folder / name)
        return dict(zip((each.name for each in session.get_outputs()), session.run(None, inputs), strict=True))

    tokens = generate(call)["tokens"].tolist()
    assert tokens == bundle.expected()["tokens"].tolist() and len(set(tokens)) > 1


def test_a_fault_in_one_graph_is_named_and_leaves_the_folder_as_it_was(bundle, tmp_path):
    wrong = onnxport.translates("aten::sin", override=True)(lambda op, x: op.Sin(x) * 1.001)
    report = mismatch(bundle, tmp_path / "out", plugins=[wrong])
    assert "output 'onnx/decoder.onnx: " in report.reason
    assert (report.diagnosis.stage, report.diagnosis.layer) == ("translation", "sin")
    assert not list(tmp_path.iterdir())

    assert export_bundle(bundle, tmp_path / "out", verify=False).status == "skipped"
    before = contents(tmp_path)
    mismatch(dataclasses.replace(bundle, files={"config.json": b"{}"}), tmp_path / "out", plugins=[wrong])
    assert contents(tmp_path) == before


def test_a_fault_in_the_links_shows_only_against_the_expected_results(bundle, tmp_path):
    forgetful = dataclasses.replace(bundle, scenario=lambda call: generate(call, carry_state=False))
    report = mismatch(forgetful, tmp_path / "out")
    assert "output 'scenario: " in report.reason and "even on the original models" in report.diagnosis.detail
    assert not list(tmp_path.iterdir())
    report = export_bundle(dataclasses.replace(forgetful, expected=None), tmp_path / "out")
    assert any("whether it links the graphs rightly" in text for text in report.unseen)


def test_a_lossy_bundle_is_narrower_but_hides_no_fault_in_its_links(bundle, tmp_path):
    assert export_bundle(bundle, tmp_path / "out", lossy=["float16"], budget="cosine=0.999").verified
    weights = onnx.load(tmp_path / "out/onnx/decoder.onnx").graph.initializer
    assert onnx.TensorProto.FLOAT16 in {each.data_type for each in weights}

    def slightly_off(call):
        results = generate(call)
        return results | {"logits": results["logits"] * np.float32(1.0003)}

    report = mismatch(dataclasses.replace(bundle, scenario=slightly_off), tmp_path / "other", lossy=["float16"])
    assert "scenario: logits" in report.reason


@pytest.mark.parametrize(
    ("changes", "options", "error", "message"),
    [
        ({"graphs": {}}, {}, onnxport.InputError, "needs a graph"),
        ({"graphs": {"a.onnx": torch.nn.ReLU()}}, {}, onnxport.InputError, "give what capture"),
        ({"files": {"a.txt": "text"}}, {}, onnxport.InputError, "give bytes, or a Path"),
        ({"files": {"../a.txt": b""}}, {}, onnxport.InputError, "not a path inside the folder"),
        ({}, {"data": "real.npz"}, onnxport.InputError, "does not take the option 'data'"),
        ({"scenario": lambda call: call("absent.onnx", {})}, {}, onnxport.PluginError, "absent.onnx"),
        ({"expected": dict}, {}, onnxport.PluginError, "the scenario gives logits, tokens"),
    ],
)
def test_a_bad_bundle_is_named(changes, options, error, message, bundle, tmp_path):
    with pytest.raises(error, match=message):
        export_bundle(dataclasses.replace(bundle, **changes), tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())
