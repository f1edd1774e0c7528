"""Text generation with a decoder and its cache."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from onnxport.plugin import Bundle
from onnxport_transformers._recipes.generating import decoding, genai, watching
from onnxport_transformers._recipes.generating.caches import layout_of
from onnxport_transformers._recipes.generating.decoding import Decoding
from onnxport_transformers._recipes.generating.watching import STEPS, Generated
from onnxport_transformers._recipes.job import MODEL, Arrays, Call, Job, arrays
from onnxport_transformers._samples import built_in
from onnxport_transformers._samples.preprocessing import Tensors

# A longer prompt goes in pieces, since the graph gives logits for each of its tokens.
_PIECE, _LONGEST_WINDOW = 512, 8192
_MOST_SAMPLES, _SAMPLE_TOKENS = 48, 256
_WINDOWS = ("sliding_window", "attention_chunk_size", "window_size", "attention_window_size")


def bundle(job: Job) -> Bundle:
    config = job.model.config.get_text_config(decoder=True)
    prompts = {"a padded batch": _prompt(job, job.few("text"), job.preprocessor.most_tokens - STEPS)}
    first = watching.generate(job, prompts["a padded batch"])
    layout = layout_of(first.cache, config)
    if any(slot.state is not None for slot in layout.slots):  # Such layers have a path of their own for one token.
        prompts["a single prompt"] = _prompt(job, job.few("text")[:1], job.preprocessor.most_tokens - STEPS)
    window = _window(config)
    if 0 < window <= _LONGEST_WINDOW:
        prompts["a context longer than the window"] = _long_prompt(job, window + 2)

    others, axes = decoding.masks_and_positions(job, layout)
    example = {"input_ids": decoding.example_tokens(job), **others}
    graph = decoding.decoder_graph(job, layout, example, {"input_ids": decoding.PER_TOKEN, **axes})
    start = functools.partial(Decoding, graph=MODEL, inputs=decoding.input_names(graph), layout=layout, fixed={})

    @functools.cache
    def runs() -> dict[str, Generated]:
        return {
            label: watching.generate(job, each) if index else first
            for index, (label, each) in enumerate(prompts.items())
        }

    def scenario(call: Call) -> Arrays:
        played = (_followed(start(call), label, arrays(prompts[label]), run) for label, run in runs().items())
        return {name: each for results in played for name, each in results.items()}

    def sample(text: str, call: Call) -> Arrays:
        tokens = arrays(_prompt(job, [text], min(job.preprocessor.most_tokens, _SAMPLE_TOKENS)))["input_ids"]
        return {"logits": start(call).feed({"input_ids": tokens})[0]}

    def expected_calls() -> dict[str, list[Arrays]]:
        return {MODEL: watching.generate(job, prompts["a padded batch"], layout).calls if layout.slots else []}

    return Bundle(
        {MODEL: graph},
        scenario=scenario,
        expected=lambda: {name: each for label, run in runs().items() for name, each in run.results(label).items()},
        expected_calls=expected_calls,
        samples=lambda: [functools.partial(sample, each) for each in job.given.of("passages")[:_MOST_SAMPLES]],
        derived=functools.partial(genai.genai_config, job.model, layout) if genai.fits(layout) else None,
        notes=[*decoding.cache_notes(job, layout), *_genai_notes(genai.fits(layout))],
        unseen=[f"a context longer than the sliding window of {window} tokens"] * (window > _LONGEST_WINDOW),
    )


def _prompt(job: Job, texts: Any, most: int) -> Tensors:
    batch = job.preprocessor.texts(texts, most, "left")
    return {name: batch[name] for name in ("input_ids", "attention_mask")}


def _window(config: Any) -> int:
    """The longest that a context can outgrow, or 0."""
    context = getattr(config, "max_position_embeddings", None) or np.inf
    if getattr(config, "use_sliding_window", True) is False:
        return 0
    found = (getattr(config, name, None) for name in _WINDOWS)
    return max((each for each in found if isinstance(each, int) and each + 2 + STEPS <= context), default=0)


def _long_prompt(job: Job, length: int) -> Tensors:
    batch = _prompt(job, built_in.of("passages"), _PIECE)
    tokens = batch["input_ids"][batch["attention_mask"] == 1]
    tokens = tokens[torch.arange(length) % len(tokens)][None]
    return {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}


def _followed(decoder: Decoding, label: str, prompt: Arrays, run: Generated) -> Arrays:
    for start in range(0, prompt["input_ids"].shape[1], _PIECE):
        piece = {name: each[:, start : start + _PIECE] for name, each in prompt.items()}
        last = decoder.feed({"input_ids": piece["input_ids"]}, piece["attention_mask"])[:, -1].copy()
    return watching.results(label, [last, *(decoder.feed({"input_ids": each})[:, -1] for each in run.tokens[1:])])


def _genai_notes(fits: bool) -> Iterator[str]:
    if not fits:
        yield "there is no genai_config.json, which describes only a cache of equal keys and values in each layer"
