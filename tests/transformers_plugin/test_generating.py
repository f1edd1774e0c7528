"""The tasks that generate: a client's loop over the files gives the library's tokens, and a wrong link is named."""

import json

import numpy as np
import onnx
import pytest
import torch
import transformers as tf

import onnxport
import onnxport_transformers
from onnxport_transformers._options import Options
from onnxport_transformers._recipes.generating import decoding
from onnxport_transformers._source.files import locate
from onnxport_transformers._source.side_files import side_files
from tests.transformers_plugin import tiny
from tests.transformers_plugin.tiny import TEXT, TEXTS, VISION, made

STEPS, DECODER = 8, "onnx/decoder_model_merged.onnx"
slow = pytest.mark.slow


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    """The model, its folder and its export."""
    folder, model = tmp_path_factory.mktemp("llama"), tiny.llama(num_hidden_layers=2)
    assert tiny.export(tiny.saved(folder / "in", model, tiny.tokenizer()), folder / "out").verified
    return model, folder / "in", folder / "out"


def prompt():
    return tiny.tokenizer()(TEXTS[0], return_tensors="pt")


def test_a_decoder_generates_with_its_cache_and_holds_tied_weights_once(llama):
    model, _, out = llama
    expected = tiny.generated(model, prompt(), STEPS)
    assert tiny.greedy(out / "onnx/model.onnx", {}, prompt()["input_ids"], STEPS) == expected
    graph = onnx.load(out / "onnx/model.onnx").graph
    slots = ["0.key", "0.value", "1.key", "1.value"]
    assert [each.name for each in graph.input][3:] == [f"past_key_values.{each}" for each in slots]
    assert [each.name for each in graph.output] == ["logits", *(f"present.{each}" for each in slots)]
    assert sum(tiny.VOCABULARY in each.dims for each in graph.initializer) == 1


def in_genai(folder):
    genai = pytest.importorskip("onnxruntime_genai")
    model, tokens = genai.Model(str(folder)), prompt()["input_ids"][0].tolist()
    settings = genai.GeneratorParams(model)
    settings.set_search_options(max_length=len(tokens) + STEPS, do_sample=False)
    generator = genai.Generator(model, settings)
    generator.append_tokens(tokens)
    while not generator.is_done():
        generator.generate_next_token()
    return [generator.get_sequence(0).tolist()]


def test_genai_generates_from_the_plain_graph_and_in_place_from_the_fused_one(llama, tmp_path):
    model, source, plain = llama
    onnxport_transformers.export(source, tmp_path / "fused", target="onnxruntime", verify=False)
    for folder, in_place in ((plain, False), (tmp_path / "fused", True)):
        assert json.loads((folder / "genai_config.json").read_text())["search"]["past_present_share_buffer"] is in_place
        assert in_genai(folder) == tiny.generated(model, prompt(), STEPS)


def swapped(slot, past, outputs):
    layer, _, part = slot.present.rpartition(".")
    return outputs[f"{layer}.{'value' if part == 'key' else 'key'}"]


@pytest.mark.parametrize(
    ("name", "fault", "link"),
    [
        ("carried", swapped, "'past_key_values.0.key' of call 2 .* gets the output 'present.0.value' of call 1"),
        (
            "positions_of",
            lambda mask, new: (mask[:, -new:].cumsum(1) - 1).clip(0),
            "'position_ids' of call 2 .* gets 0, 0,",
        ),
    ],
    ids=["a swapped cache", "positions that start again"],
)
def test_a_wrong_link_is_named(name, fault, link, tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, name, fault)
    with pytest.raises(onnxport.MismatchError, match=f"wrong link +the input {link}") as caught:
        tiny.export(tiny.llama(), tmp_path / "out", processor=tiny.tokenizer())
    assert caught.value.report.diagnosis.stage == "link" and not list(tmp_path.iterdir())


def windowed():
    return made(
        tf.MistralForCausalLM, **TEXT | {"max_position_embeddings": 256}, num_key_value_heads=1, sliding_window=90
    )


def hybrid():
    layers = {"num_hidden_layers": 2, "layer_types": ["conv", "full_attention"], "num_key_value_heads": 1}
    return made(tf.Lfm2ForCausalLM, **TEXT | layers)


def mamba():
    return made(
        tf.MambaForCausalLM, **tiny.TOKENS, hidden_size=16, num_hidden_layers=1, state_size=4, initializer_range=0.5
    )


def gpt2():
    return made(
        tf.GPT2LMHeadModel, **tiny.TOKENS, n_embd=32, n_layer=1, n_head=2, n_positions=128, initializer_range=0.2
    )


@pytest.mark.parametrize("make", [windowed, hybrid, pytest.param(mamba, marks=slow), pytest.param(gpt2, marks=slow)])
def test_other_caches_carry_on_as_the_librarys_do(make, tmp_path):
    model = make()
    report = tiny.export(model, tmp_path / "out", processor=tiny.tokenizer())
    assert report.verified
    names = {output.name for probe in report.probes for output in probe.outputs}
    assert ("scenario: logits after a context longer than the window" in names) == (make is windowed)
    tokens = torch.arange(5, 100)[None]
    expected = tiny.generated(model, {"input_ids": tokens}, STEPS)
    assert tiny.greedy(tmp_path / "out/onnx/model.onnx", {}, tokens, STEPS) == expected


def translator():
    return tiny.t5(), [tiny.tokenizer()], prompt()


def listener():
    model, extractor = tiny.whisper()
    return model, [extractor], extractor(tiny.wave(), sampling_rate=16000, return_tensors="pt")


def reader():
    sizes = {name: size for name, size in tiny.TWO_STACKS.items() if not name.startswith("encoder")}
    decoder = tf.TrOCRConfig(**sizes, **tiny.TOKENS, max_position_embeddings=64)
    config = tf.VisionEncoderDecoderConfig.from_encoder_decoder_configs(
        tf.ViTConfig(**VISION | {"hidden_size": 16}), decoder
    )
    config.decoder_start_token_id, config.pad_token_id = 1, 0
    torch.manual_seed(0)
    inputs = tiny.images()(tiny.picture(), return_tensors="pt")
    return tf.VisionEncoderDecoderModel(config).eval(), [tiny.images(), tiny.tokenizer()], inputs


@pytest.mark.parametrize(
    ("make", "task"),
    [(translator, "text2text-generation"), (listener, "automatic-speech-recognition"), (reader, "image-to-text")],
)
def test_one_merged_decoder_generates_and_projects_the_encoders_states_once(make, task, tmp_path):
    model, processors, inputs = make()
    report = tiny.export(tiny.saved(tmp_path / "in", model, *processors), out := tmp_path / "out")
    assert report.verified and f"the task is {task}" in report.notes
    names = sorted(each.name for each in (out / "onnx").iterdir())
    assert names == ["decoder_model_merged.onnx", "encoder_model.onnx", "generation_config.json"]

    states = tiny.run(out / "onnx/encoder_model.onnx", inputs)["last_hidden_state"]
    feeds = {"encoder_hidden_states": states, "encoder_attention_mask": np.ones(states.shape[:2], np.int64)}
    if make is translator:  # Its heads are no share of the hidden size, so the file leaves their size open.
        assert "head_size" in str(report.inputs[-1])
    expected = tiny.generated(model, inputs, STEPS)
    assert tiny.greedy(out / DECODER, feeds, [expected[0][:1]], STEPS) == expected

    nodes = onnx.load(out / DECODER).graph.node
    assert {node.op_type for node in nodes if "encoder_hidden_states" in node.input} <= {"Shape", "Slice"}
    if make is not reader:
        assert not [node for node in nodes if node.op_type == "Concat" and ".encoder." in node.input[0]]


def test_the_configuration_spells_out_what_transformers_works_out(tmp_path):
    config = tiny.saved(tmp_path / "in", tiny.t5()) / "config.json"
    settings = json.loads(config.read_text())
    del settings["num_decoder_layers"]
    config.write_text(json.dumps(settings))
    written = side_files(locate(str(config.parent), Options()), tiny.t5(), None)["config.json"]
    assert json.loads(written)["num_decoder_layers"] == 1


def test_a_chat_with_images_gives_the_librarys_logits(tmp_path):
    text = {**TEXT, "model_type": "llama", "num_key_value_heads": 1, "max_position_embeddings": 256}
    vision = {**VISION, "model_type": "clip_vision_model"}
    model = made(
        tf.LlavaForConditionalGeneration,
        text_config=text,
        vision_config=vision,
        image_token_index=4,
        vision_feature_layer=-1,
    )
    settings = {"patch_size": 8, "vision_feature_select_strategy": "default", "num_additional_image_tokens": 1}
    processor = tf.LlavaProcessor(tiny.images(), tiny.tokenizer(), **settings)
    report = tiny.export(model, out := tmp_path / "out", processor=processor)
    assert report.verified and "the task is image-text-to-text" in report.notes

    inputs = processor(tiny.picture(), "Is this <image> a lamp?", return_tensors="pt")
    vectors = tiny.run(out / "onnx/embed_tokens.onnx", inputs)["inputs_embeds"]
    vectors[inputs["input_ids"] == 4] = tiny.run(out / "onnx/vision_encoder.onnx", inputs)["image_features"].reshape(
        4, -1
    )
    assert tiny.greedy(out / DECODER, {"inputs_embeds": vectors}, inputs["input_ids"], 1) == tiny.generated(
        model, inputs, 1
    )
