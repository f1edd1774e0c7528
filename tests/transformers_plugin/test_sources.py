"""What users give: folders, adapters, dtypes, their own data, and what is wrong with any of them."""

import json
import shutil

import numpy as np
import onnx
import pytest
import torch
import transformers as tf
from typer.testing import CliRunner

import onnxport
import onnxport_transformers
from onnxport._cli.app import build_app
from tests.transformers_plugin import tiny
from tests.transformers_plugin.tiny import TEXT, TEXTS, made

CLOSE = ["--rtol", "1e-4", "--atol", "1e-4"]


def command(*words):
    return CliRunner().invoke(build_app(), list(map(str, words)))


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def classifier(**changes):
    return made(tf.BertForSequenceClassification, **TEXT | changes)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("classifier")
    source = tiny.saved(folder / "in", classifier(), tiny.tokenizer())
    done = command("transformers", "export", source, "-o", folder / "out", "--report", folder / "report.json", *CLOSE)
    assert done.exit_code == 0 and json.loads((folder / "report.json").read_text())["status"] == "verified", done.output
    return folder


@pytest.fixture
def source(exported, tmp_path):
    return shutil.copytree(exported / "in", tmp_path / "in")


@pytest.fixture
def out(exported, tmp_path):
    return shutil.copytree(exported / "out", tmp_path / "out")


def test_verify_takes_the_users_text_and_sees_another_model_or_tokenizer(source, out, tmp_path):
    (tmp_path / "texts.txt").write_text("one two\r\n\r\nthree, four and five\r\nsix\r\n", encoding="utf-16")
    done = command(
        "transformers", "verify", source, out, "--data", tmp_path / "texts.txt", "--text", "7", "--json", *CLOSE
    )
    assert done.exit_code == 0 and json.loads(done.stdout)["probes"][0]["sizes"]["batch_size"] == 4

    edit(out / "tokenizer_config.json", padding_side="left")
    done = command("transformers", "verify", source, out, *CLOSE)
    assert done.exit_code == 4 and "'tokenizer_config.json' is not as the export writes it" in done.output

    model = classifier()
    model.classifier.bias.data += 0.01
    with pytest.raises(onnxport.MismatchError, match=r"onnx/model\.onnx: logits"):
        onnxport_transformers.verify(tiny.saved(source, model), out, rtol=1e-4, atol=1e-4)


def test_quantised_files_stand_beside_the_float_ones_of_the_same_model_only(source, out):
    def files():
        return sorted(each.name for each in (out / "onnx").iterdir())

    onnxport_transformers.export(source, out, quantize="int8", verify=False)
    assert files() == ["model.onnx", "model_quantized.onnx"]
    onnxport_transformers.export(classifier(hidden_act="relu"), out, external_data=True, verify=False)
    assert files() == ["model.onnx", "model.onnx_data"]
    listed = json.loads((out / "config.json").read_text())["transformers.js_config"]
    assert listed == {"use_external_data_format": {"model.onnx": 1}}


@pytest.mark.parametrize("dtype", [pytest.param("float16", marks=pytest.mark.slow), "bfloat16"])
def test_the_dtype_that_is_asked_for_is_kept(dtype, tmp_path):
    report = tiny.export(tiny.llama(), tmp_path / "out", dtype=dtype, rtol=0.1, atol=0.1)
    assert report.verified and {each.dtype for each in report.outputs} == {dtype}
    weights = [each for each in onnx.load(tmp_path / "out/onnx/model.onnx").graph.initializer if len(each.dims) == 2]
    assert {each.data_type for each in weights if np.prod(each.dims) > 512} == {
        getattr(onnx.TensorProto, dtype.upper())
    }
    assert json.loads((tmp_path / "out/config.json").read_text())["dtype"] == dtype


def adapted(base, folder, **settings):
    peft = pytest.importorskip("peft")
    return peft.get_peft_model(
        base.from_pretrained(folder, num_labels=3), peft.LoraConfig(init_lora_weights=False, **settings)
    ).eval()


def test_a_lora_and_its_own_classifier_are_merged_into_the_base(tmp_path):
    base = tiny.saved(tmp_path / "base", made(tf.BertModel, **TEXT), tiny.tokenizer())
    model = adapted(tf.BertForSequenceClassification, base, task_type="SEQ_CLS")
    adapter = tiny.saved(tmp_path / "adapter", model)
    moved = base.rename(tmp_path / "moved")
    with pytest.raises(onnxport.InputError, match="name it with --base"):
        tiny.export(adapter, tmp_path / "out")
    assert tiny.export(adapter, tmp_path / "out", base=str(moved)).verified
    inputs = tiny.tokenizer()(TEXTS, padding=True, return_tensors="pt")
    actual = tiny.run(tmp_path / "out/onnx/model.onnx", inputs)["logits"]
    np.testing.assert_allclose(actual, model(**inputs).logits.detach(), atol=1e-4)
    assert len(json.loads((tmp_path / "out/config.json").read_text())["id2label"]) == 3


@pytest.mark.filterwarnings("ignore")
def test_a_lora_that_a_merge_would_change_is_refused(tmp_path):
    model = adapted(tf.LlamaForCausalLM, tiny.saved(tmp_path / "base", tiny.llama()), target_modules=["lm_head"])
    with pytest.raises(onnxport.UnsupportedError, match="tied"):
        tiny.export(model, tmp_path / "out")


@pytest.mark.parametrize("library", ["transformers", "torch"])
def test_a_config_cannot_name_a_kernel(library, source, tmp_path):
    kernel = "no-such-folder/kernel"
    edit(
        source / "config.json",
        attn_implementation=kernel,
        _attn_implementation_internal=kernel,
        experts_implementation=kernel,
    )
    edit(source / "config.json", auto_map={"AutoModelForSequenceClassification": "own.Model"})
    (source / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    done = command(library, "export", source, "-o", tmp_path / "new", "--no-verify")
    assert done.exit_code == 0 and not (tmp_path / "ran").exists(), done.output
    if library == "transformers":
        assert not {"attn_implementation", "auto_map"} & json.loads((tmp_path / "new/config.json").read_text()).keys()
    else:
        assert "onnxport transformers export" in done.output


def pickled(folder):
    (folder / "model.safetensors").unlink()
    torch.save(classifier().state_dict(), folder / "pytorch_model.bin")


def writing(name, content):
    return lambda folder: (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))


@pytest.mark.parametrize(
    ("damage", "words", "message"),
    [
        (writing("config.json", "{"), [], "is not valid JSON"),
        (writing("config.json", []), [], "does not hold a JSON object"),
        (writing("config.json", {}), [], "has no model_type"),
        (lambda folder: edit(folder / "config.json", model_type="own", auto_map={}), [], "does not run the code"),
        (lambda folder: edit(folder / "config.json", architectures=None), [], "name one with --task: "),
        (lambda folder: edit(folder / "config.json", hidden_size="wide"), [], "transformers cannot load"),
        (writing("model.safetensors", "cut"), [], "transformers cannot load"),
        (writing("tokenizer.json", "{}"), [], "cannot load the preprocessor"),
        (writing("model_index.json", {}), [], "onnxport diffusers export"),
        (writing("model.safetensors.index.json", {"weight_map": {"w": "../w.safetensors"}}), [], "not inside"),
        (writing("modules.json", [{"path": "../other", "type": "x"}]), [], "not inside"),
        (writing("modules.json", [{"path": "", "type": "own.Module"}]), [], "names the code 'own.Module'"),
        (pickled, [], "--allow-pickle"),
        (lambda folder: (folder / "config.json").unlink(), [], "has no config.json"),
        (None, ["--task", "dancing"], "there is no task 'dancing'"),
        (None, ["--task", "question-answering"], "has no weights for qa_outputs"),
        (None, ["--task", "detection"], "has no object-detection for models of the type 'bert'"),
        (None, ["--task", "sentence-similarity"], "its pooling is not known"),
        (None, ["--dtype", "int8"], "choose from: float32"),
        (None, ["--revision", "main"], "is a folder"),
        (None, ["--data", "absent.txt"], "does not exist"),
        (writing("empty.txt", " \n"), ["--data", "in/empty.txt"], "holds no text"),
        (writing("a.png", "text"), ["--data", "in/a.png"], "is not an image"),
        (writing("a.wav", "RIFF"), ["--data", "in/a.wav"], "is not an uncompressed WAV"),
        (lambda folder: tiny.picture().save(folder / "a.png"), ["--data", "in/a.png"], "reads text, and no image"),
        (None, ["-o", "in"], "which no export wrote"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(damage, words, message, source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if damage:
        damage(source)
    done = command("transformers", "export", "in", "-o", "out", *words)
    assert done.exit_code == 2 and message in done.output, done.output
    assert [each.name for each in tmp_path.iterdir()] == ["in"]


def test_a_users_sound_is_mixed_down_and_resampled(tmp_path):
    from scipy.io import wavfile

    from onnxport_transformers._samples.given import read_given
    from onnxport_transformers._samples.preprocessing import _resampled

    def tone(rate):
        return 0.5 * np.sin(2 * np.pi * 440 * np.arange(rate) / rate)

    wavfile.write(tmp_path / "a.wav", 44100, (np.stack([tone(44100)] * 2, 1) * 2**15).astype(np.int16))
    (sound,) = read_given([tmp_path], None).sounds
    np.testing.assert_allclose(_resampled(sound, 16000)[50:-50], tone(16000)[50:-50], atol=2e-3)


@pytest.mark.slow
def test_a_batch_writes_a_folder_for_each_model_and_skips_it_the_next_time(source, tmp_path):
    (tmp_path / "store").mkdir()
    source.rename(tmp_path / "store/sentiment")
    (tmp_path / "list.toml").write_text('[[model]]\nsource = "store/sentiment"\nframework = "transformers"\ntask = "x"')
    for unchanged in (False, True):
        done = command("batch", tmp_path / "store", "-o", tmp_path / "all", "--no-verify", "--json")
        (model,) = json.loads(done.stdout)["models"]
        assert (model["status"], model["unchanged"]) == ("exported", unchanged)
    assert (tmp_path / "all/sentiment/onnx/model.onnx").is_file()
    assert "there is no task 'x'" in command("batch", tmp_path / "list.toml", "-o", tmp_path / "all").output
