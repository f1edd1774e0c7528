"""Chat with images: an encoder for the images, the table of tokens, and a decoder that takes the vectors of both."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from onnxport import UnsupportedError
from onnxport.plugin import Array, Bundle
from onnxport_transformers._recipes.generating import decoding, watching
from onnxport_transformers._recipes.generating.caches import layout_of
from onnxport_transformers._recipes.generating.decoding import MERGED_DECODER, PER_TOKEN, Decoding
from onnxport_transformers._recipes.job import Arrays, Call, Job, arrays, taken_by, varying_axes
from onnxport_transformers._samples import built_in
from onnxport_transformers._samples.preprocessing import Tensors

_VISION, _TABLE = "onnx/vision_encoder.onnx", "onnx/embed_tokens.onnx"
_TYPES, _LABEL = "token_type_ids", "a padded batch with images"
_MOST_SAMPLES = 16


def bundle(job: Job) -> Bundle:
    model = job.model
    image_token = getattr(model.config, "image_token_id", None)
    if image_token is None or not hasattr(model, "get_image_features"):
        raise UnsupportedError(
            f"{type(model).__name__} does not put images in the place of tokens, as this task's models do"
        )
    texts, images = job.few("text"), job.few("image")
    batch = _conversations(job, texts[:2], images[:2])
    run = watching.generate(job, batch)
    layout = layout_of(run.cache, model.config.get_text_config(decoder=True))

    def of_images(inputs: Tensors) -> Tensors:
        return {name: each for name, each in taken_by(model.get_image_features, inputs).items() if name != "input_ids"}

    texts, images = built_in.of("text"), built_in.of("image")
    one, other = (of_images(_conversations(job, texts[some], images[some])) for some in (slice(2), slice(2, 5)))
    table, tokens = model.get_input_embeddings(), decoding.example_tokens(job)
    others, axes = decoding.masks_and_positions(job, layout)
    example = {"inputs_embeds": job.ask(table, tokens), **others}
    axes["inputs_embeds"] = PER_TOKEN
    if _TYPES in batch:  # The tokens of an image then see each other.
        example[_TYPES], axes[_TYPES] = torch.zeros_like(tokens), PER_TOKEN
    graphs = {
        _VISION: job.graph(functools.partial(_image_features, model), one, varying_axes(one, other)),
        _TABLE: job.graph(
            lambda inputs: {"inputs_embeds": table(inputs["input_ids"])},
            {"input_ids": tokens},
            {"input_ids": PER_TOKEN},
        ),
        MERGED_DECODER: decoding.decoder_graph(job, layout, example, axes),
    }

    def prompted(call: Call, inputs: Tensors) -> tuple[Decoding, Array]:
        given = arrays(inputs)
        features = call(_VISION, arrays(of_images(inputs)))["image_features"]
        vectors = call(_TABLE, {"input_ids": given["input_ids"]})["inputs_embeds"].copy()
        vectors[given["input_ids"] == image_token] = features.reshape(-1, vectors.shape[-1])
        decoder = Decoding(call, MERGED_DECODER, decoding.input_names(graphs[MERGED_DECODER]), layout, {})
        types = given.get(_TYPES, np.zeros_like(given["input_ids"]))
        return decoder, decoder.feed({"inputs_embeds": vectors, _TYPES: types}, given["attention_mask"])

    def scenario(call: Call) -> Arrays:
        decoder, logits = prompted(call, batch)
        new = (call(_TABLE, {"input_ids": each}) | {_TYPES: np.zeros_like(each)} for each in run.tokens[1:])
        return watching.results(_LABEL, [logits[:, -1], *(decoder.feed(each)[:, -1] for each in new)])

    def sample(text: str, image: Any, call: Call) -> Arrays:
        inputs = _conversations(job, [text], [image])
        return {"logits": prompted(call, inputs)[1][arrays(inputs)["input_ids"] != image_token]}

    def samples() -> Sequence[Any]:
        texts, images = job.given.of("passages"), job.given.of("image")
        count = min(max(len(texts), len(images)), _MOST_SAMPLES)
        return [
            functools.partial(sample, texts[each % len(texts)], images[each % len(images)]) for each in range(count)
        ]

    return Bundle(
        graphs,
        scenario=scenario,
        expected=lambda: run.results(_LABEL),
        expected_calls=lambda: {MERGED_DECODER: watching.generate(job, batch, layout).calls if layout.slots else []},
        samples=samples,
        notes=decoding.cache_notes(job, layout),
    )


def _conversations(job: Job, texts: Sequence[str], images: Sequence[Any]) -> Tensors:
    processor = job.preprocessor.processor

    def prompt(text: str) -> Any:
        if not processor.chat_template:
            return f"{getattr(processor, 'boi_token', processor.image_token)} {text}"
        message = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": text}]}
        return processor.apply_chat_template([message], add_generation_prompt=True)

    def processed() -> Any:
        processor.tokenizer.padding_side = "left"
        pictures = [[each] for each in images]
        return processor(text=list(map(prompt, texts)), images=pictures, padding=True, return_tensors="pt")

    return job.preprocessor.fitted(job.ask(processed))


def _image_features(model: Any, inputs: Tensors) -> Tensors:
    found = model.get_image_features(**inputs)
    found = getattr(found, "pooler_output", found)
    return {"image_features": found if isinstance(found, torch.Tensor) else torch.cat(list(found))}
