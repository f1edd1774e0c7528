"""Each task that runs its model once, against the library on inputs that the export has not seen."""

import json

import numpy as np
import pytest
import torch
import transformers as tf

import onnxport
from tests.transformers_plugin import tiny
from tests.transformers_plugin.tiny import LAYERS, TEXT, TEXTS, VISION, made

SOUND = {**LAYERS, "conv_dim": [8, 8], "conv_kernel": [10, 8], "conv_stride": [40, 16], "num_conv_pos_embeddings": 4}
SOUND |= {"num_conv_pos_embedding_groups": 2, "vocab_size": 12}
slow = pytest.mark.slow


def text(kind, *more, **settings):
    tokenizer = tiny.tokenizer(model_input_names=["input_ids", "token_type_ids", "attention_mask"])
    return made(kind, **TEXT, **settings), tokenizer, tokenizer(TEXTS, *more, padding=True, return_tensors="pt")


def image(model, processor, pictures=((30, 44), (50, 34), (40, 40))):
    return model, processor, processor([tiny.picture(*each) for each in pictures], return_tensors="pt")


def sound(kind):
    extractor = tf.Wav2Vec2FeatureExtractor()
    return made(kind, **SOUND), extractor, extractor(tiny.wave(), sampling_rate=16000, return_tensors="pt")


def detr():
    backbone = tf.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], out_features=["stage1"])
    model = made(tf.DetrForObjectDetection, **tiny.TWO_STACKS, backbone_config=backbone, num_queries=5)
    return image(model, tf.DetrImageProcessor(size={"shortest_edge": 32, "longest_edge": 48}))


def segformer():
    stage = {"depths": 1, "sr_ratios": 1, "hidden_sizes": 8, "patch_sizes": 3, "strides": 2, "num_attention_heads": 1}
    stages = {name: [size] for name, size in stage.items()}
    model = made(
        tf.SegformerForSemanticSegmentation,
        **stages,
        num_encoder_blocks=1,
        decoder_hidden_size=8,
        initializer_range=0.2,
    )
    return image(model, tiny.images())


def clip():
    model, tokenizer, pictures = (
        made(tf.CLIPModel, text_config=TEXT, vision_config=VISION),
        tiny.tokenizer(),
        tiny.images(),
    )
    inputs = {**tokenizer(TEXTS, padding=True, return_tensors="pt"), **image(model, pictures)[2]}
    return model, [tokenizer, pictures], inputs


CASES = {
    "text-classification": (lambda: text(tf.BertForSequenceClassification), ["logits"]),
    "text-ranking": (lambda: text(tf.BertForSequenceClassification, TEXTS[::-1], num_labels=1), ["logits"]),
    "token-classification": (lambda: text(tf.BertForTokenClassification), ["logits"]),
    "question-answering": (lambda: text(tf.BertForQuestionAnswering, TEXTS[::-1]), ["start_logits", "end_logits"]),
    "fill-mask": (lambda: text(tf.BertForMaskedLM), ["logits"]),
    "feature-extraction": (lambda: text(tf.BertModel), ["last_hidden_state"]),
    "image-classification": (lambda: image(made(tf.ViTForImageClassification, **VISION), tiny.images()), ["logits"]),
    "image-feature-extraction": (
        lambda: image(made(tf.ViTModel, **VISION), tiny.images()),
        ["last_hidden_state", "pooler_output"],
    ),
    "object-detection": (detr, ["logits", "pred_boxes"]),
    "image-segmentation": (segformer, ["logits"]),
    "audio-classification": (lambda: sound(tf.Wav2Vec2ForSequenceClassification), ["logits"]),
    "ctc": (lambda: sound(tf.Wav2Vec2ForCTC), ["logits"]),
    "zero-shot-image-classification": (clip, ["logits_per_image", "logits_per_text", "text_embeds", "image_embeds"]),
}
RARER = ("image-feature-extraction", "zero-shot-image-classification")


@pytest.mark.parametrize("task", [pytest.param(each, marks=[slow] * (each in RARER)) for each in CASES])
def test_the_task_comes_from_the_model_and_gives_its_results(task, tmp_path):
    make, names = CASES[task]
    model, processors, inputs = make()
    source = tiny.saved(tmp_path / "in", model, *(processors if isinstance(processors, list) else [processors]))
    report = tiny.export(source, tmp_path / "out")
    assert report.verified and f"the task is {task}" in report.notes
    assert [each.name for each in report.inputs] == [f"onnx/model.onnx: {name}" for name in inputs]
    actual = tiny.run(tmp_path / "out/onnx/model.onnx", inputs)
    with torch.no_grad():
        expected = model(**inputs)
    assert list(actual) == names
    for name in names:
        np.testing.assert_allclose(actual[name], expected[name], rtol=1e-3, atol=1e-5)
    kept = {each.name for each in source.iterdir()} - {"model.safetensors"}
    assert kept <= {each.name for each in (tmp_path / "out").iterdir()}


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    pytest.importorskip("sentence_transformers")
    return tiny.embedder(tmp_path_factory.mktemp("models"))


def test_an_embedder_gives_what_encode_gives(embedder, tmp_path):
    from sentence_transformers import SentenceTransformer

    assert tiny.export(embedder, tmp_path / "out").verified
    inputs = tf.AutoTokenizer.from_pretrained(tmp_path / "out")(TEXTS, padding=True, return_tensors="np")
    actual = tiny.run(tmp_path / "out/onnx/model.onnx", inputs)
    assert list(actual) == ["last_hidden_state", "sentence_embedding"]
    np.testing.assert_allclose(
        actual["sentence_embedding"], SentenceTransformer(str(embedder)).encode(TEXTS), atol=1e-5
    )


def test_a_pooling_that_counts_the_padding_is_caught(embedder, tmp_path, monkeypatch):
    def pooled(whole, inputs):
        tokens = whole[0](dict(inputs))["token_embeddings"]
        return {"sentence_embedding": whole[3](whole[2]({"sentence_embedding": tokens.mean(1)}))["sentence_embedding"]}

    monkeypatch.setattr("onnxport_transformers._recipes.embedding.pooled", pooled)
    with pytest.raises(
        onnxport.MismatchError, match=r"wrong link .* output 'sentence_embedding' of call 1 of 'onnx/model"
    ):
        tiny.export(embedder, tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_a_timm_model_keeps_its_classifier(tmp_path):
    timm = pytest.importorskip("timm")
    model = timm.create_model("test_resnet", num_classes=7).eval()
    timm.models.save_for_hf(model, tmp_path / "in", safe_serialization=True)
    assert tiny.export(tmp_path / "in", tmp_path / "out").verified
    pixels = torch.randn(3, *json.loads((tmp_path / "out/config.json").read_text())["pretrained_cfg"]["input_size"])
    actual = tiny.run(tmp_path / "out/onnx/model.onnx", {"pixel_values": pixels})
    np.testing.assert_allclose(actual["logits"], model(pixels).detach(), rtol=1e-3, atol=1e-5)


def test_a_weight_that_only_training_uses_may_be_absent(tmp_path):
    model, extractor, _ = sound(tf.Wav2Vec2ForCTC)
    del model.wav2vec2.masked_spec_embed
    assert tiny.export(tiny.saved(tmp_path / "in", model, extractor), tmp_path / "out").status == "verified"
