"""Tiny random models with real tokenizers and preprocessors, saved as users save them."""

import functools

import numpy as np
import onnxruntime
import PIL.Image
import tokenizers
import torch
import transformers as tf

import onnxport_transformers

WIDTH, VOCABULARY = 32, 200
TEXTS = ["The old keeper climbed the stairs and lit the lamp.", "It was late."]
LAYERS = {"hidden_size": WIDTH, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2}
TOKENS = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
TEXT = {**LAYERS, **TOKENS, "max_position_embeddings": 64, "initializer_range": 0.2}
VISION = {**LAYERS, "image_size": 16, "patch_size": 8, "initializer_range": 0.2}
TWO_STACKS = {
    "d_model": WIDTH,
    "init_std": 0.2,
    **{
        f"{part}_{name}": size
        for part in ("encoder", "decoder")
        for name, size in {"layers": 1, "attention_heads": 2, "ffn_dim": 48}.items()
    },
}


@functools.cache
def _trained():
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="<unk>"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    special = ["<pad>", "<s>", "</s>", "<unk>", "<image>"]
    alphabet = list(map(chr, range(33, 127)))
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=VOCABULARY, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator([*TEXTS, "to be in or of as at he she they this that with from"], trainer)
    return backend.to_str()


def tokenizer(**settings):
    backend = tokenizers.Tokenizer.from_str(_trained())
    special = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    return tf.PreTrainedTokenizerFast(tokenizer_object=backend, **special, **settings)


def images(side=16):
    return tf.ViTImageProcessor(size={"height": side, "width": side})


def made(kind, **settings):
    torch.manual_seed(0)
    return kind(kind.config_class(**settings)).eval()


def llama(**changes):
    return made(tf.LlamaForCausalLM, **{**TEXT, "num_key_value_heads": 1, "tie_word_embeddings": True, **changes})


def t5():
    sizes = {"d_model": WIDTH, "d_kv": 8, "d_ff": 48, "num_layers": 1, "num_heads": 2}
    return made(tf.T5ForConditionalGeneration, **sizes, **TOKENS, decoder_start_token_id=0)


def whisper():
    lengths = {"num_mel_bins": 8, "max_source_positions": 50, "max_target_positions": 32}
    tokens = {**TOKENS, "decoder_start_token_id": 1, "begin_suppress_tokens": None}
    model = made(tf.WhisperForConditionalGeneration, **TWO_STACKS, **lengths, **tokens)
    return model, tf.WhisperFeatureExtractor(feature_size=8, chunk_length=1)


def saved(folder, *things):
    for each in things:
        each.save_pretrained(folder)
    return folder


def embedder(folder, pooling="mean"):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    base = saved(folder / "base", made(tf.BertModel, **TEXT), tokenizer())
    steps = [
        modules.Transformer(str(base)),
        modules.Pooling(WIDTH, pooling),
        modules.Dense(WIDTH, 24),
        modules.Normalize(),
    ]
    SentenceTransformer(modules=steps).save(str(folder / "embedder"), create_model_card=False)
    return folder / "embedder"


def run(path, inputs):
    """One call of a file, on those of `inputs` that it takes."""
    session = onnxruntime.InferenceSession(path)
    outputs = session.run(None, {each.name: np.asarray(inputs[each.name]) for each in session.get_inputs()})
    return dict(zip((each.name for each in session.get_outputs()), outputs, strict=True))


def picture(height=30, width=44):
    return PIL.Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))


def wave(count=4000):
    return np.sin(np.arange(count, dtype=np.float32) ** 1.3 / 50)


def export(source, folder, **options):
    """With a tolerance of its own, verification leaves out the extreme probes, which take most of its time."""
    return onnxport_transformers.export(source, folder, **{"rtol": 1e-4, "atol": 1e-4, **options})


def greedy(path, feeds, tokens, steps):
    """Generates as a client does: by the names and the declared shapes in the file alone."""
    session = onnxruntime.InferenceSession(path)
    slots = {each.name: each.shape for each in session.get_inputs() if each.name.startswith("past")}
    cache = {
        name: np.zeros([len(tokens), *(dim if isinstance(dim, int) else 0 for dim in shape[1:])], np.float32)
        for name, shape in slots.items()
    }
    new = tokens = np.asarray(tokens)
    for step in range(steps):
        mask = np.ones_like(tokens)
        given = {"input_ids": new, "attention_mask": mask, "position_ids": (mask.cumsum(1) - 1)[:, -new.shape[1] :]}
        given = {each.name: (given | cache | feeds)[each.name] for each in session.get_inputs()}
        outputs = dict(zip((each.name for each in session.get_outputs()), session.run(None, given), strict=True))
        for name in (each for each in cache if not step or ".encoder." not in each):
            cache[name] = outputs[name.replace("past_key_values", "past").replace("past", "present")]
        new = outputs["logits"][:, -1:].argmax(-1)
        tokens = np.concatenate([tokens, new], 1)
    return tokens.tolist()


def generated(model, inputs, steps):
    """What the library gives, with no rule that ends or changes the text."""
    rules = {"eos_token_id": None, "forced_eos_token_id": None, "do_sample": False}
    return tf.GenerationMixin.generate(model, **inputs, max_new_tokens=steps, **rules).tolist()
