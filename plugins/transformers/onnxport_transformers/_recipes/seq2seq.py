"""An encoder and one decoder: translation, summaries, speech to text and image to text."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxport import InputError
from onnxport.plugin import Bundle
from onnxport_transformers._recipes.generating import decoding, watching
from onnxport_transformers._recipes.generating.caches import Layout, layout_of
from onnxport_transformers._recipes.generating.cross_attention import PROJECT_ONCE, TAKE_ANY_EMPTY_CACHE
from onnxport_transformers._recipes.generating.decoding import MERGED_DECODER, Decoding
from onnxport_transformers._recipes.job import BATCH, LENGTH, Arrays, Axes, Call, Job, arrays, taken_by
from onnxport_transformers._samples.preprocessing import Tensors

ENCODER = "onnx/encoder_model.onnx"
_STATES, _MASK, _ENCODER_LENGTH = "encoder_hidden_states", "encoder_attention_mask", "encoder_sequence_length"
_LABEL = "a batch"
_MOST_SAMPLES, _SAMPLE_STEPS, _EXAMPLE_STATES = 24, 24, 13


def bundle(job: Job) -> Bundle:
    model, (kind,) = job.model, job.task.reads
    if not model.config.is_encoder_decoder:
        raise InputError(f"{job.task.name} needs an encoder and a decoder, which {type(model).__name__} has not")
    encoder = model.get_encoder()
    example, axes = job.example([kind], encoder.forward)
    # Where all inputs have one size, nothing is padded, and a second sample would only double the encoder's work.
    is_padded = any(len(each) > 1 for each in axes.values())
    batch = taken_by(encoder.forward, job.preprocessor(kind, job.few(kind, 2 if is_padded else 1)))
    encoded: list[Any] = []
    with encoder.register_forward_hook(lambda _, __, outputs: encoded.append(outputs)):
        run = watching.generate(job, batch)
    layout = layout_of(run.cache, model.config)

    def arguments(inputs: Tensors) -> dict[str, Any]:
        states = type(encoded[0])(last_hidden_state=inputs[_STATES])
        mask = {"attention_mask": inputs[_MASK]} if _MASK in inputs else {}
        return {"decoder_input_ids": inputs["input_ids"], "encoder_outputs": states, **mask}

    graphs = {
        ENCODER: job.graph(lambda inputs: {"last_hidden_state": encoder(**inputs)[0]}, example, axes),
        MERGED_DECODER: decoding.decoder_graph(job, layout, *_decoder_example(job, batch, encoded[0][0]), arguments),
    }

    def start(call: Call, inputs: Tensors) -> Decoding:
        given = arrays(inputs)
        fixed = {_STATES: call(ENCODER, given)["last_hidden_state"]}
        fixed |= {_MASK: given["attention_mask"]} if "attention_mask" in given else {}
        return Decoding(call, MERGED_DECODER, decoding.input_names(graphs[MERGED_DECODER]), layout, fixed)

    def scenario(call: Call) -> Arrays:
        decoder = start(call, batch)
        return watching.results(_LABEL, [decoder.feed({"input_ids": each})[:, -1] for each in run.tokens])

    def samples() -> Sequence[Any]:
        things = job.given.of("passages" if kind == "text" else kind)[:_MOST_SAMPLES]
        return [sample_of(taken_by(encoder.forward, job.preprocessor(kind, [each]))) for each in things]

    def sample_of(inputs: Tensors) -> Any:
        steps = min(_SAMPLE_STEPS, job.preprocessor.most_tokens // 2)
        tokens = functools.cache(lambda: np.concatenate(watching.generate(job, inputs, steps=steps).tokens, 1))
        return lambda call: {"logits": start(call, inputs).feed({"input_ids": tokens()})[0]}

    return Bundle(
        graphs,
        scenario=scenario,
        expected=lambda: run.results(_LABEL),
        expected_calls=lambda: {MERGED_DECODER: watching.generate(job, batch, layout).calls if layout.slots else []},
        samples=samples,
        passes=[PROJECT_ONCE, *[TAKE_ANY_EMPTY_CACHE] * _has_odd_heads(model.config, layout)],
        notes=decoding.cache_notes(job, layout),
    )


def _has_odd_heads(config: Any, layout: Layout) -> bool:
    size = getattr(getattr(config, "decoder", config), "hidden_size", None)
    return any(size not in (None, slot.shape[1] * slot.shape[-1]) for slot in layout.slots)


def _decoder_example(job: Job, batch: Tensors, states: Any) -> tuple[Tensors, Axes]:
    mask = batch.get("attention_mask")
    # The mask of a sound counts its frames, and the model shortens it as the encoder does the sound.
    is_of_frames = mask is not None and mask.shape[1] != states.shape[1]
    places = np.arange(states.shape[1] if is_of_frames else _EXAMPLE_STATES) % states.shape[1]
    rows = np.arange(decoding.EXAMPLE_BATCH) % len(states)
    example = {"input_ids": decoding.example_tokens(job), _STATES: states[rows][:, places]}
    axes: Axes = {"input_ids": {0: BATCH, 1: LENGTH}, _STATES: {0: BATCH, 1: _ENCODER_LENGTH}}
    if mask is not None:
        example[_MASK] = mask.new_ones(decoding.EXAMPLE_BATCH, mask.shape[1] if is_of_frames else len(places))
        axes[_MASK] = {0: BATCH, 1: "frames" if is_of_frames else _ENCODER_LENGTH}
    return example, axes
